"""Chunk leases: which replica is the primary of which chunk, and until when (GFS 3.1).

Leases are not logged. Where a lease must end early, a fence ends it, which needs no clock
(`chunks/fencing.py`). A lease spares clients a call to the namenode for each mutation. Its term
matters to safety only when no replica can be fenced: the namenode then waits until it has run out.
"""

from dataclasses import dataclass

from dfs.protocol.messages.chunks import GrantAppendLease, GrantWriteLeases, Lease
from dfs.protocol.ports import Host
from dfs.protocol.requests import Request
from namenode.chunkservers.orders import OrderSender
from namenode.chunkservers.registry import Server, ServerRegistry
from namenode.log.role import CLOCK_MARGIN


@dataclass
class _Term:
    """A lease that has been granted, and how long it lasts."""

    lease: Lease
    expires_at: float
    revoked: bool = False


class Leases:
    """Grants leases to primaries, and keeps track of which are still running."""

    def __init__(self, host: Host, servers: ServerRegistry, orders: OrderSender) -> None:
        self._host = host
        self._servers = servers
        self._orders = orders
        self._lease_seconds = host.timers.lease_seconds
        self._margin_seconds = CLOCK_MARGIN * self._lease_seconds
        # Leases that the previous namenode granted may run until then.
        self._inherited_until = host.clock.now() + self._lease_seconds
        self._terms: dict[int, _Term] = {}

    async def grant_write_leases(self, leases: list[Lease]) -> None:
        """Hand the leases for writing new chunks to the primary that they all name."""
        primary = self._servers.by_id[leases[0].primary.id]
        await self._grant(
            primary, GrantWriteLeases(self._orders.session_token(primary), leases), leases
        )

    async def grant_append_lease(self, lease: Lease, length: int, chunk_size: int) -> None:
        """Hand the lease on an open chunk, which now has `length` bytes, to its primary."""
        primary = self._servers.by_id[lease.primary.id]
        request = GrantAppendLease(self._orders.session_token(primary), lease, length, chunk_size)
        await self._grant(primary, request, [lease])

    async def _grant(self, primary: Server, request: Request[None], leases: list[Lease]) -> None:
        await self._orders.send(primary, request, exclude_on_failure=True)
        for lease in leases:
            self._start_term(lease, self._host.clock.now())
            self._host.events.emit(
                "lease granted", chunk=lease.handle, version=lease.version, primary=primary.id
            )

    def _start_term(self, lease: Lease, now: float) -> None:
        self._terms[lease.handle] = _Term(lease, now + self._lease_seconds)

    def current(self, handle: int, now: float) -> Lease | None:
        """The lease on a chunk, unless there is none or it has expired or been revoked."""
        term = self._terms.get(handle)
        return term.lease if term and not term.revoked and now < term.expires_at else None

    def seconds_left(self, handle: int, now: float) -> float:
        """The seconds that a current lease has yet to run."""
        return self._terms[handle].expires_at - now

    def renew(self, server: str, handle: int, version: int, now: float) -> bool:
        """Extend a lease at its primary's request, in a heartbeat.

        Return whether it was extended.
        """
        lease = self.current(handle, now)
        if not lease or (lease.primary.id, lease.version) != (server, version):
            return False
        self._start_term(lease, now)
        return True

    def forget(self, handle: int) -> None:
        """Drop the lease for writing a new chunk, once that write has been made."""
        self._terms.pop(handle, None)

    def revoke(self, handle: int) -> None:
        """Stop handing out and renewing a lease. The primary is not told; a fence stops it."""
        if term := self._terms.get(handle):
            term.revoked = True

    def may_be_held(self, handle: int, now: float) -> bool:
        """Whether some primary may still believe that it has the lease, even a revoked one."""
        term = self._terms.get(handle)
        return now - self._margin_seconds < (term.expires_at if term else self._inherited_until)

    def forget_expired(self, now: float) -> None:
        self._terms = {h: term for h, term in self._terms.items() if self.may_be_held(h, now)}
