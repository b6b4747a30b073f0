"""Which chunkservers are alive, and which replicas they hold (GFS 2.6.2).

None of this is logged. It is rebuilt from the servers' own reports, and it is always a little out
of date, so nothing is deleted or committed on its word alone.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from dfs.protocol.messages.chunks import ReplicaState
from dfs.protocol.messages.cluster import Heartbeat, ServerState, ServerUsage
from dfs.protocol.requests import Peer
from dfs.protocol.timers import Timers
from namenode.chunkservers.packed_replicas import ReplicaMap, ServerReplicas
from namenode.metadata.nodes import Chunk

MAX_NAMED = 5


@dataclass(eq=False)
class Server:
    peer: Peer
    heard_at: float
    draining: bool = False
    state: ServerState = "live"
    session: str = ""  # Empty until it registers with this namenode.
    sequence: int = 0
    folder: str = ""
    reported: bool = False  # Its report of all that it holds has arrived.
    usage: ServerUsage = field(default_factory=ServerUsage)
    has_log_copy: bool = False  # It came with one, which has yet to be looked at.
    sick_since: float | None = None  # When its disk stopped taking writes.
    is_given_up: bool = False  # It has been sick for so long that its replicas are made again.
    assigned: int = 0  # Writes sent its way since `usage` was measured.
    stored_bytes: int = 0
    replicas: ServerReplicas = field(default_factory=lambda: ServerReplicas(ReplicaMap()))
    assumed: dict[int, int] = field(default_factory=dict)  # See `Servers.assume`.
    setting_aside: dict[int, int] = field(default_factory=dict)  # The new handles, for a retry.
    orphans: dict[int, None] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.peer.id

    @property
    def rack(self) -> str:
        return self.peer.rack

    @property
    def load(self) -> int:
        return self.usage.load + self.assigned

    @property
    def takes_writes(self) -> bool:
        return self.state == "live" and bool(self.session) and self.sick_since is None

    @property
    def usable(self) -> bool:
        """Whether it can be given new replicas."""
        return self.takes_writes and not self.draining

    @property
    def is_failing(self) -> bool:
        return self.usage.trouble is not None and self.usage.trouble.kind == "failing"

    def obstacle(self) -> str:
        """What keeps it from its full work, in words that name it. Empty if nothing does."""
        if self.state != "live":
            return f"{self.id} is {self.state}"
        if self.usage.trouble:
            return f"{self.id}: {self.usage.trouble}"
        if not self.reported:
            return f"{self.id} has yet to report"
        return f"{self.id} is draining" if self.draining else ""

    def is_current(self, chunk: Chunk) -> bool:
        return is_current(self.replicas.get(chunk.handle), chunk)

    def is_good(self, chunk: Chunk) -> bool:
        return is_good(self.replicas.get(chunk.handle), chunk)


def is_current(replica: ReplicaState | None, chunk: Chunk) -> bool:
    """Whether it has all that is committed. A higher version is a failed fence's."""
    return (
        replica is not None and replica.version >= chunk.version and replica.length >= chunk.length
    )


def is_good(replica: ReplicaState | None, chunk: Chunk) -> bool:
    return replica is not None and not replica.damaged and is_current(replica, chunk)


