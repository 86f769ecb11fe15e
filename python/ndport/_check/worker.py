"""The process in which a target's code runs, so that its crashes and hangs can be reported.

It imports the target once, then forks a child that serves cases until one of them kills it. A
target that has started threads by then cannot be forked, and is served in place.
"""

import gc
import os
import resource
import warnings
from multiprocessing.connection import Connection

from . import abi, adapters, consumer, producer, samples, table
from .findings import Finding, Refusal, summarize
from .lifetime import ExitNow
from .messages import Ended, Exiting, Ready, Start, Unusable
from .report import Result, Verdict
from .subject import Case, Subject


def plan(subject: Subject) -> dict[str, Case]:
    """Every case that applies, by name. Those that may corrupt the process come last."""
    roles = {"producer": producer, "consumer": consumer, "table": table}
    cases = [
        (f"{role}.{n}", case) for role, part in roles.items() for n, case in part.cases(subject)
    ]
    return dict(sorted(cases, key=lambda entry: ".malformed." in entry[0]))


def judge(subject: Subject, name: str, case: Case) -> Result:
    try:
        case(subject)
    except Finding as finding:
        result = Result(name, finding.verdict, finding.detail, finding.rule)
    except Refusal as refusal:
        result = Result(name, Verdict.ERROR, f"a plain array was refused with {refusal}")
    except ExitNow:
        raise
    except Exception as error:
        result = Result(name, Verdict.ERROR, f"the case could not finish: {summarize(error)}")
    else:
        result = Result(name, Verdict.PASS)
    # A destructor that crashes must do so now, and not in some later case.
    gc.collect()
    return result


def _prepare(adapter: object) -> tuple[Subject, dict[str, Case]]:
    subject = Subject(adapter)
    try:
        subject.make(samples.plain())
    except Finding as finding:
        raise ValueError(f"no float32 vector could be made: {finding.detail}") from None
    return subject, plan(subject)


def _serve(connection: Connection, adapter: object) -> None:
    try:
        subject, cases = _prepare(adapter)
    except Exception as error:
        connection.send(Unusable(summarize(error)))
        return
    gc.freeze()
    connection.send(Ready(os.getpid(), subject.version, tuple(cases)))
    while True:
        name = connection.recv()
        try:
            connection.send(judge(subject, name, cases[name]))
        except ExitNow:
            connection.send(Exiting())
            return


def _has_one_thread() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _die_with(parent: int) -> None:
    abi.probe.confine()
    if os.getppid() != parent:
        os._exit(1)


def main(descriptor: int, parent: int, target: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _die_with(parent)
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    warnings.simplefilter("ignore")
    try:
        adapter = adapters.load(target)
    except Exception as error:
        connection.send(Unusable(summarize(error)))
        return
    # Each case collects several times, and a framework's own objects would make that slow.
    gc.freeze()
    template = os.getpid()
    while True:
        # A child that dies while idle leaves the name of its next case unread.
        while not isinstance(connection.recv(), Start):
            pass
        if not _has_one_thread():
            break
        if (child := os.fork()) == 0:
            _die_with(template)
            break
        connection.send(Ended(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    _serve(connection, adapter)
