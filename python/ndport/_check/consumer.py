"""Cases for `from_dlpack`, and for any other way into an array."""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import abi, samples
from .abi import Contents, probe
from .findings import Finding, Refusal, absent, attempt, breach, warning
from .lifetime import expect_exception_kept
from .offers import Blueprint, Offer
from .rules import Rule
from .samples import expect
from .subject import Case, Importer, Subject, by_capsule, by_from_dlpack

Inspection = Callable[[Offer, object], None]


def _plain(**fields: Any) -> Blueprint:
    return Blueprint.like(samples.plain(), **fields)


def _layout(name: str, **fields: Any) -> Blueprint:
    return Blueprint.like(samples.LAYOUTS[name](), **fields)


def _dtype(name: str, **fields: Any) -> Blueprint:
    return Blueprint.like(samples.of_dtype(name), **fields)


#: Right tensors that only the structs can express.
UNUSUAL: dict[str, Callable[[], Blueprint]] = {
    "layout.byte_offset": lambda: _plain(lead=256, use_byte_offset=True),
    "layout.unaligned": lambda: _plain(lead=1),
    "layout.null_strides": lambda: _layout("row_major", version=(1, 0)).but(strides=None),
    "layout.scalar_null_shape": lambda: _layout("scalar").but(shape=None, strides=None),
    "layout.empty_null_data": lambda: _layout("empty").but(data=None),
    "dtype.padded_float4": lambda: _dtype("float4_e2m1fn", flags=abi.IS_PADDED),
    "lifetime.null_deleter": lambda: _plain(has_deleter=False),
}

#: Right tensors that NumPy cannot hold, so that the array is read through its own export.
BEYOND_NUMPY: dict[str, Callable[[], Blueprint]] = {
    "dtype.vector_lanes": lambda: Blueprint(Contents((2, 32, 2), (2,), (1 << 62, 1 << 30)), (1,)),
    "layout.rank_100": lambda: Blueprint(Contents((2, 32, 1), (1,) * 100, (1 << 30,)), (1,) * 100),
}

#: Wrong tensors, with the rule that makes a consumer refuse, where there is one.
MALFORMED: dict[str, tuple[Rule | None, Callable[[], Blueprint]]] = {
    "major_version": (Rule.VERSION, lambda: _plain(version=(2, 0))),
    "float4_of_8_bits": (Rule.SUBBYTE_WIDTH, lambda: _plain().but(code=17, bits=8)),
    "float6_of_8_bits": (Rule.SUBBYTE_WIDTH, lambda: _plain().but(code=15, bits=8)),
    "unknown_dtype_code": (None, lambda: _plain().but(code=200)),
    "zero_bits": (None, lambda: _plain().but(bits=0)),
    "zero_lanes": (None, lambda: _plain().but(lanes=0)),
    "negative_rank": (None, lambda: _plain().but(ndim=-1)),
    "negative_extent": (None, lambda: _plain().but(shape=(-8,))),
    "size_overflow": (None, lambda: _plain().but(ndim=2, shape=(2**62, 4), strides=(4, 1))),
    "span_overflow": (None, lambda: _plain().but(strides=(2**62,))),
    "null_shape": (None, lambda: _plain().but(shape=None)),
    "null_data": (None, lambda: _plain().but(data=None)),
}


def _exchange(
    subject: Subject, importer: Importer, offer: Offer, look: Inspection
) -> Refusal | None:
    """Imports, lets `look` judge the array, drops it, and holds the deleter to one run."""
    try:
        array = importer(subject, offer)
    except Refusal as error:
        refusal = error.with_traceback(None)
    else:
        look(offer, array)
        del array
        offer.expect_released_once(Rule.OWNERSHIP, "after the array was dropped")
        return None
    rule = Rule.OWNERSHIP if importer is by_from_dlpack else Rule.TABLE_IMPORT
    offer.expect_released_once(rule, "after the tensor was refused")
    return refusal


def _same_values(subject: Subject, offer: Offer, array: object) -> None:
    expect(subject.read(array), offer.blueprint.contents, Rule.SAME_DATA)


def _accept(
    subject: Subject, importer: Importer, offer: Offer, look: Inspection | None = None
) -> None:
    if refusal := _exchange(subject, importer, offer, look or partial(_same_values, subject)):
        raise absent(f"refused ({refusal})")


def values(subject: Subject, importer: Importer, blueprint: Callable[[], Blueprint]) -> None:
    _accept(subject, importer, Offer(blueprint()))


def exported_values(
    subject: Subject, importer: Importer, blueprint: Callable[[], Blueprint]
) -> None:
    def look(offer: Offer, array: object) -> None:
        expect(subject.read_exported(array), offer.blueprint.contents, Rule.SAME_DATA)

    _accept(subject, importer, Offer(blueprint()), look)


