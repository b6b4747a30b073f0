"""Carrying out the namenode's orders: take a lease, fence, copy, inspect, discard, keep its log."""

import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from chunkserver import replica as files
from chunkserver.heartbeats import Heartbeats
from chunkserver.primary import Primary
from chunkserver.scrubber import Scrubber
from chunkserver.store import Store
from dfs.protocol.channels import Channel, Channels
from dfs.protocol.errors import Damaged, DfsError, Refused
from dfs.protocol.fetch import Fetcher, FileSink
from dfs.protocol.messages.chunks import (
    FIRST_VERSION,
    MAX_CHUNK_BYTES,
    UNREADABLE_VERSION,
    ChunkLocation,
    CompareStale,
    CopyReplica,
    CreateReplica,
    DeleteReplica,
    DropLogCopies,
    Fence,
    GrantAppendLease,
    GrantWriteLeases,
    JournalEntry,
    OpenReplicaReport,
    ReadReplicaJournal,
    ReplicaState,
    ResumeLogCopy,
    SetAside,
    StopAppends,
    Verification,
    VerifyReplica,
    WriteLogCopy,
    replica_file,
)
from dfs.protocol.messages.cluster import LogPosition
from dfs.protocol.ports import Host


class Ticket(NamedTuple):
    id: str
    state: ReplicaState
    expires_at: float


