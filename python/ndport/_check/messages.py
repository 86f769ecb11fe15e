"""What the runner and its worker tell each other, besides a case's name and its `Result`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Start:
    """To the worker: get a process ready to serve cases."""


@dataclass(frozen=True)
class Ready:
    pid: int
    version: str
    cases: tuple[str, ...]


@dataclass(frozen=True)
class Unusable:
    """The target could not be loaded."""

    reason: str


@dataclass(frozen=True)
class Exiting:
    """The case is to shut the interpreter down; the exit status is its result."""


@dataclass(frozen=True)
class Ended:
    """The process that served cases is gone. A negative status is a signal."""

    status: int
