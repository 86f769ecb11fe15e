"""Adapters that are NumPy, except that they kill, stall or otherwise upset their process."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np


def note(event, pid=None):
    with Path(os.environ["HOSTILE_NOTES"]).open("a") as notes:
        print(event, pid or os.getpid(), file=notes)


class Quiet:
    """Misbehaves when it is asked for an int16 array."""

    from_dlpack = staticmethod(np.from_dlpack)
    to_numpy = staticmethod(np.asarray)

    def __init__(self):
        note("loaded")

    def from_numpy(self, values):
        note("serving")
        if values.dtype == np.int16:
            self.misbehave()
        return values

    def misbehave(self):
        pass


class Aborts(Quiet):
    def misbehave(self):
        print("about to give up\n    @ 0x1 a frame", file=sys.stderr, flush=True)
        os.abort()


class Exits(Quiet):
    def misbehave(self):
        os._exit(0)


class Chatters(Quiet):
    def misbehave(self):
        print("{ not JSON " * 100_000, flush=True)


class Hangs(Quiet):
    def misbehave(self):
        note("hanging")
        time.sleep(600)


class HangsWithChild(Hangs):
    def misbehave(self):
        note("child", subprocess.Popen(["sleep", "600"]).pid)
        super().misbehave()


class Threaded:
    def __init__(self):
        super().__init__()
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()


class ThreadedAborts(Threaded, Aborts):
    pass


class ThreadedHangs(Threaded, Hangs):
    pass


class AbortsOnLoad(Aborts):
    def __init__(self):
        self.misbehave()


class MakesNothing(Quiet):
    def from_numpy(self, values):
        raise RuntimeError("out of order")


class CannotRead(Quiet):
    def to_numpy(self, array):
        if array.dtype == np.int16:
            raise KeyError("a slip in the adapter")
        return array


class ProducerOnly:
    from_numpy = staticmethod(np.array)
