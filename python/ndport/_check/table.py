"""Cases for the C exchange table. The probe makes the calls."""

import ctypes
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import abi, consumer, lifetime, producer, samples
from .abi import Contents, Export, Table, probe
from .findings import Finding, Refusal, absent, breach, first_line, summarize, warning
from .offers import Blueprint, Memory, Offer
from .rules import Rule
from .subject import Case, Subject

ATTRIBUTE, OLD_ATTRIBUTE = "__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"
_ALLOCATE, _EXPORT, _IMPORT, _VIEW, _STREAM = (field[0] for field in Table._fields_[3:])
# No page is mapped at this address.
_UNREADABLE = 8


def _array_type(subject: Subject) -> type:
    return type(subject.make(samples.plain()))


def _address(kind: type) -> int:
    if not hasattr(kind, ATTRIBUTE) and not hasattr(kind, OLD_ATTRIBUTE):
        raise absent("the array type has no exchange table")
    is_old = not hasattr(kind, ATTRIBUTE)
    value = getattr(kind, OLD_ATTRIBUTE if is_old else ATTRIBUTE)
    if is_old and isinstance(value, int) and value:
        return value
    name, address = probe.capsule_open(value) or (None, 0)
    if name != "dlpack_exchange_api":
        found = f"a capsule named {name!r}" if address else f"of type {type(value).__name__}"
        raise breach(Rule.TABLE, f"the attribute is {found}")
    return int(address)


def _chain(kind: type) -> list[Table]:
    chain = [Table.from_address(_address(kind))]
    while chain[-1].prev_api:
        newer, older = chain[-1], Table.from_address(chain[-1].prev_api)
        if (older.major, older.minor) >= (newer.major, newer.minor):
            versions = f"{newer.major}.{newer.minor} to {older.major}.{older.minor}"
            raise breach(Rule.TABLE, f"prev_api leads from version {versions}")
        chain.append(older)
    return chain


def _table(kind: type) -> Table:
    for table in _chain(kind):
        if table.major == abi.VERSION[0]:
            return table
    raise absent(f"there is no table of major version {abi.VERSION[0]}")


def _having(kind: type, function: str) -> int:
    table = _table(kind)
    if not getattr(table, function):
        raise absent(f"{function} is NULL")
    return ctypes.addressof(table)


def _output(outcome: tuple[int, Any, BaseException | None], *, may_be_null: bool = False) -> Any:
    status, output, error = outcome
    if status == -1 and error is not None:
        raise Refusal(error)
    if status != 0 or error is not None:
        pending = "no exception" if error is None else summarize(error)
        raise breach(Rule.TABLE_STATUS, f"returned {status} with {pending}")
    if not may_be_null and (output is None or (isinstance(output, int) and output == 0)):
        raise breach(Rule.TABLE_STATUS, "returned 0 and no output")
    return output


def by_export(subject: Subject, array: object) -> Export:
    return Export.at(_output(probe.table_export(_having(type(array), _EXPORT), array)))


def by_view(subject: Subject, array: object) -> Export:
    view = abi.View()
    # The caller's struct starts out as stack garbage, so a field that is left unset must show.
    view.tensor.byte_offset = 4
    _output(probe.table_view(_having(type(array), _VIEW), array, ctypes.addressof(view)))
    view.lender = array
    return Export(view.tensor)


def by_import(subject: Subject, offer: Offer) -> object:
    kind = _array_type(subject)
    array = _output(probe.table_import(_having(kind, _IMPORT), offer.managed()))
    if not isinstance(array, kind):
        raise breach(Rule.TABLE_IMPORT, f"{kind.__name__}'s table made a {type(array).__name__}")
    return array


def published(subject: Subject) -> None:
    kind = _array_type(subject)
    if not hasattr(kind, ATTRIBUTE) and hasattr(subject.make(samples.plain()), ATTRIBUTE):
        raise breach(Rule.TABLE, "the attribute is on the array and not on its type")
    table = _table(kind)
    required = (_ALLOCATE, _EXPORT, _IMPORT, _STREAM)
    if missing := [function for function in required if not getattr(table, function)]:
        raise breach(Rule.TABLE, f"NULL in the table: {', '.join(missing)}")
    if not hasattr(kind, ATTRIBUTE):
        raise warning(Rule.TABLE, f"published only under the earlier name {OLD_ATTRIBUTE}")


