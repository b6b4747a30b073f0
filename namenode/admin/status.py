"""What operators and newly connected clients ask about the cluster as a whole."""

import msgspec

from dfs.protocol.auth import Principal
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.messages.cluster import (
    ClusterInfo,
    ClusterStatus,
    Configure,
    EventPage,
    GetClusterInfo,
    GetClusterStatus,
    LogLine,
    ReadEvents,
    ReadLog,
    ServerStatus,
    TakeCheckpoint,
)
from dfs.protocol.messages.files import MAX_BATCH, check_chunk_size, check_replication
from namenode.chunks.repair import Repair
from namenode.chunks.replication import Census
from namenode.chunkservers.membership import Membership
from namenode.chunkservers.registry import Server
from namenode.core import Core
from namenode.full_disk import FullDisk
from namenode.log.checkpoints import Checkpoints
from namenode.log.replay import decode_entry
from namenode.log.store import LogReader, Row
from namenode.metadata.changes import Configured
from namenode.recovery.log_copies import LogCopies

COUNTED_REPLICAS = 20_000


def log_line(row: Row) -> LogLine:
    entry = decode_entry(row, row.position)
    return LogLine(row.position, row.part, entry.time, msgspec.to_builtins(entry.change))


class Admin:
    def __init__(
        self,
        core: Core,
        store: LogReader,
        checkpoints: Checkpoints,
        membership: Membership,
        repair: Repair,
        copies: LogCopies,
        full_disk: FullDisk,
    ) -> None:
        self._core = core
        self._state = core.state
        self._store = store
        self._checkpoints = checkpoints
        self._membership = membership
        self._repair = repair
        self._copies = copies
        self._full_disk = full_disk

    async def greet(self, request: GetClusterInfo, caller: Principal) -> ClusterInfo:
        services, warnings = self._membership.services, self._membership.warnings()
        return ClusterInfo(self._state.settings, self._core.host.timers, services, warnings)

    async def describe(self, request: GetClusterStatus, caller: Principal) -> ClusterStatus:
        return self.status()

    def status(self) -> ClusterStatus:
        servers = self._core.servers.by_id.values()
        return ClusterStatus(
            self._core.host.name,
            self._state.mark,
            self._state.epoch.number,
            self._state.settings,
            servers=[self._status(server) for server in servers],
            services=self._membership.services,
            awaited=self._core.servers.awaited(),
            strangers=[request.peer.id for request in self._membership.strangers()],
            chunks=len(self._state.chunks),
            repairs=self._repair.backlog(),
            hidden_bytes=self._core.hidden_bytes(),
            orphans=sum(len(server.orphans) for server in servers if server.takes_writes),
            log_copies=self._copies.positions(),
            warnings=self._membership.warnings(),
            troubles=self._troubles(),
        )

    def _troubles(self) -> dict[str, str]:
        core = self._core
        live = (server for server in core.servers.by_id.values() if server.state == "live")
        troubles = {s.id: str(s.usage.trouble) for s in live if s.usage.trouble}
        shortage = "" if self._state.is_new else core.quorum.shortage()
        if own := self._full_disk.trouble() or shortage:
            troubles[core.host.name] = own
        return troubles

    def _status(self, server: Server) -> ServerStatus:
        return ServerStatus(
            server.peer,
            server.state,
            server.reported,
            server.draining,
            server.folder,
            server.usage,
            len(server.replicas),
            server.stored_bytes,
            in_use=self._in_use(server) if server.draining else 0,
            usable=server.usable,
        )

    def _in_use(self, server: Server) -> int:
        """Each replica is looked at only when few are left that could be."""
        state, at_most = self._state, len(server.replicas) - len(server.orphans)
        if at_most > COUNTED_REPLICAS:
            return at_most if server.takes_writes else min(at_most, self._repair.backlog())
        if not server.takes_writes:  # It cannot delete, so what counts is what it is needed for.
            chunks = filter(None, map(state.chunks.get, server.replicas))
            servers = self._core.servers
            return sum(len(Census.of(c, servers).good) < c.replication for c in chunks)
        return sum(
            handle in state.chunks or handle in state.allocated for handle in server.replicas
        )

    async def configure(self, request: Configure, caller: Principal) -> None:
        check_chunk_size(request.settings.chunk_size)
        check_replication(request.settings.replication)
        if not request.settings.retention_seconds >= 0:
            raise InvalidArgument("the retention cannot be negative")
        self._membership.is_vouched_for = True
        await self._core.log.commit(Configured(request.settings), request.request_id)

    async def read_events(self, request: ReadEvents, caller: Principal) -> EventPage:
        events, epoch = self._core.host.events, self._state.epoch.id
        after = request.position if request.epoch == epoch else 0
        return EventPage(epoch, events.position, events.since(after))

    async def read_log(self, request: ReadLog, caller: Principal) -> list[LogLine]:
        count = min(max(request.count, 0), MAX_BATCH)
        end, lines = self._core.log.durable_position, list[LogLine]()
        after = end - count
        while rows := await self._store.read(after, max(end - after, 0)):
            lines += map(log_line, rows)
            after = rows[-1].position
        return lines

    async def checkpoint(self, request: TakeCheckpoint, caller: Principal) -> int:
        return await self._checkpoints.take()