def malformed(subject: Subject, importer: Importer, name: str) -> None:
    rule, blueprint = MALFORMED[name]

    def accepted(offer: Offer, array: object) -> None:
        if rule:
            raise breach(rule, "the tensor was accepted")
        raise warning(Rule.TENSOR, "a tensor that describes no array was accepted")

    offer = Offer(blueprint())
    _exchange(subject, importer, offer, accepted)
    if rule is Rule.VERSION and not offer.gave_versioned:
        raise absent("only the legacy struct is imported")


def plain(subject: Subject, importer: Importer) -> None:
    if refusal := _exchange(subject, importer, Offer(_plain()), partial(_same_values, subject)):
        raise breach(Rule.SAME_DATA, f"a plain float32 vector was refused with {refusal}")


def _shares(subject: Subject, offer: Offer, array: object) -> bool:
    # Reading first lets an asynchronous copy finish before its source changes.
    _same_values(subject, offer, array)
    changed = samples.contents(-samples.plain())
    offer.memory.write(changed.elements)
    if subject.read(array) == changed:
        return True
    # The library may have kept the values that it read, so its own export has the last word.
    with contextlib.suppress(Refusal, Finding), by_capsule(subject, array) as export:
        return export.address == offer.memory.address
    return False


def zero_copy(subject: Subject, importer: Importer) -> None:
    def look(offer: Offer, array: object) -> None:
        if not _shares(subject, offer, array):
            raise breach(Rule.ZERO_COPY, "a plain, aligned vector was copied")

    _accept(subject, importer, Offer(_plain()), look)


def held_while_used(subject: Subject, importer: Importer) -> None:
    def look(offer: Offer, array: object) -> None:
        gc.collect()
        if offer.released() and subject.read(array) != offer.blueprint.contents:
            raise breach(Rule.OWNERSHIP, "the deleter ran while the array still used the memory")

    _accept(subject, importer, Offer(_plain()), look)


def readonly(subject: Subject, importer: Importer) -> None:
    def look(offer: Offer, array: object) -> None:
        claim = subject.is_readonly(array)
        if not _shares(subject, offer, array) or claim:
            return
        if claim is False:
            raise breach(Rule.FLAGS, "the READ_ONLY flag is lost: the array is writable")
        with contextlib.suppress(Refusal), by_capsule(subject, array) as export:
            if export.address == offer.memory.address and not export.flags & abi.READ_ONLY:
                lost = "the READ_ONLY flag is lost: the same memory is exported again without it"
                raise warning(Rule.IGNORED_READ_ONLY, lost)

    offer = Offer(_plain(flags=abi.READ_ONLY))
    refusal = _exchange(subject, importer, offer, look)
    if refusal and not offer.gave_versioned:
        raise absent("only the legacy struct is imported")
    if refusal:
        raise warning(Rule.IGNORED_READ_ONLY, f"read-only memory was refused with {refusal}")


def newer_minor(subject: Subject, importer: Importer) -> None:
    offer = Offer(_plain(version=(1, 99)))
    if refusal := _exchange(subject, importer, offer, partial(_same_values, subject)):
        raise warning(Rule.VERSION, f"a float32 tensor of version 1.99 was refused with {refusal}")
    if not offer.gave_versioned:
        raise absent("only the legacy struct is imported")


def foreign_device(subject: Subject) -> None:
    def look(offer: Offer, array: Any) -> None:
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == abi.CPU[0]:
            raise breach(Rule.SAME_DATA, "another device's pointer was taken for CPU memory")

    # No page is mapped at this address, as none would be at a device's.
    offer = Offer(_plain(device=abi.FOREIGN_DEVICE).but(data=256))
    refusal = _exchange(subject, by_from_dlpack, offer, look)
    if refusal and not issubclass(refusal.kind, BufferError):
        raise warning(Rule.FOREIGN_DEVICE, f"refused with {refusal}")


def request(subject: Subject) -> None:
    offer = Offer(_plain())
    _accept(subject, by_from_dlpack, offer)
    for keywords in offer.requests:
        if keywords["stream"] is not None:
            raise breach(Rule.STREAM, f"stream={keywords['stream']!r} was passed for CPU memory")
    if not offer.gave_versioned:
        raise absent("only the legacy struct is imported")


class _AnswersLegacy(Offer):
    def __dlpack__(self, **keywords: Any) -> object:
        return super().__dlpack__(**{**keywords, "max_version": None})


class _LegacyProducer(Offer):
    def __dlpack__(self, *, stream: object = None) -> object:  # type: ignore[override]
        return super().__dlpack__(stream=stream)


def old_producer(subject: Subject, kind: type[Offer]) -> None:
    refusal = _exchange(subject, by_from_dlpack, kind(_plain()), partial(_same_values, subject))
    if refusal:
        raise warning(Rule.MAX_VERSION, f"a legacy producer was refused with {refusal}")


class _KeepsCapsule(Offer):
    capsule: object = None

    def __dlpack__(self, **keywords: Any) -> object:
        self.capsule = super().__dlpack__(**keywords)
        return self.capsule


