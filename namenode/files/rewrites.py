"""Writing at an offset, by copy on write.

GFS overwrites bytes in place, so a failed write leaves replicas that differ and concurrent writes
mingle (2.7.1). Here the writer pushes its bytes, a primary has every replica build a changed copy
of the chunk under a new handle, and one log entry swaps that in. Writers to one file take turns,
and hold nothing while they are away, so one that dies keeps nobody waiting. The old chunk stays
for a while; see `lingering.py`.
"""

from typing import NamedTuple

from dfs.protocol.auth import Principal
from dfs.protocol.errors import Conflict, InvalidArgument, Unavailable
from dfs.protocol.messages.chunks import (
    FIRST_VERSION,
    Commit,
    CreateFromPatch,
    CreateFromPush,
    Lease,
    ReplicaState,
)
from dfs.protocol.messages.files import PlanWrite, WriteAt, WritePlan
from namenode.chunks.fencing import Fencing
from namenode.chunks.handles import new_handle
from namenode.chunks.locations import locate
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext
from namenode.files.old_chunks import Lingering
from namenode.metadata.changes import ChunkRewritten
from namenode.metadata.nodes import Chunk, File


class Spot(NamedTuple):
    """Where in a file an offset falls."""

    file: File
    position: int  # Among the file's chunks.
    chunk: Chunk | None  # None: just past a last chunk that is full.
    version: int
    offset: int  # Within the chunk.
    room: int


def find_spot(file: File, offset: int) -> Spot:
    within = offset
    for position, chunk in enumerate(file.chunks):
        reach = file.chunk_size if chunk is file.chunks[-1] else chunk.length
        if 0 <= within < reach and within <= chunk.length:
            return Spot(file, position, chunk, chunk.version, within, reach - within)
        within -= chunk.length
    if within:
        raise InvalidArgument(f"{file.path}: offset {offset} is outside its {file.size} bytes")
    return Spot(file, len(file.chunks), None, 0, 0, file.chunk_size)


class Rewrites:
    def __init__(self, context: NamenodeContext, fencing: Fencing) -> None:
        self._context = context
        self._fencing = fencing
        self._lingering = Lingering(context)

    async def trim_old_chunks(self) -> None:
        self._lingering.trim()

    async def plan(self, request: PlanWrite, caller: Principal) -> WritePlan:
        """The servers that hold the chunk are preferred: they can copy it from their own disks."""
        context = self._context
        async with context.file_lock(request.path):
            spot = await self._closed_spot(request.path, request.offset)
        holders = [s.id for s in context.servers.live_current(spot.chunk)] if spot.chunk else []
        size = spot.chunk.length if spot.chunk else 1
        servers = context.placer.place(size, spot.file.replication, request.avoid, holders)
        return WritePlan(spot.room, [server.peer for server in servers])

    async def write(self, request: WriteAt, caller: Principal) -> None:
        context = self._context
        async with context.file_lock(request.path):
            spot = await self._closed_spot(request.path, request.offset)
            if not 0 < request.length <= spot.room:
                raise Conflict(f"{request.path}: the chunk at {request.offset} has been cut off")
            servers = [
                server for server in context.servers.usable() if server.id in request.servers
            ]
            expected = context.placer.expected_to_take(spot.chunk.length if spot.chunk else 1)
            if not placement.is_safe(servers, spot.file.replication, expected):
                raise Unavailable("the servers that have the pushed bytes are no longer enough")
            length = max(spot.chunk.length if spot.chunk else 0, spot.offset + request.length)
            async with new_handle(context) as handle:
                await self._build(handle, servers, spot, request.push_id)
                if not self._still_holds(spot, request):
                    raise Unavailable(f"{request.path}: changed while a chunk was being rewritten")
                change = ChunkRewritten(request.path, spot.position, handle, length)
                context.log.record(change, request.request_id)
                for server in servers:
                    context.servers.assume(
                        server, handle, ReplicaState(handle, FIRST_VERSION, length)
                    )
                if spot.chunk:  # The entry has hidden it.
                    self._lingering.add(next(reversed(context.state.hidden.values())), spot.file)

    async def _closed_spot(self, path: str, offset: int) -> Spot:
        """Appends are stopped only for a write that reaches the chunk that takes them."""
        state = self._context.state
        self._context.safe_mode.require_not_safe_mode()
        state.check_writable(path)
        self._context.safe_mode.require_block_reports()
        await self._lingering.wait_for_deletions(path)
        while True:
            file = state.tree.file(path)
            last = file.chunks[-1] if file.chunks else None
            if not (last and last.open and offset >= file.size - last.length):
                return find_spot(file, offset)
            await self._fencing.close(last, last.version, "it is to be rewritten")

    def _still_holds(self, spot: Spot, request: WriteAt) -> bool:
        file = spot.file
        if self._context.state.tree.find(request.path) is not file:
            return False
        reaches_last = spot.position >= len(file.chunks) - 1
        if reaches_last and file.chunks and file.chunks[-1].open:
            return False
        return find_spot(file, request.offset) == spot

    async def _build(self, handle: int, servers: list[Server], spot: Spot, push_id: str) -> None:
        context = self._context
        await context.leases.grant_write_leases(
            [Lease(handle, FIRST_VERSION, [server.peer for server in servers])]
        )
        mutation: CreateFromPush | CreateFromPatch = CreateFromPush(push_id)
        if spot.chunk:
            mutation = CreateFromPatch(locate(spot.chunk, context.servers), spot.offset, push_id)
        if fault := await context.orders.send(
            servers[0], Commit(handle, mutation), exclude_on_failure=True
        ):
            context.orders.excluded.blame(fault)
            raise Unavailable(str(fault))
