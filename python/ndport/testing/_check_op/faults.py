"""What a check can find, and how it compares values."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


class Fault(Exception):
    """The operator is wrong. Inputs are shrunk for as long as they give the same `kind`."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


class Refusal(Exception):
    """The call raised an error, as it may for any input."""


def is_complex(dtype: Any) -> bool:
    return "complex" in dtype.name


def is_inexact(dtype: Any) -> bool:
    return "float" in dtype.name or is_complex(dtype)


def epsilon(dtype: Any) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def widen(x: Array) -> Array:
    return x.astype(np.complex128 if is_complex(x.dtype) else np.float64)


def first_index(mask: Array) -> list[int]:
    return [int(i) for i in np.argwhere(mask)[0]]


def _difference(name: str, got: Any, expected: Any, tolerance: float | None) -> str | None:
    """Where two values differ by more than rounding, or None if they do not."""
    if not isinstance(got, np.ndarray | float) or expected is None:
        return None if got == expected else f"{name} is {got!r}, expected {expected!r}"
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        return f"{name} has shape {got.shape}, expected {expected.shape}"
    if is_inexact(got.dtype):
        if tolerance is None:
            # The order of a sum may depend on alignment, strides and threads.
            tolerance = min(max(epsilon(got.dtype) ** 0.5 / 4, 4 * epsilon(got.dtype)), 0.25)
        wanted = widen(expected)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        wrong = ~np.isclose(widen(got), wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = np.abs(widen(got) - widen(expected)) > tolerance if tolerance else got != expected
    if not wrong.any():
        return None
    at = first_index(wrong)
    return f"{name}{at} is {got[tuple(at)]}, expected {expected[tuple(at)]}"


def first_difference(
    got: dict[str, Any], expected: dict[str, Any], tolerance: float | None
) -> str | None:
    """Compares what two calls gave, by name."""
    if got.keys() != expected.keys():
        return f"there is {', '.join(got)}, expected {', '.join(expected)}"
    found = (_difference(name, value, expected[name], tolerance) for name, value in got.items())
    return next(filter(None, found), None)


def require_same(
    kind: str, context: str, got: dict[str, Any], expected: dict[str, Any], tolerance: float | None
) -> None:
    if found := first_difference(got, expected, tolerance):
        raise Fault(kind, f"{context}, {found}")