def capsule_renamed(subject: Subject) -> None:
    def look(offer: Any, array: object) -> None:
        wanted = "used_dltensor_versioned" if offer.gave_versioned else "used_dltensor"
        name, _ = probe.capsule_open(offer.capsule) or (None, None)
        offer.capsule = None
        if name != wanted:
            raise breach(Rule.OWNERSHIP, f"the consumed capsule is named {name!r}, not {wanted!r}")

    _accept(subject, by_from_dlpack, _KeepsCapsule(_plain()), look)


def copy_keyword(subject: Subject, copy: bool, lead: int = 0) -> None:
    def importer(subject: Subject, offer: Offer) -> object:
        return attempt(subject.from_dlpack, offer, copy=copy)

    def look(offer: Offer, array: object) -> None:
        if _shares(subject, offer, array) == copy:
            raise breach(Rule.IMPORT_COPY, f"copy={copy} {'shared' if copy else 'copied'} memory")

    refusal = _exchange(subject, importer, Offer(_plain(lead=lead)), look)
    if refusal and issubclass(refusal.kind, (TypeError, NotImplementedError)):
        raise absent(f"copy={copy} is not supported ({refusal})")
    if refusal and not (lead and issubclass(refusal.kind, (BufferError, ValueError))):
        raise breach(Rule.IMPORT_COPY, f"copy={copy} raised {refusal}")


class _Refuses(Offer):
    def __dlpack__(self, **keywords: Any) -> object:
        raise BufferError("the producer refuses")


def _expect_error(
    subject: Subject, given: object, wanted: type, finding: Callable[[Rule, str], Finding]
) -> None:
    try:
        attempt(subject.from_dlpack, given)
    except Refusal as refusal:
        if not issubclass(refusal.kind, wanted):
            raise finding(Rule.IMPORT_ERROR, f"expected {wanted.__name__}, got {refusal}") from None
    else:
        raise breach(Rule.IMPORT_ERROR, f"expected {wanted.__name__}, and nothing was raised")


def producer_error(subject: Subject) -> None:
    _expect_error(subject, _Refuses(_plain()), BufferError, breach)


def no_protocol(subject: Subject) -> None:
    _expect_error(subject, object(), AttributeError, warning)


def _drop_on_thread(holder: list[object]) -> None:
    thread = threading.Thread(target=holder.clear)
    thread.start()
    thread.join()


def _drop_while_raising(holder: list[object]) -> None:
    expect_exception_kept(holder, Rule.CAPSULE_DESTRUCTOR, "an imported array")


def dropped(subject: Subject, drop: Callable[[list[object]], None], when: str) -> None:
    offer = Offer(_plain())
    drop([by_from_dlpack(subject, offer)])
    offer.expect_released_once(Rule.OWNERSHIP, f"after the array was dropped {when}")


def import_cases(importer: Importer) -> Iterator[tuple[str, Case]]:
    """Whether what goes in by `importer` keeps its values, and is given back exactly once."""
    yield "plain", partial(plain, importer=importer)
    yield "zero_copy", partial(zero_copy, importer=importer)
    yield "readonly", partial(readonly, importer=importer)
    yield "version.newer_minor", partial(newer_minor, importer=importer)
    yield "lifetime.held_while_used", partial(held_while_used, importer=importer)
    blueprints: dict[str, Callable[[], Blueprint]] = {
        **{f"dtype.{name}": partial(_dtype, name) for name in samples.DTYPES},
        **{f"layout.{name}": partial(_layout, name) for name in samples.LAYOUTS},
        **UNUSUAL,
    }
    for name, blueprint in blueprints.items():
        yield name, partial(values, importer=importer, blueprint=blueprint)
    for name, blueprint in BEYOND_NUMPY.items():
        yield name, partial(exported_values, importer=importer, blueprint=blueprint)
    for name in MALFORMED:
        yield f"malformed.{name}", partial(malformed, importer=importer, name=name)


def _missing(subject: Subject) -> None:
    raise absent("the adapter has no from_dlpack")


def cases(subject: Subject) -> Iterator[tuple[str, Case]]:
    if subject.from_dlpack is None:
        yield "plain", _missing
        return
    yield "request", request
    yield "capsule_renamed", capsule_renamed
    yield "foreign_device", foreign_device
    yield "version.legacy_answer", partial(old_producer, kind=_AnswersLegacy)
    yield "version.legacy_signature", partial(old_producer, kind=_LegacyProducer)
    yield "keyword.copy_true", partial(copy_keyword, copy=True)
    yield "keyword.copy_false", partial(copy_keyword, copy=False)
    yield "keyword.copy_false_offset", partial(copy_keyword, copy=False, lead=4)
    yield "error.from_producer", producer_error
    yield "error.no_protocol", no_protocol
    yield "lifetime.other_thread", partial(dropped, drop=_drop_on_thread, when="on another thread")
    yield (
        "lifetime.exception_in_flight",
        partial(dropped, drop=_drop_while_raising, when="with an exception in flight"),
    )
    yield from import_cases(by_from_dlpack)