class Orders:
    def __init__(
        self,
        host: Host,
        store: Store,
        channels: Channels,
        fetcher: Fetcher,
        primary: Primary,
        scrubber: Scrubber,
        heartbeats: Heartbeats,
    ) -> None:
        self._host = host
        self._store = store
        self._disk = store.disk
        self._channels = channels
        self._fetcher = fetcher
        self._primary = primary
        self._scrubber = scrubber
        self._require_current_session = heartbeats.require_current_session
        self._note_seen = heartbeats.note_seen
        self._tickets: dict[int, Ticket] = {}  # The oldest comes first.

    async def grant_write_leases(self, request: GrantWriteLeases, channel: Channel) -> None:
        self._require_current_session(request.session_token)
        self._primary.accept_write_leases(request)

    async def grant_append_lease(self, request: GrantAppendLease, channel: Channel) -> None:
        self._require_current_session(request.session_token)
        self._primary.accept_append_lease(request)

    async def create_replica(self, request: CreateReplica, channel: Channel) -> ReplicaState:
        self._require_current_session(request.session_token)
        handle, version = request.handle, FIRST_VERSION
        async with self._store.lock(handle):
            if handle not in self._store.replicas:
                async with self._store.staging(0) as empty:
                    await self._store.install(empty, handle, JournalEntry(version, 0, b"", []))
            replica = self._store.get(handle, version, exactly=True)
            self._host.events.emit("fenced", chunk=handle, version=version, length=replica.length)
            return replica.state()

    async def stop_appends(self, request: StopAppends, channel: Channel) -> OpenReplicaReport:
        self._require_current_session(request.session_token)
        self._store.health.require_responsive()  # A write that hangs may hold the lock.
        async with self._store.lock(request.handle):
            replica = self._store.get(request.handle, request.version)
            replica.stopped_version = max(replica.stopped_version, request.version)
            return OpenReplicaReport(
                replica.state(), restarted=replica.loaded_version >= request.version
            )

    async def fence(self, request: Fence, channel: Channel) -> ReplicaState:
        self._require_current_session(request.session_token)
        handle, version, committed = request.handle, request.version, request.committed
        async with self._store.lock(handle):
            replica = self._store.get(handle, committed.version)
            if replica.version > version or replica.length < committed.length:
                raise Refused(f"its replica is of version {replica.version} and cannot be fenced")
            if replica.version < version:
                await self._store.raise_version(replica, version)
            self._host.events.emit("fenced", chunk=handle, version=version, length=replica.length)
            return replica.state()

    async def copy(self, request: CopyReplica, channel: Channel) -> ReplicaState:
        """Any replica here stays until the copy is whole, and may supply blocks for it."""
        self._require_current_session(request.session_token)
        handle = request.chunk.handle
        history = await self._history(request.chunk)
        async with self._store.staging(history.length) as staged:
            sink = FileSink(staged.file)
            source = await self._fetcher.fetch(request.chunk, 0, history.length, sink)
            async with self._store.lock(handle):
                old = self._store.replicas.get(handle)
                if old and (old.version, old.length) > (request.version, history.length):
                    raise Refused("its own replica is newer than the copy")
                self._tickets.pop(handle, None)
                entry = replace(history, version=request.version)
                replica = await self._store.install(staged, handle, entry)
        self._host.events.emit("replica copied", chunk=handle, bytes=replica.length, source=source)
        return replica.state()

    async def compare_stale(self, request: CompareStale, channel: Channel) -> ReplicaState | None:
        handle, read = request.current.handle, self._store.health.read
        async with self._store.lock(handle):
            if not (replica := self._store.replicas.get(handle)):
                return None
            stored_bytes = await read(files.size_of, self._disk, replica_file(handle))
            state, records = replica.state(), None
            if replica.version == UNREADABLE_VERSION:
                state = replace(state, length=min(max(stored_bytes, 0), MAX_CHUNK_BYTES))
            else:
                with contextlib.suppress(Damaged):  # Then only its length is left to go by.
                    records = (await self._store.history(replica)).records
        if stored_bytes <= 0 or records == []:
            return None
        if records is None:
            return state if state.length > request.current.length else None
        current = dict((await self._history(request.current)).records)
        return None if all(request_id in current for request_id, _ in records) else state

    async def set_aside(self, request: SetAside, channel: Channel) -> ReplicaState:
        stale = request.stale
        async with self._store.lock(stale.handle), self._store.lock(request.new_handle):
            self._require_current_session(request.session_token)
            replica = self._store.get(stale.handle, stale.version, exactly=True)
            self._tickets.pop(stale.handle, None)
            return (await self._store.set_aside(replica, stale.length, request.new_handle)).state()

    async def _history(self, chunk: ChunkLocation) -> JournalEntry:
        for peer in chunk.replicas + chunk.fallbacks:
            try:
                history = await self._channels.call(
                    peer, ReadReplicaJournal(chunk.handle, chunk.version)
                )
            except DfsError:
                continue
            if history.length >= chunk.length:
                return history
        raise Refused("no server can supply the chunk's history")

    async def inspect(self, request: VerifyReplica, channel: Channel) -> Verification:
        async with self._store.lock(request.handle):
            replica = self._store.get(request.handle, UNREADABLE_VERSION)
            if not replica.damaged:
                await self._scrubber.verify(replica)
            digest = ""
            if request.digest_bytes and not replica.damaged:
                length = min(request.digest_bytes, replica.length)
                read = self._store.health.read
                digest = await read(files.digest, self._disk, replica.handle, length)
            return Verification(replica.state(), digest, self._issue_ticket(replica.state()))

    def _issue_ticket(self, state: ReplicaState) -> str:
        now = self._host.clock.now()
        self._tickets.pop(state.handle, None)
        while self._tickets and (oldest := next(iter(self._tickets.values()))).expires_at <= now:
            del self._tickets[oldest.state.handle]
        ticket = Ticket(self._host.new_id(), state, now + self._host.timers.retry_seconds)
        self._tickets[state.handle] = ticket
        return ticket.id

    async def discard(self, request: DeleteReplica, channel: Channel) -> None:
        async with self._store.lock(request.handle):
            self._require_current_session(request.session_token)
            replica = self._store.get(request.handle, UNREADABLE_VERSION)
            ticket = self._tickets.get(request.handle)
            if not ticket or (ticket.id, ticket.state) != (
                request.verification_id,
                replica.state(),
            ):
                raise Refused("the replica has changed or been counted on since the order")
            if ticket.expires_at <= self._host.clock.now():
                raise Refused("the order has expired")
            del self._tickets[request.handle]
            await self._store.remove(request.handle, "enough good copies stay")

    async def write_log_copy(self, request: WriteLogCopy, channel: Channel) -> None:
        self._require_current_session(request.session_token)
        await self._store.logs.write(request)
        if request.log_position:
            self._require_current_session(request.session_token)
            self._note_seen(
                LogPosition(
                    request.session_token.cluster_id,
                    request.session_token.epoch,
                    request.log_position,
                )
            )

    async def resume_log_copy(self, request: ResumeLogCopy, channel: Channel) -> None:
        self._require_current_session(request.session_token)
        await self._store.logs.resume(request)

    async def drop_log_copies(self, request: DropLogCopies, channel: Channel) -> None:
        self._require_current_session(request.session_token)
        await self._store.logs.drop(request)
