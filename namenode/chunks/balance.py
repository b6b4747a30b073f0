"""Balancing: moving replicas from the fullest servers to the emptiest (GFS 4.3)."""

import asyncio
from collections.abc import Iterator

from dfs.protocol.auth import Principal
from dfs.protocol.messages.cluster import Balance, MovedReplicas
from namenode.chunks import replication
from namenode.chunks.health import Census
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext
from namenode.metadata.nodes import Chunk

TOLERANCE = 0.1  # Two servers are balanced if their fullness differs by less than this share.


class Balancer:
    """Evens out how full the servers are, when an operator asks."""

    def __init__(self, context: NamenodeContext) -> None:
        self._context = context
        self._turn = asyncio.Lock()

    async def balance(self, request: Balance, caller: Principal) -> MovedReplicas:
        """Move replicas, one at a time, for about one heartbeat.

        The caller asks again for more, so balancing stops when the caller does.
        """
        context, moved = self._context, MovedReplicas(0, 0)
        context.safe_mode.require_block_reports()
        context.safe_mode.require_not_safe_mode()
        async with self._turn:
            until = context.host.clock.now() + context.host.timers.heartbeat_seconds
            while context.host.clock.now() < until and (move := next(self._moves(), None)):
                chunk, source, target = move
                async with context.chunk_lock(chunk.handle):
                    await replication.copy(context, chunk, target, f"to relieve {source.id}")
                    await replication.trim(context, chunk, source)
                moved = MovedReplicas(moved.replicas + 1, moved.size + chunk.length)
        return moved

    def _moves(self) -> Iterator[tuple[Chunk, Server, Server]]:
        """The moves worth making, as chunk, source and target, from the fullest server first."""
        servers = sorted(self._context.servers.usable(), key=placement.fullness)
        for source in reversed(servers):
            for target in servers:
                if placement.fullness(target) >= placement.fullness(source) * (1 - TOLERANCE):
                    break
                for handle in source.replicas:
                    chunk = self._context.state.chunks.get(handle)
                    if chunk and self._helps(chunk, source, target, servers):
                        yield chunk, source, target

    def _helps(self, chunk: Chunk, source: Server, target: Server, usable: list[Server]) -> bool:
        """Whether moving this replica is safe, and improves the balance.

        A move must leave the target no fuller than the source, so that balancing comes to an end.
        """
        if (
            chunk.open
            or chunk.handle in self._context.chunk_lock
            or chunk.handle in target.replicas
        ):
            return False
        if not 0 < chunk.length <= target.usage.free_bytes:
            return False
        if placement.fullness(target, chunk.length) > placement.fullness(source, -chunk.length):
            return False
        good = Census.of(chunk, self._context.servers).good
        after = [target, *(server for server in good if server is not source)]
        return (
            source in good
            and len(good) == chunk.replication
            and all(server.state == "live" for server in good)
            and placement.spans_racks(after, chunk.replication, usable)
        )
