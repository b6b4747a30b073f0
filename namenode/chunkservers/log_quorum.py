"""When the log is on enough chunkservers for a change to be answered (GFS 2.6.3).

The database is one disk, on one machine. So a change is answered only once two chunkservers have
synced it as well, on two racks if two can take it. Then no one disk, machine or rack holds all
there is. `recovery/log_copies.py` does the copying, and this file keeps count.

A read waits for the copies too, so that it shows nothing that a restore could take back. But it
does not wait long: files stay readable while the log is in the database alone.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from dfs.protocol.errors import NotActive, Unavailable
from dfs.protocol.ports import Host
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server, ServerRegistry
from namenode.metadata.state import Metadata


def copies_needed(state: Metadata) -> int:
    """How many chunkservers must have a log entry before its change is answered.

    This follows from the log alone, so a restore can tell what the lost namenode required.
    """
    members = sum(not draining for draining in state.members.values())
    return max(1, min(members, placement.quorum(state.settings.replication)))


class LogQuorum:
    """Counts how far the log copies reach, and makes answers wait for them."""

    def __init__(self, host: Host, state: Metadata, servers: ServerRegistry) -> None:
        self._host = host
        self._state = state
        self._servers = servers
        self._changed = asyncio.Event()
        self._has_stopped = False
        self._salvages = 0  # How many are under way.
        self._shown_position = state.position  # The furthest that a read may have revealed.
        self.position = 0  # Enough chunkservers have the log up to here.
        self.synced: dict[Server, int] = {}  # How far each complete copy reaches.
        self.failures: dict[Server, str] = {}  # Servers whose last copy failed, and why.

    @property
    def is_behind_reads(self) -> bool:
        """Whether reads have gone on without the copies, which have yet to catch up."""
        return self.position < self._shown_position

    def note_progress(self, server: Server, position: int) -> None:
        """Record how far a copy now reaches. Waiters are woken only if `position` advances."""
        self.failures.pop(server, None)
        self.synced[server], before = position, self.position
        if position > before:
            self._advance()
        if self.position > before:
            self._wake_waiters()

    def recount(self) -> None:
        """Advance `position` and wake the waiters, after any server or copy has come or gone."""
        self._advance()
        self._wake_waiters()

    def _advance(self) -> None:
        """Move `position` as far as enough copies reach."""
        furthest = sorted(self.synced, key=self.synced.__getitem__, reverse=True)
        for count, server in enumerate(furthest, 1):
            if self.synced[server] <= self.position:
                return
            if self._is_enough(furthest[:count]):
                self.position = self.synced[server]
                return

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def stop(self) -> None:
        """Fail every wait for the copies, because this namenode is stepping down."""
        self._has_stopped = True
        self._changed.set()

    def rests_on_present_copies(self) -> bool:
        """Whether the present copies have every answered change, so that older ones can go."""
        return self._is_enough([s for s, reach in self.synced.items() if reach >= self.position])

    def shortage(self) -> str:
        """Why the log cannot reach enough chunkservers, or an empty string if it can."""
        needed = self._needed()
        if len(self.synced) >= needed or len(self._candidates(needed)) >= needed:
            return ""
        causes = self._servers.obstacles() | {s.id: cause for s, cause in self.failures.items()}
        return (
            f"too few live chunkservers can write: a change has to be logged on {needed} "
            f"({'; '.join(causes.values()) or 'none has joined'}); see `dfs cluster status`"
        )

    def require_enough_servers(self) -> None:
        """Refuse a change before it is made, if it could not be answered."""
        if shortage := self.shortage():
            raise Unavailable(shortage)

    async def wait_for(self, position: int) -> None:
        """Wait until enough copies have the log up to `position`.

        A log in which no file was ever made is not copied, because it may stand in for a lost one.
        """
        while self.position < position and not self._state.is_new:
            if self._has_stopped:
                raise NotActive(f"{self._host.name} has stepped down")
            self.require_enough_servers()
            await self._changed.wait()

    async def wait_briefly(self, position: int) -> bool:
        """Wait for the copies for one heartbeat at most, and return whether they got there."""
        if self.position < position:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(self._host.timers.heartbeat_seconds):
                    await self.wait_for(position)
        return self.position >= position or self._state.is_new

    async def before_a_read(self, position: int) -> None:
        """Give the copies a moment to catch up with what a read will show.

        Once one read has gone ahead of them, no other waits until they have caught up.
        """
        if self.is_behind_reads or not await self.wait_briefly(position):
            self._shown_position = max(self._shown_position, position)

    @contextlib.contextmanager
    def accepting_one_copy(self) -> Iterator[None]:
        """Let one log copy be enough during a salvage, if no second server can keep one."""
        self._salvages += 1
        self.recount()
        try:
            yield
        finally:
            self._salvages -= 1

    def _needed(self) -> int:
        needed = copies_needed(self._state)
        return 1 if self._salvages and len(self._candidates(needed)) < needed else needed

    def _candidates(self, enough: int) -> list[Server]:
        """The servers that could keep a copy, until there are enough on two racks.

        One that has yet to register with this namenode is waited for, until it counts as silent.
        """
        found: list[Server] = []
        for server in self._servers.by_id.values():
            is_expected = server.state == "live" and not (server.session or server.draining)
            if (server.usable or is_expected) and server not in self.failures:
                found.append(server)
                if len(found) >= enough and server.rack != found[0].rack:
                    break
        return found

    def _is_enough(self, holders: list[Server]) -> bool:
        """Whether copies on these servers are enough, in number and in racks."""
        needed = self._needed()
        if len(holders) < needed:
            return False
        on_two_racks = len(placement.racks(holders)) >= 2
        return on_two_racks or placement.spans_racks(holders, needed, self._candidates(needed))
