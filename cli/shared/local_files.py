"""The local end of a command: globs, streams, and files that are written."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, IsAFolder, NotFound
from dfs.transfer.local_disk import naming_local

PIECE_BYTES = 1 << 20  # How much of a file a command reads or writes at a time.
STANDARD_OUTPUT = "standard output"  # Its name in an error.
_DESCRIPTOR = re.compile(r"-|/dev/std(in|out|err)|/(dev|proc/self)/fd/\d+")


def local_matches(sources: list[str]) -> list[str]:
    """Expand the globs that the shell has left alone, such as quoted ones."""
    return [
        match
        for source in map(paths.local, sources)
        for match in (not os.path.lexists(source) and sorted(glob.glob(source))) or [source]  # noqa: PTH207
    ]


def is_stream(name: str) -> bool:
    """Whether the name is of a pipe, device or descriptor, which is written to, never replaced."""
    path = Path(name)
    return bool(_DESCRIPTOR.fullmatch(name)) or path.is_fifo() or path.is_char_device()


def open_input(name: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")


@contextlib.contextmanager
def open_output(stream: str) -> Iterator[IO[bytes]]:
    """Open a stream for writing. An error, such as a full disk, will name that stream."""
    if stream in ("-", "/dev/stdout"):
        with naming_local(STANDARD_OUTPUT):
            yield sys.stdout.buffer
    else:  # A descriptor may stand for a file that holds earlier output.
        with naming_local(stream), Path(stream).open("ab") as output:
            yield output


@contextlib.contextmanager
def whole_or_not_at_all(name: str, force: bool) -> Iterator[IO[bytes]]:
    """Open a local file that appears under its name only once it is complete."""
    from dfs.transfer.partial_files import whole_file
    from dfs.transfer.real_local_disk import LOCAL_DISK

    if is_stream(name):
        with open_output(name) as output:
            yield output
        return
    path = Path(name)
    if path.is_dir():
        raise IsAFolder(f"{path}: is a folder; name the file to write")
    if not path.parent.is_dir():
        raise NotFound(f"{path.parent}: no such local folder")
    if path.exists() and not force:
        raise AlreadyExists.unless_forced(path)
    with whole_file(LOCAL_DISK, path, overwrite=force) as output:
        yield output
