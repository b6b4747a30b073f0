"""What the namenode's protocols all work on, and the steps that several of them share."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from dfs.protocol.channels import Channels
from dfs.protocol.errors import DfsError, NoSpace, Unavailable
from dfs.protocol.fetch import ExcludedServers
from dfs.protocol.messages.chunks import (
    ChunkLocation,
    CopyReplica,
    GrantAppendLease,
    GrantWriteLeases,
    Lease,
    ListReplicas,
    SessionToken,
)
from dfs.protocol.ports import Host
from dfs.protocol.push import WriteFailed, blaming
from dfs.protocol.requests import Request
from dfs.protocol.sizes import format_size
from dfs.protocol.tasks import Locks, gather_or_cancel
from namenode.chunkservers import placement
from namenode.chunkservers.leases import Leases
from namenode.chunkservers.log_quorum import LogQuorum
from namenode.chunkservers.registry import MAX_NAMED, Server, Servers
from namenode.log.archive import Reached
from namenode.log.oplog import OpLog
from namenode.metadata.changes import HandlesMinted
from namenode.metadata.nodes import Chunk
from namenode.metadata.state import Metadata

T = TypeVar("T")


class Core:
    def __init__(self, host: Host, state: Metadata, log: OpLog) -> None:
        self.host = host
        self.state = state
        self.log = log
        self.servers = Servers(host.timers, state.members, host.clock.now())
        self.quorum = LogQuorum(host, state, self.servers)
        log.await_copies = self.quorum.reach
        self.leases = Leases(host.timers.lease_seconds, host.clock.now())
        self.channels = Channels(host)
        self.chunk_lock = Locks[int]()  # Held while a chunk's replicas are being changed.
        self.file_lock = Locks[str]()  # Held while a file is given a new or reopened chunk.
        self.excluded = ExcludedServers(host)
        self.copying: dict[int, str] = {}  # Where each chunk is being copied to.
        self._started = False

    # Orders to chunkservers

    def session_token(self, server: Server) -> SessionToken:
        """The token without which a chunkserver changes nothing at the namenode's request."""
        return SessionToken(self.state.cluster_id, self.state.epoch.id, server.session)

    async def ask(self, server: Server, request: Request[T], *, shun: bool = False) -> T:
        """Give an order, once all that it rests on is durable."""
        await self.log.durable()
        return await self.call(server, request, shun=shun)

    async def call(self, server: Server, request: Request[T], *, shun: bool = False) -> T:
        """Send at once what rests on no change in the log, such as a question.

        Whatever goes wrong with one server is a passing fault for the cluster. With `shun`, a
        server that fails is given no new chunks for a while.
        """
        try:
            with blaming(server.id):
                return await self.channels.call(server.peer, request)
        except WriteFailed as error:
            if shun:
                self.excluded.blame(error.fault)
            raise Unavailable(str(error)) from error

    async def grant_write_leases(self, leases: list[Lease]) -> None:
        """Hand the leases for writing new chunks to the primary that they all name."""
        primary = self.servers.by_id[leases[0].primary.id]
        await self._grant(primary, GrantWriteLeases(self.session_token(primary), leases), leases)

    async def grant_append_lease(self, lease: Lease, length: int, chunk_size: int) -> None:
        """Hand the lease on an open chunk, which now has `length` bytes, to its primary."""
        primary = self.servers.by_id[lease.primary.id]
        request = GrantAppendLease(self.session_token(primary), lease, length, chunk_size)
        await self._grant(primary, request, [lease])

    async def _grant(self, primary: Server, request: Request[None], leases: list[Lease]) -> None:
        await self.ask(primary, request, shun=True)
        for lease in leases:
            self.leases.grant(lease, self.host.clock.now())
            self.host.events.emit(
                "lease granted", chunk=lease.handle, version=lease.version, primary=primary.id
            )

    async def copy(self, chunk: ChunkLocation, target: Server, version: int) -> None:
        """The bytes go from server to server."""
        target.assigned += 1
        self.copying[chunk.handle] = target.id
        try:
            replica = await self.ask(
                target, CopyReplica(self.session_token(target), chunk, version)
            )
        finally:
            self.copying.pop(chunk.handle, None)
        self.servers.assume(target, chunk.handle, replica)

    @contextlib.asynccontextmanager
    async def new_handle(self) -> AsyncIterator[int]:
        """Its lock keeps the garbage collector off until a file has taken it up, or not."""
        handle = self.state.next_handle
        async with self.chunk_lock(handle):
            await self.log.commit(HandlesMinted(1, None))
            yield handle

    def durable_point(self) -> Reached:
        mark = replace(self.state.mark, position=self.log.durable_position)
        return Reached(mark, self.host.clock.wall())

    async def look_for(self, chunks: Iterable[Chunk]) -> None:
        """Reports can take a while after a start. A reader need not wait for more than its own."""

        async def ask(server: Server) -> None:
            with contextlib.suppress(Unavailable):
                for replica in await self.call(server, ListReplicas(handles)):
                    if replica.handle not in server.replicas:
                        self.servers.assume(server, replica.handle, replica)

        if not self._started and self.servers.awaited():
            handles = [chunk.handle for chunk in chunks]
            reporting = [s for s in self.servers.by_id.values() if s.sequence and not s.reported]
            await gather_or_cancel(*map(ask, reporting))

    def location(self, chunk: Chunk) -> ChunkLocation:
        location = self.servers.locate(chunk)
        if len(location.replicas) < chunk.replication:
            self.check_started()
        lease = chunk.open and self.leases.current(chunk.handle, self.host.clock.now())
        return replace(location, primary=lease.primary.id) if lease else location

    # Placement

    def check_started(self) -> None:
        """After a start, the namenode does not know where anything lies until it is told."""
        if not self._started and (awaited := self.servers.awaited()):
            raise Unavailable(f"the namenode is waiting for reports from {', '.join(awaited)}")
        self._started = True

    def check_log_is_trusted(self) -> None:
        """A rolled-back log cannot tell stale replicas from current, so it changes none."""
        if self.state.deletion_held:
            raise Unavailable(self.state.deletion_held)

    def refuse_while_held(self) -> None:
        """For what users ask of chunks, since no wait will end a hold."""
        if self.state.deletion_held:
            raise DfsError(self.state.deletion_held)

    def may_delete(self) -> bool:
        """Any server that has not reported yet could be the one that reveals a rollback."""
        return not self.state.deletion_held and not self.servers.awaited(until_dead=True)

    def check_reports_are_in(self) -> None:
        if awaited := self.servers.awaited(until_dead=True):
            raise Unavailable(f"nothing is deleted until {', '.join(awaited)} reports or is dead")

    def with_room(self, size: int, avoid: Sequence[str] = ()) -> list[Server]:
        avoided = {*avoid, *self.excluded.servers()}
        roomy = [s for s in self.servers.usable() if s.usage.free_bytes >= size]
        return [s for s in roomy if s.id not in avoided] if avoided else roomy

    def _roomy(self, size: int) -> list[Server]:
        """Those that have room, or have yet to say."""
        return [s for s in self.servers.usable() if s.usage.free_bytes >= size or not s.reported]

    def expected_to_take(self, size: int) -> list[Server]:
        """The servers whose racks a write has to span.

        One full server is a sick node, and work goes round it even if it is alone in its rack.
        When more are full the cluster is short of space, which is no reason to be less safe.
        """
        usable, roomy = self.servers.usable(), self._roomy(size)
        return roomy if len(usable) - len(roomy) == 1 else usable

    def place(
        self, size: int, replication: int, avoid: Sequence[str], preferred: Sequence[str] = ()
    ) -> list[Server]:
        """Servers for a new chunk, primary first, or the reason why it could not be kept safe."""
        if not self._started and not all(
            self.servers.by_id[s].sequence for s in self.servers.awaited()
        ):
            self.check_started()  # One heartbeat from each is enough here.
        usable, needed = self.servers.usable(), placement.quorum(replication)
        if len(usable) < needed:
            causes = "; ".join(self.servers.obstacles().values()) or "no other has joined"
            raise Unavailable(
                f"too few live chunkservers can write: it takes {needed} and there "
                f"{'is' if len(usable) == 1 else 'are'} {len(usable)} ({causes}); "
                "see `dfs cluster status`"
            )
        roomy, usable = self._roomy(size), self.expected_to_take(size)
        if not placement.is_safe(roomy, replication, usable):
            full = [server for server in self.servers.usable() if server not in roomy]
            count = "two servers" if needed > 1 else "any server"
            where = " on two racks" if len(roomy) >= needed else ""
            raise self.no_space(
                f"{format_size(size)} more does not fit on {count}{where} "
                f"(full: {', '.join(server.id for server in full[:MAX_NAMED])})",
                lacking_bytes=size - max(s.usage.free_bytes - s.usage.debt_bytes for s in full),
            )
        candidates = self.with_room(size, avoid)
        if not placement.is_safe(candidates, replication, usable):
            failing = ", ".join(s.id for s in roomy if s not in candidates)
            raise Unavailable(f"a safe write needs {failing}, which failed a moment ago")
        chosen = placement.choose(candidates, replication, self.host.rng, preferred=preferred)
        for server in chosen:
            server.assigned += 1
        return placement.chain(chosen)

    def no_space(self, cause: str, lacking_bytes: int) -> NoSpace:
        """`gc --now` cannot be undone, so it is advised only where it would free enough.

        `lacking_bytes` counts each byte once, however many replicas it is to have.
        """
        hidden = self.hidden_bytes()
        if hidden >= max(lacking_bytes, 1):
            advice = f"{format_size(hidden)} of deleted files is hidden; `dfs gc --now` frees it"
        else:
            too_little = f" (the {format_size(hidden)} of deleted files is too little)"
            advice = f"add a server, or make room on the disks{too_little * bool(hidden)}"
        return NoSpace(f"not enough space: {cause}; {advice}")

    def hidden_bytes(self) -> int:
        return self.state.tree.hidden.size
