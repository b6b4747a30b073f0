"""Chunkservers joining the cluster, falling silent, and being drained.

A chunkserver registers whenever it or the namenode has started. It says which position of which
cluster's log it last saw. Another cluster's server is turned away (`foreign_servers.py`), and a
position that this log never reached puts the namenode in safe mode (`safe_mode.py`). Once it has
registered, it sends its block report (`heartbeats.py`).
"""

from typing import Protocol

from dfs.protocol.auth import Principal
from dfs.protocol.errors import InvalidArgument, NotFound, WrongCluster
from dfs.protocol.messages.cluster import Drain, Register, Registration
from dfs.protocol.ports import Host
from dfs.protocol.tasks import in_slices
from namenode.chunkservers.foreign_servers import ForeignServers
from namenode.chunkservers.packed_replicas import ServerReplicas
from namenode.chunkservers.registry import Server, ServerRegistry
from namenode.chunkservers.safe_mode import SafeMode
from namenode.log.oplog import OpLog
from namenode.metadata.changes import MemberSet
from namenode.metadata.state import Metadata


class RepairListener(Protocol):
    """What re-replication has to be told about servers. `chunks/repair.py` implements it."""

    def notice_replicas(self, replicas: ServerReplicas) -> None: ...
    def notice_server(self, server: Server) -> None: ...
    def notice_restart(self, server: Server) -> None: ...


class Membership:
    """Admits chunkservers, and tells re-replication when one comes, goes or falls sick."""

    def __init__(
        self,
        host: Host,
        state: Metadata,
        log: OpLog,
        servers: ServerRegistry,
        safe_mode: SafeMode,
        foreign: ForeignServers,
        repair: RepairListener,
    ) -> None:
        self._host = host
        self._state = state
        self._log = log
        self._servers = servers
        self._safe_mode = safe_mode
        self._foreign = foreign
        self._repair = repair

    async def register(self, request: Register, caller: Principal) -> Registration:
        """Begin a new session with a chunkserver, and forget what it was known to hold."""
        state, name = self._state, request.peer.id
        self._foreign.require_belongs(request)
        self._require_unique_name(request)
        if request.seen:
            self._safe_mode.detect_rollback(name, request.seen)
        if request.newest_handle is not None and not state.has_minted(request.newest_handle):
            self._safe_mode.enter(name)
        if name not in state.members:
            self._log.record(MemberSet(name, draining=False), why="it has joined")
        session, now = self._host.new_id(), self._host.clock.now()
        held_before = self._servers.register(request.peer, session, request.folder, now)
        self._repair.notice_replicas(held_before)
        server = self._servers.by_id[name]
        server.has_log_copy = request.has_log_copy
        self._repair.notice_restart(server)
        return Registration(state.log_position, bool(state.safe_mode_reason), session)

    def _require_unique_name(self, request: Register) -> None:
        name = request.peer.id
        known = self._servers.by_id.get(name)
        if known and known.session and known.state == "live":
            hosts = {peer.address.rpartition(":")[0] for peer in (known.peer, request.peer)}
            if known.folder != request.folder or len(hosts) > 1:
                raise WrongCluster(
                    f"a live chunkserver is already called {name}; choose another id"
                )

    async def detect_failures(self) -> None:
        """Act on the servers that have been silent or sick for too long."""
        for server in self._servers.detect_failures(self._host.clock.now()):
            self.announce_change(server)

    def announce_change(self, server: Server) -> None:
        """Emit an event for a server's new state, and have its chunks looked at again."""
        if server.state == "live" and (trouble := server.usage.trouble):
            what = "server given up" if server.is_given_up else "server in trouble"
            self._host.events.emit(what, str(trouble), server=server.id)
        else:
            self._host.events.emit(f"server {server.state}", server=server.id)
        self._repair.notice_server(server)

    async def drain(self, request: Drain, caller: Principal) -> None:
        """Start or stop moving every replica off a server. HDFS calls this decommissioning."""
        server = self._servers.by_id.get(request.server)
        if server is None:
            raise NotFound(f"{request.server}: no such chunkserver; see `dfs cluster status`")
        self._safe_mode.require_block_reports()
        needed = 0
        async for handles in in_slices(server.replicas):
            chunks = filter(None, map(self._state.chunks.get, handles))
            needed = max([needed, *(chunk.replication for chunk in chunks)])
        others = sum(other is not server for other in self._servers.usable())
        if request.draining and server.state == "live" and others < needed:
            raise InvalidArgument(
                f"{server.id}: its chunks need {needed} other live servers and there are {others}; "
                "add one first"
            )
        self._log.record(MemberSet(server.id, request.draining), request.request_id)
        self._servers.set_draining(server, request.draining)
        self.announce_change(server)
