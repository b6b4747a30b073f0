"""Replacing a file in one step: write a draft, sync it, rename it, and sync the folder.

A reader, or a restart after a power cut, finds either the old file or the whole new one. These
calls block, so protocol code makes them inside `Disk.run`.

Three things follow the same pattern with code of their own. A replica is two files that must be
renamed in order, a log copy's draft grows over many requests, and a download lands among a user's
files, whose names and modes it has to respect (`dfs/transfer/partial_files.py`).
"""

import posixpath
from collections.abc import Iterator
from contextlib import closing, contextmanager

from dfs.protocol.ports import Disk, DiskFile


@contextmanager
def replacing_file(
    disk: Disk, name: str, *, draft: str | None = None, durable: bool = True
) -> Iterator[DiskFile]:
    """Give an empty file, which takes the place of `name` if the block ends without an error.

    It is called `draft` until then, or `name.new`. A file that need not survive a power cut can
    go without the two syncs, with `durable=False`.
    """
    draft = draft or f"{name}.new"
    with closing(disk.create(draft)) as file:
        yield file
        if durable:
            file.sync()
    disk.rename(draft, name)
    if durable:
        disk.sync_folder(posixpath.dirname(name) or ".")
