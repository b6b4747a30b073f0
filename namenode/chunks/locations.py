"""Telling a reader which servers have a chunk (GFS 2.4). Stale replicas are never named."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from dfs.protocol.errors import Unavailable
from dfs.protocol.messages.chunks import ChunkLocation, ListReplicas
from dfs.protocol.tasks import gather_or_cancel
from namenode.chunks.health import counts_for_clients
from namenode.chunkservers import registry
from namenode.chunkservers.registry import Server, ServerRegistry
from namenode.context import NamenodeContext
from namenode.metadata.nodes import Chunk


def locate(chunk: Chunk, servers: ServerRegistry) -> ChunkLocation:
    """A chunk's good replicas, the least busy first, and the others that may be worth a try."""
    found = {
        s: replica for s, replica in servers.replicas(chunk.handle).items() if s.state != "dead"
    }
    current = [server for server in found if registry.is_current(found[server], chunk)]
    current.sort(key=lambda server: server.load)
    good = [s for s in current if counts_for_clients(s) and not found[s].damaged]
    return ChunkLocation(
        chunk.handle,
        chunk.version,
        chunk.length,
        replicas=[server.peer for server in good],
        fallbacks=[server.peer for server in current if server not in good],
        replication=chunk.replication,
        damaged=sum(replica.damaged and not s.is_given_up for s, replica in found.items()),
    )


class Locations:
    """Locates chunks for clients, also while block reports are still arriving after a start."""

    def __init__(self, context: NamenodeContext) -> None:
        self._context = context

    def for_client(self, chunk: Chunk) -> ChunkLocation:
        """A chunk's location and its primary. Refuses if a block report may yet add a replica."""
        context = self._context
        location = locate(chunk, context.servers)
        if len(location.replicas) < chunk.replication:
            context.safe_mode.require_block_reports()
        lease = chunk.open and context.leases.current(chunk.handle, context.host.clock.now())
        return replace(location, primary=lease.primary.id) if lease else location

    async def ask_unreported_servers(self, chunks: Iterable[Chunk]) -> None:
        """Ask about just these chunks, so that a reader need not wait for whole block reports."""
        context, servers = self._context, self._context.servers

        async def ask(server: Server) -> None:
            with contextlib.suppress(Unavailable):
                for replica in await context.orders.send_now(server, ListReplicas(handles)):
                    if replica.handle not in server.replicas:
                        servers.assume(server, replica.handle, replica)

        if not context.safe_mode.has_started and servers.awaited():
            handles = [chunk.handle for chunk in chunks]
            reporting = [s for s in servers.by_id.values() if s.sequence and not s.reported]
            await gather_or_cancel(*map(ask, reporting))
