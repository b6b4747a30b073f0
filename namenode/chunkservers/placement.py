"""Where replicas go, and which one goes when there are too many (GFS 4.2, 4.3).

A chunk lies on two racks, so that it outlives either, and on no more, so that a write crosses
between racks once. Within those rules the choice is the better of two servers picked at random.
Always taking the best would send every new chunk to the same newly added, empty server.
"""

from collections.abc import Sequence
from random import Random

from namenode.chunkservers.registry import Server


def racks(servers: Sequence[Server]) -> set[str]:
    return {server.rack for server in servers}


def quorum(replication: int) -> int:
    """The fewest replicas that a write may be acknowledged on."""
    return min(2, replication)


def spans_racks(servers: Sequence[Server], replication: int, usable: Sequence[Server]) -> bool:
    """Whether these servers are on two racks, or cannot be expected to be."""
    spanned = len(racks(servers))
    return replication < 2 or spanned >= 2 or spanned >= len(racks(usable))


def is_safe(servers: Sequence[Server], replication: int, usable: Sequence[Server]) -> bool:
    return len(servers) >= quorum(replication) and spans_racks(servers, replication, usable)


def choose(
    candidates: Sequence[Server],
    count: int,
    rng: Random,
    *,
    placed: Sequence[Server] = (),
    preferred: Sequence[str] = (),
) -> list[Server]:
    """Up to `count` more servers for a chunk that is on `placed` so far."""
    chosen = list(placed)
    for _ in range(count):
        pool = [server for server in candidates if server not in chosen]
        used = racks(chosen)
        if len(used) == 1:
            pool = [server for server in pool if server.rack not in used] or pool
        elif used:
            pool = [server for server in pool if server.rack in used] or pool
        if preferred:
            pool = [server for server in pool if server.id in preferred] or pool
        if pool:
            chosen.append(min(rng.sample(pool, min(2, len(pool))), key=_burden))
    return chosen[len(placed) :]


def _burden(server: Server) -> float:
    return (1 + server.load) / (1 + server.usage.free_bytes)


def chain(servers: Sequence[Server]) -> list[Server]:
    """The order to push in: the first server's rack, then the other."""
    return sorted(servers, key=lambda server: (server.rack != servers[0].rack, server.rack))


def fullness(server: Server, change_bytes: int = 0) -> float:
    return (server.stored_bytes + change_bytes) / max(server.usage.capacity_bytes, 1)


def surplus(holders: Sequence[Server], replication: int) -> Server:
    """The fullest of the servers that the chunk can do without and still be on two racks."""

    def dispensable(server: Server) -> bool:
        rest = [other for other in holders if other is not server]
        return spans_racks(rest, replication, holders)

    return max(holders, key=lambda server: (dispensable(server), fullness(server)))
