"""Noticing that the namenode's log and the chunkservers' data belong to different clusters.

A chunkserver remembers the id of its cluster. If the log has another id, the server is foreign and
is turned away. That usually means that the database was lost, and the namenode has started on an
empty one. It must then neither tell clients that there are no files, nor delete anything.
"""

from dfs.protocol.errors import Unavailable, WrongCluster
from dfs.protocol.messages.cluster import LogPosition, Register
from dfs.protocol.ports import Host
from namenode.metadata.state import Metadata


class ForeignServers:
    """The chunkservers that have come with another cluster's id, and what that says of the log."""

    def __init__(self, host: Host, state: Metadata) -> None:
        self._host = host
        self._state = state
        self._started_at = host.clock.now()
        self._turned_away: dict[str, tuple[Register, float]] = {}  # The latest try, and its time.
        # Servers that were let in because they store nothing, with what they saw of the other log.
        self.joined_empty: dict[str, LogPosition] = {}
        self.is_known_to_be_new = False  # An operator has configured it, so no log was lost.

    def require_belongs(self, request: Register) -> None:
        """Turn away a server that holds another cluster's data. An empty one may start afresh."""
        name, seen = request.peer.id, request.seen
        if seen and seen.cluster_id != self._state.cluster_id:
            if not request.empty:
                self._turned_away[name] = request, self._host.clock.now()
                raise WrongCluster(_warning([name]))
            self.joined_empty[name], request.seen = seen, None
        self._turned_away.pop(name, None)

    def waiting(self) -> list[Register]:
        """The registrations of the foreign servers that are still trying to join."""
        recently = self._host.clock.now() - self._host.timers.suspect_after_seconds
        return [request for _, (request, at) in sorted(self._turned_away.items()) if at > recently]

    def suggest_a_lost_log(self) -> bool:
        """Whether this log has no chunks while the servers of another cluster are waiting."""
        return bool(self._turned_away and not self._state.chunks and self.waiting())

    def require_log_matches_cluster(self) -> None:
        """Refuse to speak about files while this database may only stand in for a lost one."""
        if self.suggest_a_lost_log():
            raise WrongCluster(self.warnings()[-1])
        if self._state.is_new and not self._state.members:
            raise Unavailable("no chunkserver has joined yet")
        if self._state.is_new and not self.is_known_to_be_new:
            self.require_time_to_register()

    def require_time_to_register(self) -> None:
        """Refuse until every running chunkserver has had the time to reach this namenode."""
        if self._host.clock.now() < self._started_at + self._host.timers.suspect_after_seconds:
            raise Unavailable("the namenode's database is new; it waits to hear from chunkservers")

    def warnings(self) -> list[str]:
        names = [request.peer.id for request in self.waiting()]
        return [_warning(names)] if names else []


def _warning(names: list[str]) -> str:
    return (
        f"The data on {', '.join(names)} belongs to another cluster than the namenode's "
        "database, which is new or not this cluster's. Nothing has been deleted. Put the right "
        "database back or, if it is lost, run `dfs admin restore`."
    )
