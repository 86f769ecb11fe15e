"""A C function as a kernel: holds its ctypes signature against an operator's schema."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from ndport._core import DType, Operator, _ForeignPlan, _variables
from ndport._ops.foreign import (
    STATUS,
    Arguments,
    ForeignKernel,
    Kind,
    Source,
    Variables,
    source_of,
    unset_results,
)
from ndport._ops.foreign_ctypes import (
    BOOL,
    FLOAT,
    INT,
    POINTER,
    UINT,
    CFunction,
    as_int64,
    fits,
    type_name,
)
from ndport._ops.foreign_parameters import Matcher, Parameter, Role, loop_axis
from ndport._ops.library import NativeKernel
from ndport._ops.schema import Schema
from ndport._ops.state import kernel_schema_of

# The kinds of return value that can set a result of each type.
RETURNED = {
    "int": [INT, UINT],
    "SymInt": [INT, UINT],
    "bool": [BOOL, INT, UINT],
    "float": [FLOAT],
    "Scalar": [INT, UINT, FLOAT],
}


def c_kernel(
    function: Any,
    /,
    *,
    arguments: Arguments = None,
    success: int | None = None,
    returns: int | str | None = None,
    each: str | None = None,
    threads: bool = False,
    destroy: Any = None,
) -> NativeKernel:
    """Makes a native kernel of a C function, to pass to `Library.impl`.

    A tensor is passed as a pointer to contiguous elements. One with no axes is passed by value if
    the parameter is a number. A number is passed by reference if the parameter is a pointer.

    By default, the return value is the operator's int, float or bool result. If a returned integer
    means nothing, set the function's `restype` to None.

    Args:
        function: A ctypes function that has `argtypes`, or a dict of one for each dtype.
        arguments: What the function takes, in order. Each is the name of an argument or a size, an
            expression such as "n + 64" or "x.stride(0)", the index of a declared result,
            `Constant`, `CopyOf`, `Workspace`, `STATUS` or `STREAM`. By default, the operator's
            arguments and then its declared results.
        success: The status that means success, which the function returns or sets in `STATUS`. With
            any other, the call raises RuntimeError.
        returns: What the return value is: the element of the declared result with this index, or
            the chosen size of this name.
        each: The name of independent axes. The function is called for each item along them, and
            sees tensors without those axes.
        threads: Whether the function is thread-safe, so that `each` may make several calls at once.
        destroy: A ctypes function that frees a pointer. The return value is then a handle's
            pointer.

    Raises:
        TypeError: `function` is no such function. `Library.impl` checks it against the schema.

    Examples:
        >>> import ctypes
        >>> cbrt = ctypes.CDLL(None).cbrt
        >>> cbrt.argtypes, cbrt.restype = [ctypes.c_double], ctypes.c_double
        >>> lib = nd.Library("demo", replace=True)
        >>> op = lib.define("f(Tensor{float64 [n]} x) -> Tensor{float64 [n]} where n: independent")
        >>> _ = lib.impl("f", "CPU", nd.c_kernel(cbrt, arguments=["x"], returns=0, each="n"))
        >>> op(np.array([1.0, 8.0]))
        array([1., 2.])
    """
    return CKernel(function, arguments, success, returns, each, threads, destroy)


class CCall(NamedTuple):
    """How one function is called, as in ndp_c_kernel in csrc/foreign/c_kernel.h."""

    dtype: DType | None
    address: int | None
    parameters: list[Parameter]
    returned: tuple[int, int]
    result: int
    returns_status: bool
    success: int
    size: int  # the variable that the return value sets, or -1
    destroy: CFunction | None


class CKernel(ForeignKernel):
    def __init__(
        self,
        function: Any,
        arguments: Arguments,
        success: int | None,
        returns: int | str | None,
        each: str | None,
        threads: bool,
        destroy: Any,
    ) -> None:
        super().__init__(arguments)
        self._functions = functions_by_dtype(function)
        if not isinstance(each, str | None):
            raise TypeError(
                f"each is {each!r}, expected the name of an axis or a pack, such as 's'"
            )
        if not isinstance(threads, bool):
            raise TypeError(
                f"threads is {threads!r}, expected True or False; nd.set_num_threads sets how many"
            )
        if threads and each is None:
            raise TypeError("threads=True shares out the items of each=, which is not given")
        if isinstance(returns, bool):
            raise TypeError(f"returns is {returns}, expected the index of a result")
        self._each, self._threads = each, threads
        self._size = returns if isinstance(returns, str) else None
        self._returns = None if isinstance(returns, str | None) else operator.index(returns)
        self._destroy = None if destroy is None else CFunction(destroy)
        if self._destroy and [kind for kind, _ in self._destroy.types] != [POINTER]:
            raise TypeError("destroy must be a function whose argtypes are one pointer")
        self._success = 0 if success is None else operator.index(success)
        self._returns_status = success is not None and STATUS not in (self._arguments or ())
        if self._returns_status and returns is not None:
            raise TypeError("the return value cannot be both a status and a result's element")
        for one in self._functions.values():
            if self._returns_status and not fits(self._success, *one.returned):
                raise TypeError(
                    f"success is {success}, but the function returns {type_name(one.restype)}"
                )

    def _native(self, op: Operator) -> Any:
        schema, variables = kernel_schema_of(op), _variables(op)
        each = self._loop_name(schema)
        chooser = self._chooser(schema, variables)
        calls = []
        for dtype, function in self._functions.items():
            choices = {**schema.choices, chooser.name: (dtype,)} if chooser and dtype else None
            narrowed = dataclasses.replace(schema, choices=choices or schema.choices)
            calls.append(self._call(narrowed, variables, each, dtype, function))
        looped = [i for i, arg in enumerate(schema.args) if loop_axis(arg, each) is not None]
        native = _ForeignPlan(op, self)
        loop = variable_source(each.removeprefix("*"), variables) if each else None
        native.call_c(calls, chooser, loop, self._threads, looped)
        return native

    def _loop_name(self, schema: Schema) -> str | None:
        """Returns `each` as a shape spells it."""
        if self._each is None:
            return None
        for name in schema.independent:
            if self._each in (name, name.removeprefix("*")):
                return name
        raise ValueError(
            f"{schema.name}: each is {self._each!r}, but the schema has no such independent axis "
            f"(it has {', '.join(schema.independent) or 'none'}); after 'where', say that the axis "
            "is 'independent', or that the pack is 'broadcast'"
        )

    def _chooser(self, schema: Schema, variables: Variables) -> Source | None:
        """The dtype variable that picks the function."""
        if None in self._functions:
            return None
        names = [name for name, dtypes in schema.choices.items() if {*dtypes} == {*self._functions}]
        if len(names) != 1:
            raise TypeError(
                f"{schema.name}: there are functions for {' | '.join(map(str, self._functions))}, "
                f"so one dtype variable must have just those choices, but {len(names)} do"
            )
        return variable_source(names[0], variables)

    def _call(
        self,
        schema: Schema,
        variables: Variables,
        each: str | None,
        dtype: DType | None,
        function: CFunction,
    ) -> CCall:
        matcher = Matcher(schema, variables, each, self._success)
        parameters = matcher.parameters(self._entries(schema, self._returns), function)
        problem = f"{schema.name}: the function returns {type_name(function.restype)},"
        unset = unset_results(schema, [parameter.source for parameter in parameters])
        # A handle is the return value whether or not returns= says so.
        returns = self._returns
        if returns in unset and schema.results[returns].holds_handles:
            returns = None
        if returns is not None:
            if returns not in unset or not schema.results[returns].declared:
                raise ValueError(
                    f"{schema.name}: returns is {returns}, expected the index of a tensor "
                    "result whose dtype and shape are declared, and that is not in arguments"
                )
            if function.returned[0] not in (*RETURNED["bool"], FLOAT):
                raise TypeError(f"{problem} but returns= needs a number")
            result = source_of(returns, schema, variables)
            parameters += [
                matcher.element(Role.RETURNED, result, function.returned, f"{problem} but")
            ]
            unset.remove(returns)
        is_used = self._returns_status or returns is not None or self._size is not None
        check_size(schema, self._size, function)
        check_unset(schema, unset, function, is_used, self._destroy is not None)
        if function.returned[0] in RETURNED["bool"] and not (is_used or unset):
            raise TypeError(
                f"{problem} which nothing uses, so a failure would go unnoticed; if it is a "
                "status, pass success=, and otherwise set the function's restype to None"
            )
        return CCall(
            dtype,
            function.address,
            parameters,
            function.returned,
            unset[0] if unset else -1,
            self._returns_status,
            as_int64(self._success),
            variable_source(self._size, variables).position if self._size else -1,
            self._destroy,
        )

    def __repr__(self) -> str:
        return f"ndport.c_kernel({self._functions.get(None, self._functions)!r})"


def functions_by_dtype(given: Any) -> dict[DType | None, CFunction]:
    """A function that serves every dtype is under None."""
    if not isinstance(given, Mapping):
        return {None: CFunction(given)}
    functions: dict[DType | None, CFunction] = {DType(k): CFunction(f) for k, f in given.items()}
    if not functions or len(functions) != len(given):
        raise ValueError(f"the dict's keys are {[*given]}, expected one or more different dtypes")
    return functions


def variable_source(name: str, variables: Variables) -> Source:
    return Source(Kind.VARIABLE, [each for each, _ in variables].index(name), None, name, "")


def check_size(schema: Schema, size: str | None, function: CFunction) -> None:
    chosen = () if schema.padded else schema.chosen
    if chosen != ((size,) if size else ()):
        raise ValueError(
            f"{schema.name}: returns is {size!r}, but it must name the one size that the kernel "
            f"chooses, and the schema has {', '.join(chosen) or 'none'}"
        )
    if size and function.returned[0] not in (INT, UINT):
        raise TypeError(
            f"{schema.name}: the function returns {type_name(function.restype)}, but {size} needs "
            "an integer"
        )


def check_unset(
    schema: Schema, unset: list[int], function: CFunction, is_used: bool, can_destroy: bool
) -> None:
    """The return value can set one result that is no tensor, if it has no other use."""
    if can_destroy != any(schema.results[index].holds_handles for index in unset):
        raise TypeError(
            f"{schema.name}: a result that is a handle needs destroy=, and no other does"
        )
    for index in unset:
        result = schema.results[index]
        problem = f"{schema.name}: nothing sets result {index}"
        if result.holds_tensors:
            raise TypeError(
                f"{problem}; declare its dtype and shape, and put its index in arguments, or pass "
                f"returns={index} if the function returns its element"
            )
        if is_used or index != unset[0]:
            raise TypeError(f"{problem}, as the function's return value has another use")
        is_handle = result.holds_handles and "[" not in result.type
        if function.returned[0] not in ([POINTER] if is_handle else RETURNED.get(result.type, ())):
            raise TypeError(
                f"{schema.name}: result {index} is {result.type}, "
                f"but the function returns {type_name(function.restype)}"
            )
