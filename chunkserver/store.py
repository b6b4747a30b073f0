"""All the replicas of one chunkserver, and the only code that changes them.

A change holds the replica's lock, reaches the disk first and memory second, and is noted for the
next heartbeat. Reads take no lock: what they read has been committed, and so stays as it is.
"""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from chunkserver import replica as files
from chunkserver.disk_health import DiskHealth
from chunkserver.log_shelf import LogShelf
from chunkserver.replica import Replica, Staged
from chunkserver.reserve import RESERVE_BYTES, Reserve
from dfs.protocol import checksums
from dfs.protocol.errors import Damaged, NoSpace, Refused
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import (
    FIRST_VERSION,
    MAX_CHUNK_BYTES,
    REPLICA_FOLDER,
    JournalEntry,
    Record,
    SmallChunk,
)
from dfs.protocol.messages.cluster import DiskTrouble
from dfs.protocol.ports import Disk, Host, Space
from dfs.protocol.sizes import format_size
from dfs.protocol.tasks import Locks

STAGING_FOLDER = "incoming"
MAX_HEADROOM_BYTES = 1 << 30  # Left free, so that journals and the operation log can still grow.
SMALL_AT_ONCE = 100
_STAGED_NAME = re.compile(r"([0-9a-f]{24})(-\d+)?(\.journal)?")  # Nothing else is ours.
_REPLICA_NAME = re.compile(r"([0-9a-f]{16})\.(chunk|journal)")


class Limits(NamedTuple):
    """How much of its machine a chunkserver may use."""

    capacity_bytes: int | None = None  # None: all of its disk.
    open_files: int = 1024
    reserve_bytes: int = RESERVE_BYTES


