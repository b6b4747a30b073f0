"""A reserve of disk space, held in a file, for when another program fills the disk.

A full server must still be able to fence a chunk, and to copy the log. Otherwise a file that was
being appended to could not be closed, and no file could be deleted to make room.
"""

import asyncio
import contextlib
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import TypeVar

from chunkserver.disk_health import DiskHealth
from dfs.protocol.errors import is_disk_full
from dfs.protocol.ports import Disk

T = TypeVar("T")

RESERVE_FILE = "reserve"
RESERVE_BYTES = 4 << 20
SHARES = 32  # The reserve is freed a share at a time, since the other program may take it too.


class ReserveFile:
    """A file of filler that shrinks to make room for essential writes, and grows back later."""

    def __init__(self, disk: Disk, health: DiskHealth, rng: Random, size_bytes: int) -> None:
        self._disk = disk
        self._health = health
        self._rng = rng
        self._size_bytes = size_bytes
        self._is_whole = False

    async def write(self, work: Callable[[], T], *, leave_half: bool = False) -> T:
        """Do a write, and while the disk is full, free more of the reserve and try it again.

        A write large enough to use up the reserve has to `leave_half` of it for the small ones.
        """
        least_bytes = self._size_bytes // 2 * leave_half

        def making_room() -> T:
            while True:
                try:
                    return work()
                except OSError as error:
                    if not (is_disk_full(error) and self._free_a_share(least_bytes)):
                        raise

        return await self._health.write(making_room)

    async def refill_forever(self, pause_seconds: float) -> None:
        """Grow the file back to its full size whenever the disk has plenty of room."""
        while True:
            if not self._is_whole and self._disk.space().free_bytes > 2 * self._size_bytes:
                with contextlib.suppress(OSError):  # `DiskHealth` has taken note of it.
                    await self._health.write(self._fill)
            await asyncio.sleep(pause_seconds)

    def _free_a_share(self, least_bytes: int) -> bool:
        """Shrink the file, but not below `least_bytes`. Returns whether anything was freed."""
        if RESERVE_FILE not in self._disk.names("."):
            return False
        with closing(self._disk.open(RESERVE_FILE, writable=True)) as file:
            if (size := file.size()) <= least_bytes:
                return False
            self._is_whole = False
            file.truncate(max(size - self._size_bytes // SHARES, least_bytes))
            file.sync()  # Some file systems hand the blocks out again only after this.
        return True

    def _fill(self) -> None:
        """Fill the file with random bytes, since zeros take no room where a disk compresses."""
        if RESERVE_FILE not in self._disk.names("."):
            self._disk.create(RESERVE_FILE).close()
        with closing(self._disk.open(RESERVE_FILE, writable=True)) as file:
            file.write(file.size(), self._rng.randbytes(max(self._size_bytes - file.size(), 0)))
            file.sync()
        self._is_whole = True
