"""How a case says what it found: it returns if all is well, and otherwise raises a `Finding`."""

import gc
import time
from collections.abc import Callable

from .report import Verdict
from .rules import Rule

#: Seconds that a library may take over a release that it defers.
PATIENCE = 2.0
_awaited_in_vain: set[str] = set()


class Finding(Exception):
    """Ends a case with a verdict other than a pass."""

    def __init__(self, verdict: Verdict, rule: Rule | None, detail: str) -> None:
        super().__init__(detail)
        self.verdict, self.rule, self.detail = verdict, rule, detail


class Refusal(Exception):
    """The library raised. Its traceback is not kept, since that would keep tensors alive."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(summarize(error))
        self.kind = type(error)


def breach(rule: Rule, detail: str) -> Finding:
    """The library goes against a requirement."""
    return Finding(Verdict.BREACH, rule, detail)


def warning(rule: Rule, detail: str) -> Finding:
    """The library goes against a recommendation, or does something allowed that is unsafe."""
    return Finding(Verdict.WARNING, rule, detail)


def absent(detail: str) -> Finding:
    """The library lacks the feature, and said so properly."""
    return Finding(Verdict.ABSENT, None, detail)


def summarize(error: BaseException) -> str:
    """An exception in one line: some libraries append a whole C++ stack."""
    return f"{type(error).__name__}: {first_line(str(error))}".removesuffix(": ")


def first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 200 else line[:197] + "..."


def attempt(function: Callable[..., object], /, *args: object, **keywords: object) -> object:
    """Calls into the library, turning whatever it raises into a `Refusal`."""
    try:
        return function(*args, **keywords)
    except Exception as error:
        refusal = Refusal(error)
    raise refusal


def eventually(condition: Callable[[], bool], event: str) -> bool:
    """Whether `condition` comes true once collectors and deferred releases have had their turn.

    One leak shows in dozens of cases, so an `event` that once failed to come gets less time.
    """
    deadline = time.monotonic() + PATIENCE / (10 if event in _awaited_in_vain else 1)
    while not condition():
        gc.collect()
        if condition():
            break
        if time.monotonic() > deadline:
            _awaited_in_vain.add(event)
            return False
        time.sleep(0.005)
    return True