class Store:
    def __init__(self, host: Host, disk: Disk, limits: Limits) -> None:
        self._host = host
        self.disk = disk
        self._capacity_bytes = limits.capacity_bytes
        self._stored_bytes = 0
        self._staged: dict[str, int] = {}
        self._left_behind: set[int] = set()  # Replicas whose files could not be removed.
        # Small replicas that are being made hold two descriptors each, and get a quarter of all.
        self._small_at_once = max(1, min(SMALL_AT_ONCE, limits.open_files // 16))
        self._small_turns = asyncio.Semaphore(max(1, limits.open_files // 8 // self._small_at_once))
        self.chunk_size = MAX_CHUNK_BYTES  # The cluster's, once the namenode has said.
        self.replicas: dict[int, Replica] = {}
        self.unreported: dict[int, None] = {}  # A set that keeps its order.
        self.lock = Locks[int]()
        self.health = DiskHealth(host, disk)
        self.reserve = Reserve(disk, self.health, host.rng, limits.reserve_bytes)
        self.logs = LogShelf(disk, self.health, self.reserve)

    def load(self) -> None:
        """A disk that takes no writes is no reason not to start: its replicas can be read."""
        for folder in (REPLICA_FOLDER, STAGING_FOLDER):
            self.disk.make_folder(folder)
        try:
            self._clear_up()
        except OSError as error:
            self.health.note_failed_write(error)
        for handle in self._handles_on_disk():
            self._keep(files.load(self.disk, handle)[0])

    async def recover(self) -> None:
        """Once the disk works again: take stock of what failed writes have left on it."""
        await self.health.write(self._clear_up)
        for handle in await self.health.read(self._handles_on_disk):
            if handle not in self.replicas:
                async with self.lock(handle):
                    await self._adopt(handle)

    async def report_left_behind(self) -> None:
        """The namenode then decides afresh, and their removal is tried again."""
        for handle in sorted(self._left_behind):
            async with self.lock(handle):
                await self._adopt(handle)
                self._left_behind.discard(handle)

    async def _adopt(self, handle: int) -> None:
        if handle not in self.replicas and await self.health.read(files.exists, self.disk, handle):
            self._keep((await self.health.read(files.load, self.disk, handle))[0])

    def _clear_up(self) -> None:
        self.disk.sync_folder(REPLICA_FOLDER)  # A crash or a failure may have come before it.
        for match in filter(None, map(_STAGED_NAME.fullmatch, self.disk.names(STAGING_FOLDER))):
            if f"{STAGING_FOLDER}/{match[1]}" not in self._staged:
                self.disk.remove(f"{STAGING_FOLDER}/{match[0]}")

    def _handles_on_disk(self) -> list[int]:
        found = filter(None, map(_REPLICA_NAME.fullmatch, self.disk.names(REPLICA_FOLDER)))
        return list(dict.fromkeys(int(match[1], 16) for match in found))

    def get(self, handle: int, version: int, *, exactly: bool = False) -> Replica:
        """The replica, unless it is stale. A later version has all that an earlier committed."""
        replica = self.replicas.get(handle)
        if replica is None:
            raise Refused(f"no replica of chunk {handle_name(handle)}")
        if replica.version < version or (exactly and replica.version > version):
            raise Refused(f"its replica is of version {replica.version}, not {version}")
        return replica

    # Space

    def space(self) -> Space:
        capacity, free = self._space_or_debt()
        return Space(capacity, max(free, 0))

    def debt_bytes(self) -> int:
        """How much would have to be freed before this server has any room at all."""
        return max(-self._space_or_debt().free_bytes, 0)

    def _space_or_debt(self) -> Space:
        capacity, free = self.disk.space()
        free -= min(MAX_HEADROOM_BYTES, capacity // 50)
        if self._capacity_bytes is not None:
            capacity = min(capacity, self._capacity_bytes)
            free = min(free, capacity - self._stored_bytes - sum(self._staged.values()))
        # A quota, or a want of inodes, shows only when a write fails.
        was_refused = (trouble := self.health.trouble()) and trouble.kind == "full"
        return Space(capacity, min(free, 0) if was_refused else free)

    def trouble(self) -> DiskTrouble | None:
        """Why this server cannot take another whole chunk, if it cannot."""
        if trouble := self.health.trouble():
            return trouble
        capacity, free = self.space()
        if free < min(self.chunk_size, capacity // 4):
            return DiskTrouble("full", f"{format_size(free)} of {format_size(capacity)} is free")
        return None

    async def stage(self, length: int) -> Staged:
        """An empty file, and room for so many bytes in it. Follow with `unstage`."""
        name = self._claim_room(length)
        try:
            return Staged(name, await self.health.write(self.disk.create, name))
        except OSError:
            del self._staged[name]
            raise

    async def unstage(self, staged: Staged) -> None:
        """Close the file, and remove it unless it has been installed."""
        staged.file.close()
        if self._staged.pop(staged.name, None) is not None:
            await self.health.write(self.disk.remove, staged.name)

    @contextlib.asynccontextmanager
    async def staging(self, length: int) -> AsyncIterator[Staged]:
        staged = await self.stage(length)
        try:
            yield staged
        finally:
            await self.unstage(staged)

    def _claim_room(self, length: int) -> str:
        self._need(length)
        name = f"{STAGING_FOLDER}/{self._host.new_id()}"
        self._staged[name] = length
        return name

    def _need(self, length: int) -> None:
        if length > (free := self.space().free_bytes):
            raise NoSpace(f"no room for {format_size(length)}: {format_size(free)} is free")

    # Changes. The caller holds the replica's lock.

    async def install(self, staged: Staged, handle: int, entry: JournalEntry) -> Replica:
        replacing = handle in self.replicas
        try:
            replica = await self.health.write(
                files.install, self.disk, staged, handle, entry, replacing
            )
        except OSError as error:
            if replacing and files.is_damage(error):
                self.mark_damaged(self.replicas[handle], f"it may be half replaced: {error}")
            raise
        del self._staged[staged.name]
        self._forget(handle)
        self._keep(replica)
        return replica

    async def create(self, chunks: list[SmallChunk]) -> list[Replica]:
        prefix = self._claim_room(sum(len(chunk.data) for chunk in chunks))
        try:
            async with self._small_turns:
                replicas = await self.health.write(
                    files.create, self.disk, prefix, chunks, self._small_at_once
                )
        finally:
            del self._staged[prefix]
        for replica in replicas:
            self._keep(replica)
        return replicas

    async def extend(self, replica: Replica, records: list[Record]) -> None:
        data = b"".join(record.data for record in records)
        self._need(len(data))
        placed, length = [], replica.length
        for record in records:
            placed.append((record.request_id, length))
            length += len(record.data)
        tail = checksums.covering(replica.checksums, replica.length, replica.length)
        tail = checksums.extended(tail, replica.length, data)
        await self._append(replica, data, JournalEntry(replica.version, length, tail, placed))

    async def raise_version(self, replica: Replica, version: int) -> None:
        tail = checksums.covering(replica.checksums, replica.length, replica.length)
        await self._append(replica, b"", JournalEntry(version, replica.length, tail, []))
        replica.serial, replica.led = 0, False
        self.unreported[replica.handle] = None

    async def remove(self, handle: int, why: str) -> None:
        if handle in self.replicas:
            what = "replica deleted"
            try:
                await self.health.write(files.remove, self.disk, handle)
            except Damaged as error:
                self._left_behind.add(handle)
                what, why = "replica left behind", str(error)
            self._forget(handle)
            self._host.events.emit(what, why, chunk=handle)

    async def set_aside(self, replica: Replica, length: int, new_handle: int) -> Replica:
        sums = replica.checksums
        if length != replica.length:
            sums = await self.health.read(files.checksums_of, self.disk, replica.handle, length)
        entry = JournalEntry(FIRST_VERSION, length, sums, [])
        draft = self._claim_room(0)
        work = functools.partial(
            files.set_aside, self.disk, replica.handle, new_handle, entry, draft
        )
        try:
            kept = await self.reserve.write(work)
        finally:
            del self._staged[draft]
        self._forget(replica.handle)
        self._forget(new_handle)
        self._keep(kept)
        return kept

    async def reload(self, replica: Replica) -> None:
        """Try again to read a journal that could not be read at the start."""
        loaded, _ = await self.health.read(files.load, self.disk, replica.handle)
        if loaded.version > replica.version:
            self._forget(replica.handle)
            self._keep(loaded)

    async def history(self, replica: Replica) -> JournalEntry:
        """All of the journal as one entry. Request ids are kept only there, not in memory."""
        with self.noticing_damage(replica):
            stored, records = await self.health.read(files.load, self.disk, replica.handle)
            if stored.version < replica.version or stored.length < replica.length:
                raise Damaged("the replica's journal is damaged")
        records = [record for record in records if record[1] < replica.length]
        return JournalEntry(replica.version, replica.length, replica.checksums, records)

    async def _append(self, replica: Replica, data: bytes, entry: JournalEntry) -> None:
        """A new version has no data, and is written even on a full disk."""
        work = functools.partial(files.append, self.disk, replica, data, entry)
        with self.noticing_damage(replica):
            replica.journal_bytes = await (self.health if data else self.reserve).write(work)
        replica.advance(entry)
        self._stored_bytes += len(data)

    def _keep(self, replica: Replica) -> None:
        self.replicas[replica.handle] = replica
        self._stored_bytes += replica.length
        self.unreported[replica.handle] = None

    def _forget(self, handle: int) -> None:
        if replica := self.replicas.pop(handle, None):
            self._stored_bytes -= replica.length
            self.unreported[handle] = None

    # Damage

    @contextlib.contextmanager
    def noticing_damage(self, replica: Replica) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if files.is_damage(error):
                self.mark_damaged(replica, str(error))
            raise

    def mark_damaged(self, replica: Replica, why: str) -> None:
        """A damaged replica is reported but kept: its other blocks may be the last good ones."""
        if not replica.damaged and self.replicas.get(replica.handle) is replica:
            replica.damaged = True
            self.unreported[replica.handle] = None
            self._host.events.emit("replica damaged", why, chunk=replica.handle)
