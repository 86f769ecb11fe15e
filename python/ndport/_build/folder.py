"""Finds a folder for the cache that no other user can change."""

from __future__ import annotations

import atexit
import grp
import os
import pwd
import shutil
import stat
import tempfile
import warnings
from pathlib import Path

temporary_roots: dict[int, Path] = {}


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
            stacklevel=6,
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
