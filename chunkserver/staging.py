"""The staging folder, where the bytes of a new replica wait until they are committed.

A staged file becomes a replica by being renamed, so a crash never leaves half a replica. Whatever
a crash leaves in this folder is removed at the next start.
"""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from chunkserver.disk_health import DiskHealth
from chunkserver.space import DiskSpace
from dfs.protocol.ports import Disk, DiskFile, Host

STAGING_FOLDER = "incoming"
_STAGED_NAME = re.compile(r"([0-9a-f]{24})(-\d+)?(\.journal)?")  # Other files are left alone.


class StagedFile(NamedTuple):
    """A file that is not yet part of a replica.

    It stays open until it is synced, because the kernel may forget that a write has failed once
    nobody has the file open.
    """

    name: str
    file: DiskFile


class StagingArea:
    """Hands out staged files, each with a claim on the room that it will need."""

    def __init__(self, host: Host, disk: Disk, health: DiskHealth, space: DiskSpace) -> None:
        self._host = host
        self._disk = disk
        self._health = health
        self._space = space
        self._claims = space.claimed_bytes

    async def create(self, length: int) -> StagedFile:
        """An empty file with room for `length` bytes. The caller must `discard` it in the end."""
        name = self._claim(length)
        try:
            return StagedFile(name, await self._health.write(self._disk.create, name))
        except OSError:
            del self._claims[name]
            raise

    def note_installed(self, staged: StagedFile) -> None:
        """The file has been renamed to a replica, so `discard` will only close it."""
        del self._claims[staged.name]

    async def discard(self, staged: StagedFile) -> None:
        """Close the file, and remove it unless it has become a replica."""
        staged.file.close()
        if self._claims.pop(staged.name, None) is not None:
            await self._health.write(self._disk.remove, staged.name)

    @contextlib.asynccontextmanager
    async def new_file(self, length: int) -> AsyncIterator[StagedFile]:
        """`create` a file for the time of a block, and `discard` it afterwards."""
        staged = await self.create(length)
        try:
            yield staged
        finally:
            await self.discard(staged)

    @contextlib.contextmanager
    def new_name(self, length: int) -> Iterator[str]:
        """Claim a name and room, for a caller that makes and removes the files itself."""
        name = self._claim(length)
        try:
            yield name
        finally:
            del self._claims[name]

    def remove_leftovers(self) -> None:
        """Remove the staged files that nothing under way has a claim on. This blocks."""
        for match in filter(None, map(_STAGED_NAME.fullmatch, self._disk.names(STAGING_FOLDER))):
            if f"{STAGING_FOLDER}/{match[1]}" not in self._claims:
                self._disk.remove(f"{STAGING_FOLDER}/{match[0]}")

    def _claim(self, length: int) -> str:
        self._space.require_room(length)
        name = f"{STAGING_FOLDER}/{self._host.new_id()}"
        self._claims[name] = length
        return name


@contextlib.contextmanager
def staged_with(disk: Disk, name: str, data: bytes) -> Iterator[StagedFile]:
    """A staged file that holds these bytes, and is removed if the block fails. This blocks."""
    try:
        with contextlib.closing(disk.create(name)) as file:
            file.write(0, data)
            yield StagedFile(name, file)
    except OSError:
        disk.remove(name)
        raise
