"""Operators and namespaces pickle by name, as their code cannot travel."""

from __future__ import annotations

from typing import Any

from ndport._operators import Namespace, find_op, ops


def _look_up(name: str) -> Any:
    found: Any = find_op(name) or ops
    if found is ops:
        for part in name.split("::"):
            found = getattr(found, part, None)
    return found


class Absent:
    """Stands in for what this process has not loaded, and looks again each time it is used.

    Unpickling must not fail: that kills a pool's worker, and Dask unpickles on its scheduler.
    """

    def __init__(self, name: str, path: str | None) -> None:
        self._name = name
        self._path = path

    def _resolve(self) -> Any:
        found = _look_up(self._name)
        if found is not None:
            return found
        if self._path:
            way_out = f"call ndport.load_library({self._path!r}), or the load_inline that built it"
        else:
            library = f"ndport.Library({self._name.partition('::')[0]!r})"
            way_out = f"run the code that defines it ({library}, load_library or load_inline)"
        raise RuntimeError(f"{self._name} is not loaded in this process; first {way_out}")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._resolve()(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = _look_up(self._name)
        if found is not None:
            return getattr(found, name)
        # Serialisers probe for attributes, so only a call may fail.
        return Absent(self._name + ("." if "::" in self._name else "::") + name, self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self._name, self._path)

    def __repr__(self) -> str:
        return f"<ndport: {self._name}, which was not loaded when it was unpickled>"


def find(name: str, path: str | None) -> Any:
    found = _look_up(name)
    return Absent(name, path) if found is None else found


def root() -> Namespace:
    return ops
