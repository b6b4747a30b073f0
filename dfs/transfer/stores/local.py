"""The user's own disk, as one end of a copy."""

import contextlib
import glob
import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from dfs.client.tree_walk import TreeWalk
from dfs.client.writes import INLINE_BYTES
from dfs.protocol import paths
from dfs.protocol.errors import InvalidArgument
from dfs.transfer.local_disk import LocalDisk, kind_of, naming_local, stat_or_none
from dfs.transfer.stores.store import PIECE_BYTES, ExternalStore, StoreEntry

T = TypeVar("T")


class LocalStore(ExternalStore):
    """Local files, reached through the `LocalDisk` port so that the simulator can stand in."""

    def __init__(self, disk: LocalDisk) -> None:
        self.disk = disk

    async def run(self, work: Callable[[], T]) -> T:
        return await self.disk.run(work)

    def stat(self, path: str) -> StoreEntry:
        """Like `find`, but a missing file raises the system's own error."""
        return _entry(*next(scan(self.disk, path)))

    def find(self, path: str, *, follow_links: bool = True) -> StoreEntry | None:
        if not (info := stat_or_none(self.disk, path, follow_links=follow_links)):
            return None
        if stat.S_ISLNK(info.st_mode):
            is_link_to_folder = kind_of(self.disk, path) == stat.S_IFDIR
            return _entry(path, info)._replace(is_link_to_folder=is_link_to_folder)
        if not (stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode)):
            raise InvalidArgument(f"{path}: is neither a file nor a folder")
        return _entry(path, info)

    async def stat_all(
        self, names: Sequence[str], *, follow_links: bool = True
    ) -> list[StoreEntry | None]:
        return await self.run(lambda: [self.find(n, follow_links=follow_links) for n in names])

    def glob(self, pattern: str) -> list[StoreEntry]:
        return list(filter(None, map(self.find, sorted(glob.glob(pattern)))))  # noqa: PTH207

    def below(self, top: str) -> Iterable[StoreEntry]:
        return (_entry(path, info) for path, info in scan(self.disk, top) if path != top)

    def read(self, entry: StoreEntry) -> Generator[bytes, None, None]:
        if entry.size <= INLINE_BYTES:
            yield self._read_whole(entry)
            return
        with naming_local(entry.path), contextlib.closing(self.disk.open(Path(entry.path))) as file:
            offset = 0
            while piece := file.read(offset, PIECE_BYTES):
                offset += len(piece)
                yield piece

    async def read_small_files(self, entries: Sequence[StoreEntry]) -> list[bytes | None]:
        return await self.run(lambda: [self._read_whole(entry) for entry in entries])

    def _read_whole(self, entry: StoreEntry) -> bytes:
        """Read a small file to its end, whatever its size. Those in /proc claim to be empty."""
        with naming_local(entry.path):
            return self.disk.read_bytes(Path(entry.path))


def scan(disk: LocalDisk, top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `top` and all that is below it. Links are followed, since Cairn cannot store them."""
    # Each path goes with the identities of the folders above it, which reveal a loop of links.
    walk = TreeWalk([(top, frozenset[tuple[int, int]]())])
    for path, above in walk:
        info = disk.stat(path)
        if not (stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode)):
            raise InvalidArgument(f"{path}: is neither a file nor a folder; leave it out")
        yield path, info
        if stat.S_ISDIR(info.st_mode):
            if (folder := (info.st_dev, info.st_ino)) in above:
                raise InvalidArgument(
                    f"{path}: is a link to a folder that contains it; leave it out"
                )
            above |= {folder}
            walk.visit_next((paths.join(path, name), above) for name in disk.names(path))


def _entry(path: str, info: os.stat_result) -> StoreEntry:
    return StoreEntry(path, stat.S_ISDIR(info.st_mode), info.st_size)