class ServerRegistry:
    def __init__(self, timers: Timers, members: dict[str, bool], now: float) -> None:
        self._timers = timers
        self.on_change: Callable[[int], None] = lambda handle: None
        # In its place for a server's first report, after which all its chunks are swept anyway.
        self.on_first_report: Callable[[int], None] = lambda handle: None
        self.on_register: Callable[[Server], None] = lambda server: None
        self.on_first_heartbeat: Callable[[], None] = lambda: None  # It then takes orders.
        self._checked_at = now
        self._usable: list[Server] | None = None  # Kept until some server's standing changes.
        self._replicas = ReplicaMap()
        self._by_holder: dict[int, Server] = {}
        self.by_id = {
            name: Server(Peer(name, "", ""), now, draining) for name, draining in members.items()
        }

    # Who is there

    def usable(self) -> list[Server]:
        if self._usable is None:
            self._usable = [server for server in self.by_id.values() if server.usable]
        return self._usable

    def obstacles(self) -> dict[str, str]:
        """For an error message: what is wrong with the first few servers that are not usable."""
        unusable = [server for server in self.by_id.values() if not server.usable]
        unusable.sort(key=lambda server: server.draining)
        return {server.id: server.obstacle() for server in unusable[:MAX_NAMED]}

    def set_draining(self, server: Server, draining: bool) -> None:
        server.draining, self._usable = draining, None

    def awaited(self, *, until_dead: bool = False) -> list[str]:
        """Servers whose reports are worth waiting for. Clients wait briefly; repair until dead."""
        states = ("live", "silent") if until_dead else ("live",)
        return [
            server.id
            for server in self.by_id.values()
            if not server.reported and not server.draining and server.state in states
        ]

    def absent(self) -> list[str]:
        """Servers that could hold a replica, and are away or have yet to say what they hold."""
        servers = self.by_id.values()
        return [s.id for s in servers if not (s.draining or (s.state == "live" and s.reported))]

    def detect_failures(self, now: float) -> list[Server]:
        """Move servers that have fallen silent along, and return those that moved."""
        gap, self._checked_at = now - self._checked_at, now
        moved = []
        for server in self.by_id.values():
            if (
                gap > self._timers.suspect_after_seconds / 2
            ):  # It is we who were away; that silence is not theirs.
                server.heard_at = min(now, server.heard_at + gap)
            silence = now - server.heard_at
            if server.state == "live" and silence > self._timers.suspect_after_seconds:
                server.state = "silent"
                moved.append(server)
            elif server.state == "silent" and silence > self._timers.dead_after_seconds:
                server.state = "dead"
                moved.append(server)
            elif not server.is_given_up and self._is_long_sick(server, now):
                server.is_given_up = True
                moved.append(server)
        if moved:
            self._usable = None
        return moved

    def _is_long_sick(self, server: Server, now: float) -> bool:
        return (
            server.sick_since is not None
            and now - server.sick_since > self._timers.dead_after_seconds
        )

    def register(self, peer: Peer, session: str, folder: str, now: float) -> ServerReplicas:
        """Start a server afresh, and return what it held before.

        One that only ever registers is not kept alive by that.
        """
        server = self.by_id.setdefault(peer.id, Server(peer, now))
        before = server.replicas
        retiring = before.holder if server.session else 0
        self._by_holder.pop(retiring, None)
        server.replicas, server.stored_bytes = ServerReplicas(self._replicas, retiring), 0
        self._by_holder[server.replicas.holder] = server
        if server.sequence or not server.session:
            server.heard_at, server.state = now, "live"
        server.peer, server.session, server.folder = peer, session, folder
        server.sequence, server.reported, server.assumed = 0, False, {}
        server.orphans, self._usable = {}, None
        self.on_register(server)
        return before

    # Who holds what

    def apply_heartbeat(self, server: Server, beat: Heartbeat, now: float) -> None:
        if not server.sequence:
            self.on_first_heartbeat()
        was_usable = server.usable
        server.heard_at, server.state, server.sequence = now, "live", beat.sequence
        server.usage, server.assigned = beat.usage, 0
        if not (beat.usage.trouble and beat.usage.trouble.stops_writes):
            server.sick_since, server.is_given_up = None, False
        elif server.sick_since is None:
            server.sick_since = now
        if server.usable != was_usable:
            self._usable = None
        news: dict[int, ReplicaState | None] = dict.fromkeys(beat.removed)
        news |= {replica.handle: replica for replica in beat.changed}
        for handle in news.keys() & server.assumed.keys():
            if server.assumed[handle] < beat.answered:
                del server.assumed[handle]
            else:
                del news[handle]
        self._set(server, news, self.on_change if server.reported else self.on_first_report)
        server.reported |= beat.complete

    def assume(self, server: Server, handle: int, replica: ReplicaState | None) -> None:
        """Take the word of a writer, or of the reply to an order, ahead of the next heartbeat.

        A heartbeat already on its way could say something older. So the server is asked to report
        this replica again, and only what it sends after being asked is believed.
        """
        self._set(server, {handle: replica}, self.on_change)
        server.assumed[handle] = server.sequence

    def replicas(self, handle: int) -> dict[Server, ReplicaState]:
        return {self._by_holder[n]: state for n, state in self._replicas.get(handle).items()}

    def holders(self, handle: int) -> list[Server]:
        return [self._by_holder[holder] for holder in self._replicas.get(handle)]

    def sweep(self, holdings: Iterable[ServerReplicas], *, tidy: bool = False) -> Iterator[int]:
        """The chunks in any of these. Only repair, which must see them, tidies retired ones."""
        holders = [holding.holder for holding in holdings if holding]
        has_retired = tidy and any(holder not in self._by_holder for holder in holders)
        for handle in self._replicas.handles(holders) if holders else ():
            if has_retired:
                self._replicas.tidy(handle)
            yield handle

    def holdings(self) -> list[ServerReplicas]:
        return [server.replicas for server in self.by_id.values()]

    def live_current(self, chunk: Chunk) -> list[Server]:
        found = self.replicas(chunk.handle).items()
        return [s for s, replica in found if s.state == "live" and is_current(replica, chunk)]

    def highest_version(self, chunk: Chunk) -> int:
        """Replicas can be ahead of the log, if the log was rolled back."""
        reported = (replica.version for replica in self.replicas(chunk.handle).values())
        return max(chunk.reserved, *reported, 0)

    def _set(
        self, server: Server, news: dict[int, ReplicaState | None], notice: Callable[[int], None]
    ) -> None:
        holding = server.replicas
        for handle, replica in news.items():
            old = self._replicas.set(handle, holding.holder, replica)
            if old == replica:
                continue
            if old:
                holding.count -= 1
                server.stored_bytes -= old.length
            if replica:
                holding.count += 1
                server.stored_bytes += replica.length
            else:
                server.orphans.pop(handle, None)
            notice(handle)
