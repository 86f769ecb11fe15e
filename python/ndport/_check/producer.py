"""Cases for `__dlpack__` and `__dlpack_device__`, and for any other way out of an array."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from . import abi, lifetime, samples
from .abi import Export
from .findings import Finding, Refusal, absent, attempt, breach, warning
from .rules import Rule
from .samples import Values, expect
from .subject import Case, Exporter, Subject, by_capsule, request

_KNOWN_FLAGS = abi.READ_ONLY | abi.IS_COPIED | abi.IS_PADDED


def _expect_plain(export: Export, rule: Rule = Rule.TENSOR) -> None:
    expect(export, samples.contents(samples.plain()), rule)


def _refused(refusal: Refusal) -> Finding:
    if issubclass(refusal.kind, BufferError):
        return absent(f"refused ({refusal})")
    return warning(Rule.EXPORT_ERROR, f"refused with {refusal}")


def _with_keyword(array: object, rule: Rule, **keyword: object) -> Export:
    """Exports with one of the keywords of 2023, which an older producer does not have."""
    try:
        return Export.consume(request(array, **keyword))
    except Refusal as refusal:
        asked = ", ".join(f"{name}={value}" for name, value in keyword.items())
        declined_copy = keyword.get("copy") and issubclass(refusal.kind, BufferError)
        if declined_copy or issubclass(refusal.kind, (TypeError, NotImplementedError)):
            raise absent(f"{asked} is not supported ({refusal})") from None
        raise breach(rule, f"{asked} on a plain array raised {refusal}") from None


def device(subject: Subject) -> None:
    array = subject.make(samples.plain())
    try:
        answer = attempt(lambda: array.__dlpack_device__())
    except Refusal as refusal:
        raise breach(Rule.METHODS, f"__dlpack_device__ raised {refusal}") from None
    if not isinstance(answer, tuple) or [getattr(n, "value", n) for n in answer] != [*abi.CPU]:
        raise breach(Rule.METHODS, f"__dlpack_device__ of a CPU array returned {answer!r}")
    with by_capsule(subject, array) as export:
        if export.device != abi.CPU:
            raise breach(Rule.METHODS, f"the array is on {abi.CPU}, its tensor on {export.device}")


def _export_version(subject: Subject, **keywords: object) -> tuple[int, int] | None:
    array = subject.make(samples.plain())
    with Export.consume(attempt(lambda: array.__dlpack__(**keywords))) as export:
        _expect_plain(export)
        return export.version


def legacy_version(subject: Subject, **keywords: object) -> None:
    try:
        version = _export_version(subject, **keywords)
    except Refusal as refusal:
        if keywords and issubclass(refusal.kind, TypeError):
            raise absent(f"max_version is not supported ({refusal})") from None
        raise _refused(refusal) from None
    if version:
        raise warning(Rule.MAX_VERSION, f"a consumer of version 0 was given version {version}")


def modern_version(subject: Subject, max_version: tuple[int, int]) -> None:
    try:
        version = _export_version(subject, max_version=max_version)
    except Refusal as refusal:
        if issubclass(refusal.kind, TypeError):
            raise absent(f"max_version is not supported ({refusal})") from None
        raise warning(Rule.MAX_VERSION, f"max_version={max_version} raised {refusal}") from None
    if version is None:
        raise absent("only the legacy struct is exported")


def default_keywords(subject: Subject) -> None:
    array = subject.make(samples.plain())
    try:
        Export.consume(request(array, stream=None)).release()
    except Refusal as refusal:
        raise breach(Rule.STREAM, f"stream=None raised {refusal}") from None
    with _with_keyword(array, Rule.EXPORT_COPY, dl_device=None, copy=None) as export:
        _expect_plain(export)


def stream_on_cpu(subject: Subject) -> None:
    try:
        Export.consume(request(subject.make(samples.plain()), stream=1)).release()
    except Refusal:
        return
    raise warning(Rule.STREAM, "stream=1 was accepted for a CPU array")


def own_device(subject: Subject) -> None:
    with _with_keyword(subject.make(samples.plain()), Rule.DL_DEVICE, dl_device=abi.CPU) as export:
        _expect_plain(export, Rule.DL_DEVICE)


def foreign_device(subject: Subject) -> None:
    array = subject.make(samples.plain())
    _with_keyword(array, Rule.DL_DEVICE, dl_device=abi.CPU).release()
    asked = f"dl_device={abi.FOREIGN_DEVICE}"
    try:
        with Export.consume(request(array, dl_device=abi.FOREIGN_DEVICE)) as export:
            if export.device != abi.FOREIGN_DEVICE:
                raise breach(Rule.DL_DEVICE, f"{asked} gave a tensor on {export.device}")
    except Refusal as refusal:
        if not issubclass(refusal.kind, BufferError):
            raise breach(Rule.DL_DEVICE, f"{asked} raised {refusal}") from None


def copy_true(subject: Subject) -> None:
    array = subject.make(samples.plain())
    with (
        by_capsule(subject, array) as shared,
        _with_keyword(array, Rule.EXPORT_COPY, copy=True) as copied,
    ):
        _expect_plain(copied, Rule.EXPORT_COPY)
        if copied.address == shared.address:
            raise breach(Rule.EXPORT_COPY, "copy=True exported the array's own memory")
        if copied.version and not copied.flags & abi.IS_COPIED:
            raise breach(Rule.EXPORT_COPY, "copy=True made a copy without the IS_COPIED flag")


def no_copy(subject: Subject, copy: bool | None) -> None:
    array = subject.make(samples.plain())
    export = partial(_with_keyword, array, Rule.EXPORT_COPY, copy=copy)
    with export() as first, export() as second:
        _expect_plain(first)
        if first.address != second.address:
            raise breach(Rule.EXPORT_COPY, f"copy={copy} copied a plain array")


def plain_flags(subject: Subject, exporter: Exporter) -> None:
    array = subject.make(samples.plain())
    with exporter(subject, array) as first, exporter(subject, array) as second:
        if first.version is None:
            raise absent("only the legacy struct is exported")
        if first.flags & abi.IS_COPIED and first.address == second.address:
            raise breach(Rule.FLAGS, "shared memory has the IS_COPIED flag")
        if first.flags & ~_KNOWN_FLAGS and first.version <= abi.VERSION:
            raise breach(Rule.FLAGS, f"the flags are {first.flags:#x}, with undefined bits")
        if first.flags & abi.READ_ONLY and subject.is_readonly(array) is False:
            raise warning(Rule.FLAGS, "a writable array has the READ_ONLY flag")


def readonly(subject: Subject, exporter: Exporter) -> None:
    array = subject.make_readonly()
    try:
        with exporter(subject, array) as first, exporter(subject, array) as second:
            _expect_plain(first)
            if first.flags & abi.READ_ONLY or first.address != second.address:
                return
    except Refusal as refusal:
        if issubclass(refusal.kind, BufferError):
            return
        raise _refused(refusal) from None
    if first.version is None:
        raise warning(Rule.FLAGS, "read-only memory is shared in the legacy struct, unmarked")
    raise breach(Rule.FLAGS, "a read-only array is shared without the READ_ONLY flag")


def _by_legacy_capsule(subject: Subject, array: object) -> Export:
    return Export.consume(attempt(lambda: array.__dlpack__()))  # type: ignore[attr-defined]


def values(subject: Subject, exporter: Exporter, sample: Callable[[], Values]) -> None:
    source = sample()
    try:
        with exporter(subject, subject.make(source)) as export:
            expect(export, samples.contents(source), Rule.TENSOR)
    except Refusal as refusal:
        raise _refused(refusal) from None
    for extent, ours, theirs in zip(source.shape, source.strides, export.strides, strict=True):
        if source.size and extent > 1 and ours != theirs * source.itemsize:
            raise absent("the values are right, but were copied to another layout")


def right_or_refused(
    subject: Subject, exporter: Exporter, array: object, held: Values | None
) -> None:
    try:
        with exporter(subject, array) as export:
            if held is None:
                raise warning(Rule.EXPORT_ERROR, "exported, losing what DLPack cannot describe")
            expect(export, samples.contents(held), Rule.TENSOR)
    except Refusal as refusal:
        if not issubclass(refusal.kind, BufferError):
            raise _refused(refusal) from None


def indescribable(subject: Subject, exporter: Exporter, sample: Callable[[], Values]) -> None:
    right_or_refused(subject, exporter, subject.make(sample()), sample())


def special(subject: Subject, exporter: Exporter, name: str) -> None:
    right_or_refused(subject, exporter, *subject.special_arrays[name]())


def empty_data(subject: Subject) -> None:
    try:
        with by_capsule(subject, subject.make(samples.LAYOUTS["empty"]())) as export:
            if export.tensor.data:
                raise warning(Rule.EMPTY_DATA, "an empty array's data is not NULL")
    except Refusal as refusal:
        raise _refused(refusal) from None


def data_cases(exporter: Exporter, special_names: Iterable[str]) -> Iterator[tuple[str, Case]]:
    """Whether what comes out by `exporter` is what the array holds."""
    for name in samples.DTYPES:
        sample = partial(samples.of_dtype, name)
        yield f"dtype.{name}", partial(values, exporter=exporter, sample=sample)
    for name, layout in samples.LAYOUTS.items():
        yield f"layout.{name}", partial(values, exporter=exporter, sample=layout)
    for name, layout in samples.INDESCRIBABLE.items():
        yield f"layout.{name}", partial(indescribable, exporter=exporter, sample=layout)
    for name in special_names:
        yield f"special.{name}", partial(special, exporter=exporter, name=name)


def flag_cases(exporter: Exporter) -> Iterator[tuple[str, Case]]:
    yield "flags.plain", partial(plain_flags, exporter=exporter)
    yield "flags.readonly", partial(readonly, exporter=exporter)


def cases(subject: Subject) -> Iterator[tuple[str, Case]]:
    yield "device", device
    yield "version.unstated", legacy_version
    yield "version.0_8", partial(legacy_version, max_version=(0, 8))
    for version in ((1, 0), abi.VERSION, (2, 0)):
        yield "version.{}_{}".format(*version), partial(modern_version, max_version=version)
    yield "keyword.defaults", default_keywords
    yield "keyword.stream_on_cpu", stream_on_cpu
    yield "keyword.own_device", own_device
    yield "keyword.foreign_device", foreign_device
    yield "keyword.copy_true", copy_true
    yield "keyword.copy_false", partial(no_copy, copy=False)
    yield "keyword.copy_none", partial(no_copy, copy=None)
    yield from flag_cases(by_capsule)
    yield "flags.readonly_as_legacy", partial(readonly, exporter=_by_legacy_capsule)
    yield from data_cases(by_capsule, subject.special_arrays)
    yield "layout.empty_data", empty_data
    yield from lifetime.capsule_cases()
    yield from lifetime.deleter_cases(by_capsule)
