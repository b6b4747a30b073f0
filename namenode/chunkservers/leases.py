"""Who is primary for which chunk, and until when (GFS 3.1).

Leases are not logged, and safety does not rest on them or on any clock: that is the fence's job
(`fencing.py`). A lease spares clients a call to the namenode for each mutation, and its term says
when the namenode may stop waiting for a primary that it cannot reach.
"""

from dataclasses import dataclass

from dfs.protocol.messages.chunks import Lease

CLOCK_MARGIN = 0.25  # Of a term: a primary's clock may run slower than the namenode's.


@dataclass
class _Term:
    lease: Lease
    expires_at: float
    revoked: bool = False


class Leases:
    def __init__(self, lease_seconds: float, now: float) -> None:
        self._lease_seconds = lease_seconds
        self._margin = CLOCK_MARGIN * lease_seconds
        self._inherited_until = now + lease_seconds  # The last namenode's leases may still run.
        self._terms: dict[int, _Term] = {}

    def grant(self, lease: Lease, now: float) -> None:
        self._terms[lease.handle] = _Term(lease, now + self._lease_seconds)

    def current(self, handle: int, now: float) -> Lease | None:
        term = self._terms.get(handle)
        return term.lease if term and not term.revoked and now < term.expires_at else None

    def left(self, handle: int, now: float) -> float:
        """The seconds that a current lease has yet to run."""
        return self._terms[handle].expires_at - now

    def renew(self, server: str, handle: int, version: int, now: float) -> bool:
        lease = self.current(handle, now)
        if not lease or (lease.primary.id, lease.version) != (server, version):
            return False
        self.grant(lease, now)
        return True

    def forget(self, handle: int) -> None:
        """Of a lease that allowed one write, which has been made."""
        self._terms.pop(handle, None)

    def revoke(self, handle: int) -> None:
        if term := self._terms.get(handle):
            term.revoked = True

    def may_be_held(self, handle: int, now: float) -> bool:
        """Whether some primary may still believe in its lease, revoked or not."""
        term = self._terms.get(handle)
        return now - self._margin < (term.expires_at if term else self._inherited_until)

    def forget_expired(self, now: float) -> None:
        self._terms = {h: term for h, term in self._terms.items() if self.may_be_held(h, now)}
