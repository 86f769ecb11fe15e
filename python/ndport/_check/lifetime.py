"""Cases for how long an exported tensor's memory lives, and where its deleter may run."""

import gc
import time
from collections.abc import Iterator
from functools import partial

from . import findings, samples
from .abi import Export, probe
from .findings import absent, breach, eventually, summarize
from .rules import Rule
from .subject import Case, Exporter, Source, Subject, by_capsule, request


class ExitNow(Exception):
    """Asks the worker to shut its interpreter down. The case passes if the process survives it."""


def _traced(subject: Subject, exporter: Exporter) -> tuple[object, Source]:
    """A plain array whose memory's release can be seen. Ends the case if there is none."""
    # Only a library that lets go of memory which it never exported can be blamed for keeping it.
    if not eventually(subject.make_traced(samples.plain())[1].released, "never exported"):
        raise absent("the release cannot be seen: the library keeps every array's source")
    array, source = subject.make_traced(samples.plain())
    with exporter(subject, array) as export:
        if export.address != source.address:
            raise absent("the release cannot be seen: the library copied the array's source")
    return subject.make_traced(samples.plain())


def _sole_owner(subject: Subject, exporter: Exporter) -> tuple[Export, Source]:
    array, source = _traced(subject, exporter)
    export = exporter(subject, array)
    if export.deleter() is None:
        raise absent("the deleter is NULL")
    return export, source


def _expect_alive(subject: Subject, export: Export, source: Source, rule: Rule, after: str) -> None:
    gc.collect()
    time.sleep(findings.PATIENCE / 100)
    if export.address == source.address and source.released():
        raise breach(rule, f"the memory was released {after}")
    # Memory of the library's own that it freed too early is likely to be handed out again here.
    others = [subject.make(-samples.plain()) for _ in range(16)]
    if export.read() != samples.contents(samples.plain()):
        raise breach(rule, f"the values changed {after}")
    del others


def _expect_released(source: Source, rule: Rule, after: str) -> None:
    if not eventually(source.released, after):
        raise breach(rule, f"the memory was still held after {after}")


def outlives_array(subject: Subject, exporter: Exporter) -> None:
    array, source = subject.make_traced(samples.plain())
    export = exporter(subject, array)
    del array
    _expect_alive(subject, export, source, Rule.DELETER, "when the array was dropped")
    export.release()


def separate_exports(subject: Subject, exporter: Exporter) -> None:
    array, source = subject.make_traced(samples.plain())
    first, second = exporter(subject, array), exporter(subject, array)
    del array
    first.release()
    _expect_alive(subject, second, source, Rule.DELETER, "when one of two exports was released")
    second.release()


def released(subject: Subject, exporter: Exporter) -> None:
    export, source = _sole_owner(subject, exporter)
    export.release()
    _expect_released(source, Rule.DELETER, "the deleter ran")


def _last_deleter(subject: Subject, exporter: Exporter) -> tuple[int, int]:
    call = exporter(subject, subject.make(samples.plain())).deleter()
    if call is None:
        raise absent("the deleter is NULL")
    gc.collect()
    return call


def foreign_thread(subject: Subject, exporter: Exporter) -> None:
    # First on any array, since a crash shows even where a release does not.
    probe.release_on_thread(*_last_deleter(subject, exporter), 0)
    try:
        export, source = _sole_owner(subject, exporter)
    except findings.Finding:
        return
    probe.release_on_thread(*export.deleter() or (), 0)
    _expect_released(source, Rule.ANY_THREAD, "the deleter ran on a thread unknown to Python")


def without_gil(subject: Subject) -> None:
    hold_ms = int(250 * findings.PATIENCE)
    if not probe.release_on_thread(*_last_deleter(subject, by_capsule), hold_ms):
        raise absent("the deleter waits for the GIL: a holder that waits for it would deadlock")


def after_exit(subject: Subject) -> None:
    probe.release_at_exit(*_last_deleter(subject, by_capsule))
    raise ExitNow


def dropped_capsule(subject: Subject) -> None:
    array, source = _traced(subject, by_capsule)
    request(array)
    del array
    _expect_released(source, Rule.CAPSULE_DESTRUCTOR, "an unconsumed capsule was dropped")


def consumed_capsule(subject: Subject) -> None:
    array, source = subject.make_traced(samples.plain())
    capsule = request(array)
    export = Export.consume(capsule)
    del array
    _expect_alive(subject, export, source, Rule.DELETER, "when the array was dropped")
    del capsule
    after = "when the consumed capsule was dropped"
    _expect_alive(subject, export, source, Rule.CAPSULE_DESTRUCTOR, after)
    export.release()


def expect_exception_kept(holder: list[object], rule: Rule, what: str) -> None:
    """Drops the list's only item while an exception is in flight."""
    raised = KeyError("in flight")
    pending = probe.clear_while_raising(holder, raised)
    if pending is not raised:
        fate = "lost" if pending is None else f"replaced by {summarize(pending)}"
        raise breach(rule, f"an exception in flight while {what} was dropped was {fate}")


def exception_in_flight(subject: Subject) -> None:
    holder = [request(subject.make(samples.plain()))]
    expect_exception_kept(holder, Rule.CAPSULE_DESTRUCTOR, "a capsule")


def deleter_cases(exporter: Exporter) -> Iterator[tuple[str, Case]]:
    for case in (outlives_array, separate_exports, released, foreign_thread):
        yield f"lifetime.{case.__name__}", partial(case, exporter=exporter)


def capsule_cases() -> Iterator[tuple[str, Case]]:
    for case in (dropped_capsule, consumed_capsule, exception_in_flight, without_gil, after_exit):
        yield f"lifetime.{case.__name__}", case
