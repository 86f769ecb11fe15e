"""The dtypes and layouts that are tried, as NumPy arrays, and how results are compared."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .abi import Contents, DType, Export
from .findings import Finding, breach
from .report import Verdict
from .rules import Rule

Values = NDArray[Any]

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
DTYPES: dict[str, DType] = {
    "bool": (6, 8, 1),
    **{f"int{bits}": (0, bits, 1) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (64, 128)},
    **{f"float8_{name}": (code, 8, 1) for code, name in enumerate(_FLOAT8, start=7)},
    "float6_e2m3fn": (15, 6, 1),
    "float6_e3m2fn": (16, 6, 1),
    "float4_e2m1fn": (17, 4, 1),
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    # Importing it takes longer than most runs of a few cases do.
    import ml_dtypes

    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Values:
    """Zeros on the 256-byte boundary that DLPack asks for, so that no library has cause to copy."""
    kind = np.dtype(dtype)
    size = math.prod(shape) * kind.itemsize
    block = np.zeros(size + 256, np.uint8)
    start = -block.ctypes.data % 256
    return block[start : start + size].view(kind).reshape(shape)


def counting(*shape: int, dtype: DTypeLike = np.float32) -> Values:
    values = aligned(shape, dtype)
    values[...] = np.arange(1, values.size + 1).reshape(shape)
    return values


def plain() -> Values:
    """The array that every library is expected to hold and exchange."""
    return counting(8)


def of_dtype(name: str) -> Values:
    """Eight finite values that use the type's whole width, so that narrowing shows."""
    code, bits, _ = DTYPES[name]
    values = aligned((8,), numpy_dtype(name))
    if name == "bool":
        values[[0, 3, 4]] = True
    elif code in (2, 4, 5):
        values[:] = np.arange(-3, 5) / 3 * (1 + 2j if code == 5 else 1)
    else:
        raw = values.view(np.uint8)
        raw[:] = (np.arange(raw.size) * 7 + 1) % min(1 << bits, 0x70)
    return values


def _record_field() -> Values:
    records = aligned((4,), [("value", np.float32), ("tag", np.uint8)])
    records["value"] = counting(4)
    return records["value"]


LAYOUTS: dict[str, Callable[[], Values]] = {
    "row_major": lambda: counting(2, 3, 4),
    "column_major": lambda: counting(4, 3).T,
    "permuted": lambda: counting(2, 3, 4).transpose(1, 2, 0),
    "gaps": lambda: counting(4, 6)[::2, ::3],
    "offset": lambda: counting(9)[1:],
    "negative_strides": lambda: counting(3, 4)[::-1, ::-1],
    "broadcast": lambda: np.lib.stride_tricks.as_strided(counting(4), (3, 4), (0, 4)),
    "unit_axis": lambda: np.lib.stride_tricks.as_strided(counting(6), (2, 1, 3), (12, 28, 4)),
    "scalar": counting,
    "empty": lambda: counting(3, 0),
}

#: Arrays that DLPack cannot describe as they are: to be refused, or exported as a copy.
INDESCRIBABLE: dict[str, Callable[[], Values]] = {
    "byte_swapped": lambda: counting(8, dtype=np.dtype(np.float32).newbyteorder()),
    "fractional_stride": _record_field,
}


def dtype_name(dtype: DType) -> str:
    return _NAMES.get(dtype) or "(code {}, {} bits, {} lanes)".format(*dtype)


def contents(values: Values) -> Contents:
    if values.dtype.name not in DTYPES:
        raise Finding(Verdict.ERROR, None, f"the adapter gave an array of {values.dtype}")
    dtype = DTYPES[values.dtype.name]
    native = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())
    raw, size, mask = native.tobytes(), values.itemsize, (1 << dtype[1]) - 1
    elements = (int.from_bytes(raw[i : i + size], "little") for i in range(0, len(raw), size))
    return Contents(dtype, values.shape, tuple(element & mask for element in elements))


def _shown(element: int, dtype: DType) -> str:
    if dtype not in _NAMES:
        return hex(element)
    kind = numpy_dtype(_NAMES[dtype])
    return str(np.frombuffer(element.to_bytes(kind.itemsize, "little"), kind)[0])


def expect(got: Contents | Export, wanted: Contents, rule: Rule) -> None:
    """Raises a breach of `rule` at the first difference. Memory is read only if the rest agrees."""
    if got.dtype != wanted.dtype:
        raise breach(rule, f"{dtype_name(wanted.dtype)} came out as {dtype_name(got.dtype)}")
    if got.shape != wanted.shape:
        raise breach(rule, f"shape {wanted.shape} came out as {got.shape}")
    elements = (got.read() if isinstance(got, Export) else got).elements
    for index, pair in enumerate(zip(wanted.elements, elements, strict=True)):
        if pair[0] != pair[1]:
            right, wrong = (_shown(element, wanted.dtype) for element in pair)
            raise breach(rule, f"element {index} is {right}, and came out as {wrong}")
