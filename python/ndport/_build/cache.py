"""The disk cache of compiled kernel libraries.

An entry is a folder named for the hash of its recipe. It holds the source, libraries named for
the hash of their bytes, and a manifest that names the current library and the files it was built
from. Each arrives by a rename, the manifest last, so a reader needs no lock and a killed build
leaves nothing that looks finished.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import grp
import hashlib
import json
import os
import pwd
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

UNREADABLE = "unreadable"

temporary_roots: dict[int, Path] = {}


def digest(path: str | Path) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]
    except OSError:
        return UNREADABLE


class Entry:
    """The cache's folder for one recipe."""

    def __init__(self, recipe: list[str]) -> None:
        self.folder = cache_root() / hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]
        make_private(self.folder)

    def library(self) -> Path | None:
        """Return the library if it is whole and every file it was built from is unchanged."""
        try:
            manifest = json.loads((self.folder / "manifest.json").read_bytes())
            library = self.folder / f"{manifest['library']}.so"
            expected = {**manifest["inputs"], library: manifest["library"]}
        except (OSError, ValueError, KeyError, TypeError):
            return None
        unchanged = all(digest(path) == known != UNREADABLE for path, known in expected.items())
        return library if unchanged else None

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Path]:
        """Wait for other builds of this entry, then lend an empty folder to build in."""
        with open(self.folder / "lock", "a") as lock, contextlib.ExitStack() as cleanup:
            # Where a file system has no locks, builds are repeated but still safe.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                # Closing would not unlock it if another thread has forked meanwhile.
                cleanup.callback(fcntl.flock, lock, fcntl.LOCK_UN)
                for abandoned in self.folder.glob("build-*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
            workspace = Path(tempfile.mkdtemp(prefix="build-", dir=self.folder))
            cleanup.callback(shutil.rmtree, workspace, ignore_errors=True)
            (workspace / "started").touch()
            yield workspace

    def keep(self, workspace: Path, name: str, text: str) -> Path:
        """Write a file into the entry, whole or not at all."""
        draft = workspace / name
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")
        return draft.replace(self.folder / name)

    def publish(self, workspace: Path, built: Path, inputs: list[str]) -> Path:
        """Make `built` the entry's library, valid for as long as `inputs` stay as they are."""
        hashes = {path: digest(path) for path in inputs}
        started = (workspace / "started").stat().st_ctime_ns
        for path in inputs:
            # There is no telling which version of a file edited during the build was compiled.
            with contextlib.suppress(OSError):
                if os.stat(path).st_ctime_ns > started:
                    hashes[path] = UNREADABLE
        # New code needs a new path: dlopen hands back whatever it first loaded from one.
        name = digest(built)
        library = built.replace(self.folder / f"{name}.so")
        self.keep(workspace, "manifest.json", json.dumps({"library": name, "inputs": hashes}))
        return library


def cache_root() -> Path:
    """Return the cache's folder. One that was asked for must be usable; the default need not be."""
    if chosen := os.environ.get("NDPORT_CACHE_DIR"):
        try:
            return make_private(Path(chosen).expanduser())
        except OSError as error:
            raise type(error)(
                f"NDPORT_CACHE_DIR is {chosen!r}, which cannot hold compiled kernels: {error}; "
                "set it to a folder that only you can write to"
            ) from None
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        root = make_private((base if base.is_absolute() else Path.home() / ".cache") / "ndport")
        if not os.access(root, os.W_OK):
            raise PermissionError(f"{root} is read-only")
    except (OSError, RuntimeError) as error:
        warnings.warn(
            f"compiled kernels will not outlast this process: {error}; "
            "set NDPORT_CACHE_DIR to a folder that only you can write to",
            RuntimeWarning,
            stacklevel=5,
        )
        return temporary_root()
    return root


def temporary_root() -> Path:
    """Return a private folder that lasts as long as this process. A forked child gets its own."""
    process = os.getpid()
    if process not in temporary_roots:
        root = temporary_roots[process] = Path(tempfile.mkdtemp(prefix="ndport-"))

        @atexit.register
        def remove() -> None:
            if os.getpid() == process:
                shutil.rmtree(root, ignore_errors=True)

    return temporary_roots[process]


def make_private(folder: Path) -> Path:
    """Create `folder` if need be, and return its real path once sure no other user can change it.

    Whoever can write there, or can rename a folder above it, chooses the code that gets loaded.
    """
    folder = Path(os.path.realpath(folder))
    for path in (*reversed(folder.parents), folder):
        if not path.is_dir():
            path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
        if status.st_uid not in (0, os.geteuid()):
            raise PermissionError(f"{path} belongs to another user")
        shared = status.st_mode & stat.S_IWOTH or (
            status.st_mode & stat.S_IWGRP and not is_own_group(status.st_gid)
        )
        # In a sticky folder such as /tmp, others can add files but cannot replace ours.
        if shared and (path == folder or not status.st_mode & stat.S_ISVTX):
            raise PermissionError(f"other users can write to {path}")
    return folder


def is_own_group(group_id: int) -> bool:
    """Whether this is the user's group of one, which many systems let write to every new folder."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(group_id)
    except KeyError:
        return False
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
