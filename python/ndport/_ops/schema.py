"""An operator's parsed schema, for code that must reason about a call without making it."""

from __future__ import annotations

import inspect
import keyword
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ndport._core import DType

    # An integer, a name, "_", "*name", "*_", or (one of + - * //, left, right).
    _Dim: TypeAlias = "int | str | tuple[str, _Dim, _Dim]"

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


@dataclass(frozen=True)
class Param:
    """An argument or a result. The fields from `dtype` on hold for each tensor in it."""

    name: str
    type: str  # as a schema spells it, without braces: "Tensor?[]"
    default: tuple[Any, ...]  # empty, or the one value
    keyword_only: bool
    written: bool
    declared: bool  # a result whose dtype and shape follow from the arguments
    alias_of: int | None  # for a result, the written argument that it is
    dtype: DType | str | None  # a str is a variable
    shape: tuple[_Dim, ...] | None
    contiguous: bool
    align: int

    @property
    def holds_tensors(self) -> bool:
        return self.type.startswith("Tensor")


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
    elif value is not None:
        yield value


def _is_pack(dim: _Dim) -> bool:
    return isinstance(dim, str) and dim.startswith("*")


def _evaluate(dim: _Dim, bound: dict[str, Any]) -> Any:
    if isinstance(dim, tuple):
        return _ARITHMETIC[dim[0]](_evaluate(dim[1], bound), _evaluate(dim[2], bound))
    return bound[dim] if isinstance(dim, str) else dim


@dataclass(frozen=True)
class Schema:
    name: str
    args: tuple[Param, ...]
    results: tuple[Param, ...]
    choices: dict[str, tuple[DType, ...]]  # the `where` clause

    def signature(self) -> inspect.Signature:
        """What inspect.signature gives. A name that Python reserves, such as `from`, gains a _."""
        kind = inspect.Parameter
        parameters = [
            kind(
                param.name + "_" * keyword.iskeyword(param.name),
                kind.KEYWORD_ONLY if param.keyword_only else kind.POSITIONAL_OR_KEYWORD,
                default=param.default[0] if param.default else kind.empty,
                annotation=param.type,
            )
            for param in self.args
        ]
        types = [param.type for param in self.results]
        returned = types[0] if len(types) == 1 else f"({', '.join(types)})" if types else None
        return inspect.Signature(parameters, return_annotation=returned)

    def declared_results(
        self, args: Sequence[Any], describe: Callable[[Any], tuple[Sequence[Any], Any]]
    ) -> list[tuple[tuple[Any, ...], Any] | None]:
        """The shape and dtype of each result, or None for one that is not declared.

        `args` is every argument, and `describe(tensor)` gives a shape and a dtype. Sizes are only
        combined with + - * //, never compared, so they may be symbolic. For that reason this
        checks no constraint but the rank.
        """
        pairs = list(zip(self.args, args, strict=True))
        bound = {p.name: x for p, x in pairs if p.type.rstrip("?") in ("int", "ScalarType")}
        bound = {name: value for name, value in bound.items() if value is not None}
        for param, value in pairs:
            for tensor in _tensors_in(value) if param.holds_tensors else ():
                shape, dtype = describe(tensor)
                if isinstance(param.dtype, str):
                    bound.setdefault(param.dtype, dtype)
                if param.shape is not None:
                    self._bind_shape(param.name, param.shape, tuple(shape), bound)
        try:
            return [_result_type(each, bound) if each.declared else None for each in self.results]
        except KeyError as missing:
            raise ValueError(
                f"{self.name}: the result needs {missing.args[0]}, but each argument that gives "
                "it is None or empty"
            ) from None

    def _bind_shape(
        self, name: str, dims: tuple[_Dim, ...], shape: tuple[Any, ...], bound: dict[str, Any]
    ) -> None:
        packed = len(shape) - len(dims) + 1
        if packed != 1 and (packed < 0 or not any(map(_is_pack, dims))):
            expected = ", ".join(map(str, dims))
            raise ValueError(f"{self.name}: {name} has shape {shape}, expected [{expected}]")
        at = 0
        for dim in dims:
            if isinstance(dim, str):
                bound.setdefault(dim, shape[at : at + packed] if _is_pack(dim) else shape[at])
            at += packed if _is_pack(dim) else 1


def _result_type(result: Param, bound: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    shape: list[Any] = []
    for dim in result.shape or ():
        shape += _evaluate(dim, bound) if _is_pack(dim) else [_evaluate(dim, bound)]
    return tuple(shape), bound[result.dtype] if isinstance(result.dtype, str) else result.dtype
