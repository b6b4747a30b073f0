"""The active role: a lease, in the same database as the log (GFS 5.1.3 leaves this to others).

One row names the holder and counts its writes. Every write, of entries or of nothing, is made only
if that row is still as the writer left it. So a deposed namenode cannot commit, whatever its clock
says, and neither can one whose database has been rolled back under it.

Reads rest on time, but on no clock being set right. The holder answers for one term from the
moment at which it began its last write. A shadow takes over once it has itself seen the row stand
still for a term and a quarter.
"""

import asyncio

from dfs.protocol.errors import NotActive
from dfs.protocol.ports import Host
from namenode.log.store import LogStore, RoleRow, Write

RENEWALS_PER_TERM = 4
CLOCK_MARGIN = 0.25  # The share of any lease's term by which its holder's clock may be slow.


class Role:
    """One namenode's claim to be the active one. Every write to the database goes through it."""

    def __init__(self, host: Host, store: LogStore, url: str) -> None:
        self._host = host
        self._store = store
        self._me = host.name, url
        self._turn = asyncio.Lock()
        self._held: RoleRow | None = None
        self._renewed_at = 0.0, 0.0  # By uptime, and by the wall clock.
        self._seen_at = 0.0
        self._writing_since: float | None = None
        self.seen: RoleRow | None = None  # The row as it was last read.

    @property
    def stall_seconds(self) -> float:
        """How long a write may take before a shadow, if there is one, has taken the role."""
        return (1 + CLOCK_MARGIN) * self._host.timers.role_lease_seconds

    def stall(self) -> str | None:
        """A description of the hang, if a write has been under way for `stall_seconds`."""
        since, now = self._writing_since, self._host.clock.now()
        if since is None or now - since < self.stall_seconds:
            return None
        return f"{self._store.stall_cause}: a write has not returned for {now - since:.0f} s"

    @property
    def is_held(self) -> bool:
        """Whether the lease is still running, by both of two clocks.

        The wall clock can step back, and the uptime of a virtual machine can miss a suspension.
        A step forward only makes the namenode renew the lease before its next answer.
        """
        clock, (uptime, wall) = self._host.clock, self._renewed_at
        age = max(clock.uptime() - uptime, clock.wall() - wall)
        return self._held is not None and age < self._host.timers.role_lease_seconds

    async def claim(self) -> bool:
        """Take the role if it is free or its holder is silent. Return whether we have it.

        It is free, too, if its holder had our name and address. That was this process before it
        stepped down, or one that is dead.
        """
        self._held, row = None, await self._store.read_role()
        if row != self.seen:
            self.seen, self._seen_at = row, self._host.clock.now()
        unchanged_seconds = self._host.clock.now() - self._seen_at
        is_anothers = row.holder and (row.holder, row.url) != self._me
        if is_anothers and unchanged_seconds < self.stall_seconds:
            return False
        # The format is upgraded only now, because a shadow must leave the log usable by an active
        # namenode of an earlier release.
        if not await self._swap(row, Write(upgrade_format=True)):
            return False
        why = f"{row.holder} has been silent for {unchanged_seconds:.1f} s" if is_anothers else ""
        self._host.events.emit("role taken", why)
        return True

    async def write(self, write: Write) -> None:
        """Write to the database and renew the lease, or raise if the role has been lost."""
        async with self._turn:
            if not (self._held and await self._swap(self._held, write)):
                self._held = None
                raise NotActive(f"{self._host.name} has lost the active role")

    async def resign(self, last: Write) -> bool:
        """Let a shadow take over at once. Returns whether the role was ours to give up."""
        async with self._turn:
            self._held, row = None, await self._store.read_role()
            vacant = RoleRow(beat=row.beat + 1)
            return (row.holder, row.url) == self._me and await self._store.write(row, vacant, last)

    async def _swap(self, expected: RoleRow, write: Write) -> bool:
        """Write, and put our name in the role's row, provided that the row is as expected."""
        began = self._host.clock.uptime(), self._host.clock.wall()
        role = RoleRow(*self._me, expected.beat + 1)
        self._writing_since = began[0]
        try:
            written = await self._store.write(expected, role, write)
        finally:
            self._writing_since = None
        if written:
            self._held, self._renewed_at = role, began
        return written
