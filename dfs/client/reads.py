"""Reading a file: ask the namenode once where its chunks lie, then only chunkservers (GFS 2.4)."""

from msgspec.structs import replace

from dfs.client.connection import ClusterConnection, RetryBudget, naming_path
from dfs.protocol.checksums import block_start
from dfs.protocol.errors import Damaged, InvalidArgument, NotFound, Unavailable
from dfs.protocol.fetch import MemorySink, Sink
from dfs.protocol.messages.files import FileLayout, LocateChunk
from dfs.protocol.tasks import map_concurrently

CHUNKS_IN_FLIGHT = 4


async def read(link: ClusterConnection, layout: FileLayout, offset: int, length: int) -> memoryview:
    """Up to `length` bytes of the file as it was when it was located."""
    if offset < 0 or length < 0:
        raise InvalidArgument(f"{layout.status.path}: an offset or length cannot be negative")
    end = min(offset + length, layout.status.size)
    if end <= offset:
        return memoryview(b"")
    first, last = layout.chunk_at(offset), layout.chunk_at(end - 1)
    # Only whole blocks can be checked, so the buffer begins where the first block does.
    origin = layout.chunks[first].offset + block_start(offset - layout.chunks[first].offset)
    buffer = memoryview(bytearray(end - origin))

    async def read_part(index: int) -> None:
        chunk = layout.chunks[index]
        start = max(origin - chunk.offset, 0)
        sink = MemorySink(buffer[chunk.offset + start - origin :], start)
        await read_chunk(link, layout, index, start, min(end - chunk.offset, chunk.length), sink)

    await map_concurrently(range(first, last + 1), read_part, limit=CHUNKS_IN_FLIGHT)
    return buffer[offset - origin :]


async def read_chunk(
    link: ClusterConnection, layout: FileLayout, index: int, start: int, end: int, sink: Sink
) -> None:
    """If the known locations fail, new ones are fetched, and kept in `layout` for later reads."""
    patience, relocated = RetryBudget(link), False
    with naming_path(layout.status.path):
        while True:
            chunk = layout.chunks[index]
            try:
                await link.fetcher.fetch(chunk, start, end, sink)
                return
            except Damaged as error:
                if relocated:
                    raise Damaged(f"{error}; see `dfs fsck`") from None
            except Unavailable as error:
                await patience.wait(error)
            try:
                fresh = await link.call(LocateChunk(chunk.handle), patience)
            except NotFound:
                raise NotFound("deleted or rewritten since it was opened; open it again") from None
            layout.chunks[index] = replace(fresh, offset=chunk.offset, length=chunk.length)
            relocated = True
