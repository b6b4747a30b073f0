"""Chunkservers joining, reporting and falling silent.

A chunkserver says which point of which cluster's log it last saw. If the cluster is another, it is
turned away. If the point is not in this log's history, the log has been rolled back: chunks that
look like garbage may belong to files that it has forgotten, so deletion is held until an operator
has looked.
"""

from msgspec.structs import replace

from dfs.protocol.auth import Principal
from dfs.protocol.errors import InvalidArgument, NotFound, Unavailable, WrongCluster
from dfs.protocol.messages.cluster import (
    DiskTroubleKind,
    Drain,
    Heartbeat,
    HeartbeatReply,
    LogPosition,
    Register,
    RegisterService,
    Registration,
    ReportLogPosition,
)
from dfs.protocol.tasks import in_slices
from namenode.chunks.repair import Repair
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server
from namenode.core import Core
from namenode.files.garbage import Garbage
from namenode.metadata.changes import MemberSet
from namenode.recovery import rollback


def _ails(server: Server) -> DiskTroubleKind | None:
    return server.usage.trouble.kind if server.usage.trouble else None


class Membership:
    def __init__(self, core: Core, repair: Repair, garbage: Garbage) -> None:
        self._core = core
        self._state = core.state
        self._servers = core.servers
        self._repair = repair
        self._garbage = garbage
        self._strangers: dict[str, tuple[Register, float]] = {}  # Turned away, and when.
        self._started_at = core.host.clock.now()
        self.is_vouched_for = False  # Whoever started it knows that every server has come.
        self.came_from: dict[
            str, LogPosition
        ] = {}  # Servers that stored nothing of another cluster.
        self.services: dict[str, str] = {}

    async def register(self, request: Register, caller: Principal) -> Registration:
        core, name = self._core, request.peer.id
        if request.empty and request.seen and request.seen.cluster_id != self._state.cluster_id:
            self.came_from[name], request.seen = request.seen, None
        self._check_belongs(request)
        if request.seen:
            self.witness(name, request.seen)
        if request.newest_handle is not None and not self._state.has_minted(request.newest_handle):
            self._hold(name)
        if name not in self._state.members:
            core.log.record(MemberSet(name, draining=False), why="it has joined")
        session, now = core.host.new_id(), core.host.clock.now()
        self._repair.notice_holding(
            self._servers.register(request.peer, session, request.folder, now)
        )
        server = self._servers.by_id[name]
        server.has_log_copy = request.has_log_copy
        self._repair.notice_restart(server)
        return Registration(self._state.mark, bool(self._state.deletion_held), session)

    def _check_belongs(self, request: Register) -> None:
        name = request.peer.id
        if request.seen and request.seen.cluster_id != self._state.cluster_id:
            self._strangers[name] = request, self._core.host.clock.now()
            raise WrongCluster(self._stranger_warning([name]))
        self._strangers.pop(name, None)
        known = self._servers.by_id.get(name)
        if known and known.session and known.state == "live":
            hosts = {peer.address.rpartition(":")[0] for peer in (known.peer, request.peer)}
            if known.folder != request.folder or len(hosts) > 1:
                raise WrongCluster(
                    f"a live chunkserver is already called {name}; choose another id"
                )

    async def heartbeat(self, request: Heartbeat, caller: Principal) -> HeartbeatReply | None:
        core, server = self._core, self._servers.by_id.get(request.server)
        if not server or server.session != request.session or request.sequence <= server.sequence:
            return None
        now, was, trouble = core.host.clock.now(), (server.state, server.reported), _ails(server)
        core.host.events.collect_from(server.id, request.events)
        self._servers.report(server, request, now)
        if (server.state, server.reported) != was or _ails(server) != trouble:
            self._moved(server)
        renewed = [h for h, v in request.renew if core.leases.renew(server.id, h, v, now)]
        orphans, recheck = self._garbage.orphans_on(server), list(server.assumed)
        # A replica goes only once the entry that let it go is on chunkservers.
        if orphans and not await core.quorum.reach_soon(await core.log.stored()):
            orphans = []
        return HeartbeatReply(
            self._mark(), renewed, orphans, recheck, self._state.settings.chunk_size
        )

    def _mark(self) -> LogPosition | None:
        """The point for a server to remember. It is one that a restore would get back to."""
        state = self._state
        position = state.position if state.is_new else self._core.quorum.position
        if state.deletion_held or position < state.epoch.first_position:
            return None
        return replace(state.mark, position=position)

    async def check_pulses(self) -> None:
        for server in self._servers.check_pulses(self._core.host.clock.now()):
            self._moved(server)

    def _moved(self, server: Server) -> None:
        if server.state == "live" and (trouble := server.usage.trouble):
            what = "server given up" if server.is_given_up else "server in trouble"
            self._core.host.events.emit(what, str(trouble), server=server.id)
        else:
            self._core.host.events.emit(f"server {server.state}", server=server.id)
        self._repair.notice_server(server)
        usable = self._servers.usable()
        is_new_rack = sum(other.rack == server.rack for other in usable) == 1
        if server in usable and is_new_rack and len(placement.racks(usable)) == 2:
            self._repair.notice_all()  # Chunks that lay on the only rack can now lie on two.

    async def announce(self, request: RegisterService, caller: Principal) -> None:
        self.services[request.service] = request.url
        self._core.host.events.collect_from(request.service, request.events)

    async def drain(self, request: Drain, caller: Principal) -> None:
        server = self._servers.by_id.get(request.server)
        if server is None:
            raise NotFound(f"{request.server}: no such chunkserver; see `dfs cluster status`")
        self._core.check_started()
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
        self._core.log.record(MemberSet(server.id, request.draining), request.request_id)
        self._servers.drain(server, request.draining)
        self._moved(server)

    def strangers(self) -> list[Register]:
        recently = self._core.host.clock.now() - self._core.host.timers.suspect_after_seconds
        return [request for _, (request, at) in sorted(self._strangers.items()) if at > recently]

    def stands_in_for_a_lost_log(self) -> bool:
        return not self._state.chunks and bool(self.strangers())

    def check_is_the_clusters(self) -> None:
        """A new database may stand where one was lost. It must not say that there are no files."""
        if self.stands_in_for_a_lost_log():
            raise WrongCluster(self.warnings()[-1])
        if self._state.is_new and not self._state.members:
            raise Unavailable("no chunkserver has joined yet")
        if self._state.is_new and not self.is_vouched_for:
            self.check_all_could_come()

    def check_all_could_come(self) -> None:
        if (
            self._core.host.clock.now()
            < self._started_at + self._core.host.timers.suspect_after_seconds
        ):
            raise Unavailable("the namenode's database is new; it waits to hear from chunkservers")

    def witness(self, name: str, mark: LogPosition) -> None:
        """Another node has seen this point of the log. If the log has not, it was rolled back."""
        if mark.cluster_id == self._state.cluster_id and not self._state.has_passed(mark):
            self._hold(name)

    async def hear_witness(self, request: ReportLogPosition, caller: Principal) -> None:
        self.witness("a shadow", request.mark)

    def _hold(self, witness: str) -> None:
        if not self._state.deletion_held:
            cause = (
                f"{witness} has seen a state of this cluster that is not in the namenode's log, "
                "which may be an older copy. If you have a newer, put it back. "
            )
            for change in rollback.hold(self._state, cause + rollback.ADVICE):
                self._core.log.record(change)

    def warnings(self) -> list[str]:
        held = [self._state.deletion_held] if self._state.deletion_held else []
        names = [request.peer.id for request in self.strangers()]
        return held + ([self._stranger_warning(names)] if names else [])

    @staticmethod
    def _stranger_warning(names: list[str]) -> str:
        return (
            f"The data on {', '.join(names)} belongs to another cluster than the namenode's "
            "database, which is new or not this cluster's. Nothing has been deleted. Put the right "
            "database back or, if it is lost, run `dfs admin restore`."
        )
