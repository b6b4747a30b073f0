"""The port through which put and get reach the user's own files, so the simulator can run them.

`real_local_disk.py` is its adapter for the machine's disks. Failures are the usual `OSError`s.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec, Protocol, TypeVar

from dfs.protocol.ports import File

P = ParamSpec("P")
T = TypeVar("T")

SCRATCH_PREFIX = ".dfs-"  # Of the name that a file or folder has until it is whole.


class SourceFile(File, Protocol):
    """A file that is open for reading."""

    def modified_ns(self) -> int:
        """When it was last changed."""


class ScratchFile(File, Protocol):
    """A new file. It may have no name until `keep`, so that even kill -9 leaves nothing behind."""

    def keep(self) -> None:
        """See that it has the name that it was created with, and so outlasts `close`."""


class LocalDisk(Protocol):
    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do blocking work away from the event loop. Even if cancelled, this outlasts the work."""

    def stat(self, path: Path | str, *, follow_links: bool = True) -> os.stat_result: ...
    def names(self, folder: str) -> list[str]: ...
    def read_bytes(self, path: Path) -> bytes: ...
    def open(self, path: Path) -> SourceFile: ...
    def create(self, path: Path, like: Path) -> ScratchFile:
        """Open a new file, with the permissions of the file `like` if there is one."""

    def make_folder(self, path: Path, *, exist_ok: bool) -> None: ...
    def rename(self, path: Path, new_path: Path) -> None:
        """A file at the new path is replaced."""

    def discard(self, path: Path) -> None:
        """Remove a scratch file or folder, as far as it is there and can be removed."""


def kind_of(local: LocalDisk, path: Path, *, follow_links: bool = True) -> int | None:
    """What is at a path, such as `stat.S_IFDIR`, or None if nothing is."""
    try:
        return stat.S_IFMT(local.stat(path, follow_links=follow_links).st_mode)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


@contextlib.contextmanager
def naming_local(path: Path | str) -> Iterator[None]:
    """See that an error of the local disk says which file it is about.

    A failed write or close names no file, and a scratch name means nothing to the user.
    """
    try:
        yield
    except OSError as error:
        name = error.filename
        is_named = isinstance(name, str | Path) and SCRATCH_PREFIX not in str(name)
        if error.errno is None or is_named:  # The cluster's errors have no number.
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
