"""Runs cases in a worker process, and turns its death or silence into a verdict."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO

from .findings import first_line
from .messages import Ended, Exiting, Ready, Start, Unusable
from .report import Report, Result, Verdict

DEFAULT_TIMEOUT = 30.0
#: Importing a framework may take this many times as long as a case, and a minute at least.
_LOADING_FACTOR = 10

_BOOTSTRAP = """\
import sys
_, descriptor, parent, target, *sys.path = sys.argv
del sys.argv[1:]
from ndport._check.worker import main
main(int(descriptor), int(parent), target)
"""


class WrongCall(ValueError):
    """The run could not start: a bad argument, or a target that does not load."""


def matches(case: str, pattern: str) -> bool:
    """Whether a glob names the case, or a family that it is in."""
    return fnmatchcase(case, pattern) or fnmatchcase(case, pattern + ".*")


class Worker:
    """A worker process, started again whenever a case has cost it its life."""

    def __init__(self, target: str, timeout: float, log: IO[bytes]) -> None:
        self._target, self._timeout, self._log = target, timeout, log
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection
        self._ready: Ready | None = None

    def _spawn(self) -> None:
        self._connection, theirs = Pipe()
        # The `ndport` script, unlike `python -m ndport`, does not look in the current directory.
        path = [*map(str, sys.path), os.getcwd()]
        arguments = [str(theirs.fileno()), str(os.getpid()), self._target, *path]
        # BLAS threads would rule out forking, and a Python traceback would hide a crash's message.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONFAULTHANDLER": ""}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def stop(self) -> None:
        """Ends the worker and whatever it started."""
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
        self._process = self._ready = None

    def _ask(self, message: object, timeout: float) -> object:
        self._log.seek(0)
        self._log.truncate()
        with contextlib.suppress(ConnectionError):
            self._connection.send(message)
        return self._receive(timeout)

    def _receive(self, timeout: float) -> object:
        """The next message, `Ended` if the worker died instead, or None if time ran out."""
        assert self._process
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            status = self._process.poll()
            try:
                if self._connection.poll(0.1):
                    return self._connection.recv()
            except (EOFError, OSError):
                time.sleep(0.005)
            if status is not None:
                self.stop()
                return Ended(status)
        return None

    def _cause(self, status: int) -> str:
        cause = f"exited with status {status}"
        if status < 0:
            names = {number.value: number.name for number in signal.Signals}
            cause = f"killed by {names.get(-status, f'signal {-status}')}"
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        # The C++ runtime and Abseil put their message before a long stack, which is indented.
        fatal = re.findall(r"(?:what\(\):|^F\d{4} [^]\n]*\])(.*)", log, re.MULTILINE)
        lines = re.findall(r"^\S.*", log, re.MULTILINE)
        return ": ".join([cause, *map(first_line, fatal[:1] or lines[-1:])])

    def start(self) -> Ready:
        if self._ready is None:
            if self._process is None:
                self._spawn()
            limit = max(60, _LOADING_FACTOR * self._timeout)
            answer = self._ask(Start(), limit)
            if not isinstance(answer, Ready):
                reason = f"no answer within {limit:g} s"
                if isinstance(answer, Unusable):
                    reason = answer.reason
                elif isinstance(answer, Ended):
                    reason = self._cause(answer.status)
                raise WrongCall(f"cannot load the target {self._target!r}: {reason}")
            self._ready = answer
        return self._ready

    def run(self, case: str) -> Result:
        server = self.start().pid
        answer = self._ask(case, self._timeout)
        if isinstance(answer, Result):
            return answer
        self._ready = None
        if isinstance(answer, Exiting):
            answer = self._receive(self._timeout)
            if answer == Ended(0):
                return Result(case, Verdict.PASS)
        if isinstance(answer, Ended):
            return Result(case, Verdict.CRASH, self._cause(answer.status))
        with contextlib.suppress(ProcessLookupError):
            os.kill(server, signal.SIGKILL)
        if not isinstance(self._receive(5), Ended):
            self.stop()
        return Result(case, Verdict.HANG, f"no answer within {self._timeout:g} s")


def check(
    target: str,
    *,
    only: Sequence[str] = (),
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[int, int, str], None] = lambda done, total, case: None,
) -> Report:
    """Runs the cases that `only` names, or all of them. `progress` is called before each."""
    if not 0 < timeout < math.inf:
        raise WrongCall(f"timeout must be a positive number of seconds, got {timeout}")
    with tempfile.TemporaryFile("a+b", buffering=0) as log:
        worker = Worker(target, timeout, log)
        try:
            ready = worker.start()
            for pattern in only:
                if not any(matches(case, pattern) for case in ready.cases):
                    raise WrongCall(
                        f"no case of {target} matches {pattern!r}; names look like "
                        f"{ready.cases[0]!r}, and a verbose report lists them all"
                    )
            cases = [c for c in ready.cases if any(matches(c, glob) for glob in only or "*")]
            results = []
            for done, case in enumerate(cases):
                progress(done, len(cases), case)
                results.append(worker.run(case))
        finally:
            worker.stop()
    return Report(target, ready.version, tuple(results), strict)