def _allocate(subject: Subject, prototype: Blueprint, *, hold_gil: bool = True) -> Export | str:
    """The new tensor, or the text of a failure that was properly reported."""
    table = _having(_array_type(subject), _ALLOCATE)
    address = ctypes.addressof(Memory(prototype).tensor())
    (status, managed, error), calls, raw = probe.table_allocate(table, address, hold_gil)
    if error is not None:
        raise breach(Rule.TABLE_ALLOCATOR, f"set {summarize(error)} by itself, not by SetError")
    if (status, bool(managed), calls) == (0, True, 0):
        return Export.at(managed)
    if status == 0 or managed or calls != 1:
        output = "a tensor" if managed else "NULL"
        detail = f"returned {status} and {output} after {calls} calls of SetError"
        raise breach(Rule.TABLE_ALLOCATOR, detail)
    return first_line(raw.decode(errors="replace"))


def allocates(subject: Subject, layout: str, hold_gil: bool = True, **unused_fields: Any) -> None:
    prototype = Blueprint.like(samples.LAYOUTS[layout]()).but(**{"data": None, **unused_fields})
    export = _allocate(subject, prototype, hold_gil=hold_gil)
    if isinstance(export, str):
        raise breach(Rule.TABLE_ALLOCATOR, f"a float32 CPU tensor was refused with {export}")
    with export:
        wanted = prototype.contents
        if export.flags & abi.READ_ONLY:
            raise breach(Rule.TABLE_ALLOCATOR, "the new tensor is read-only")
        if (export.dtype, export.shape, export.device) != (wanted.dtype, wanted.shape, abi.CPU):
            got = f"{samples.dtype_name(export.dtype)} {export.shape} on device {export.device}"
            raise breach(Rule.TABLE_ALLOCATOR, f"float32 {wanted.shape} came out as {got}")
        export.read()
        offsets = abi.element_offsets(export.shape, export.strides)
        for offset, element in zip(offsets, wanted.elements, strict=True):
            ctypes.c_uint32.from_address(export.address + 4 * offset).value = element
        samples.expect(export, wanted, Rule.TABLE_ALLOCATOR)


def allocation_fails(subject: Subject, **fields: Any) -> None:
    prototype = Blueprint(Contents(samples.DTYPES["float32"], (1,), (0,)), (1,))
    export = _allocate(subject, prototype.but(data=None, **fields))
    if isinstance(export, Export):
        with export:
            if export.device != abi.FOREIGN_DEVICE:
                raise breach(Rule.TABLE_ALLOCATOR, "an impossible request was reported as met")


def stream(subject: Subject, device: tuple[int, int]) -> None:
    table = _having(_array_type(subject), _STREAM)
    try:
        stored = _output(probe.table_stream(table, device[0], _UNREADABLE), may_be_null=True)
    except Refusal as refusal:
        if device == abi.CPU:
            raise warning(Rule.TABLE_STREAM, f"the CPU was refused with {refusal}") from None
        return
    if stored == _UNREADABLE:
        raise breach(Rule.TABLE_STREAM, "returned 0 without storing a stream")


def cases(subject: Subject) -> Iterator[tuple[str, Case]]:
    yield "published", published
    try:
        _table(_array_type(subject))
    except Finding:
        return
    for layout in ("row_major", "scalar", "empty"):
        yield f"allocator.{layout}", partial(allocates, layout=layout)
    dense = partial(allocates, layout="row_major")
    yield "allocator.unused_fields", partial(dense, data=_UNREADABLE, strides=None, byte_offset=3)
    yield "allocator.without_gil", partial(dense, hold_gil=False)
    yield "allocator.foreign_device", partial(allocation_fails, device_type=abi.FOREIGN_DEVICE[0])
    yield "allocator.too_large", partial(allocation_fails, shape=(2**60,))
    yield "stream.cpu", partial(stream, device=abi.CPU)
    yield "stream.foreign_device", partial(stream, device=abi.FOREIGN_DEVICE)
    groups = {
        "export": (
            *producer.flag_cases(by_export),
            *producer.data_cases(by_export, subject.special_arrays),
            *lifetime.deleter_cases(by_export),
        ),
        "view": producer.data_cases(by_view, subject.special_arrays),
        "import": consumer.import_cases(by_import),
    }
    for function, group in groups.items():
        for name, case in group:
            yield f"{function}.{name}", case
