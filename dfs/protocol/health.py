"""The one judge of whether a chunk has enough replicas, on enough racks (GFS 4.2, 4.3).

Re-replication, the dashboard and fsck all take their verdict from here. They differ only in how
soon they stop counting a replica whose server is in trouble: see `namenode/chunks/health.py`.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

# The first three mean that it has fewer good replicas than it should: none, one, or more than one.
Verdict = Literal["missing", "last", "short", "one rack", "healthy"]


def judge(replica_racks: Sequence[str], replication: int, usable_racks: Iterable[str]) -> Verdict:
    """Judge a chunk, given the rack of each good replica and the racks that could take one."""
    if len(replica_racks) < replication:
        return "short" if len(replica_racks) > 1 else "last" if replica_racks else "missing"
    return "healthy" if spans_racks(replica_racks, replication, usable_racks) else "one rack"


def spans_racks(
    replica_racks: Iterable[str], replication: int, usable_racks: Iterable[str]
) -> bool:
    """Whether the replicas are on two racks, or cannot be expected to be."""
    spanned = len(set(replica_racks))
    return replication < 2 or spanned >= 2 or spanned >= len(set(usable_racks))
