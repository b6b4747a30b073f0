"""A whole file's CRC32C, composed from the checksums of its blocks, so that no data has to move.

It is what HDFS calls COMPOSITE-CRC32C: the same for equal bytes, however they are cut into chunks.
"""

import functools
import struct

from crc32c import crc32c

from dfs.client.client import Client, batches
from dfs.protocol import checksums
from dfs.protocol.checksums import BLOCK_BYTES
from dfs.protocol.errors import DfsError
from dfs.protocol.messages.chunks import ChunkLocation, ReadReplicaJournal
from dfs.protocol.messages.files import FileLayout
from dfs.protocol.tasks import gather_or_cancel, result_or_error

ALGORITHM = "COMPOSITE-CRC32C"
CHUNKS_AT_ONCE = 4
_ZEROS = memoryview(bytes(BLOCK_BYTES))


async def file_checksum(client: Client, layout: FileLayout) -> int:
    crc = 0
    for chunks in batches(layout.chunks, CHUNKS_AT_ONCE):
        found = await gather_or_cancel(
            *(_block_checksums(client, layout, chunk) for chunk in chunks)
        )
        for chunk, blocks in zip(chunks, found, strict=True):
            for index, (block,) in enumerate(struct.iter_unpack(">I", blocks)):
                crc = _joined(crc, block, min(BLOCK_BYTES, chunk.length - index * BLOCK_BYTES))
    return crc


def _joined(first: int, second: int, second_bytes: int) -> int:
    """A CRC is linear: go on over zeros, then swap their share for that of the real bytes."""
    return crc32c(_ZEROS[:second_bytes], first, gil_release_mode=0) ^ _blank(second_bytes) ^ second


@functools.lru_cache(maxsize=8)
def _blank(length: int) -> int:
    return crc32c(_ZEROS[:length])


async def _block_checksums(client: Client, layout: FileLayout, chunk: ChunkLocation) -> bytes:
    """What no replica can tell is read, which waits, relocates and fails as any read does."""
    told, end = b"", 0
    excluded = client.connection.excluded.servers()
    for peer in (peer for peer in chunk.replicas if peer.id not in excluded):
        history = await result_or_error(
            client.call_server(peer, ReadReplicaJournal(chunk.handle, chunk.version))
        )
        if isinstance(history, DfsError):
            client.connection.excluded.add(peer.id)
        elif history.length == chunk.length:
            return history.checksums
        elif history.length > chunk.length:  # Appended to since, which changed the last block.
            end = checksums.block_start(chunk.length)
            told = checksums.covering(history.checksums, 0, end)
            break
    rest = await client.read(layout, chunk.offset + end, chunk.length - end)
    return told + checksums.block_checksums(rest)
