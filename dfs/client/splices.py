"""Joining files and cutting them short, both by giving a file another list of chunks."""

from dfs.client import reads
from dfs.client.client import Client
from dfs.client.connection import naming_path
from dfs.client.uploads import Upload
from dfs.protocol import paths
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.messages.files import FileLayout, Splice


async def concat(client: Client, path: str, sources: list[str]) -> None:
    """Move the chunks of `sources` to the end of a file. The sources go in the same step."""
    await client.link.change(Splice(path, sources), path)


async def truncate(client: Client, layout: FileLayout, length: int) -> None:
    """What stays of the chunk that is cut is written again as a new one."""
    status, path = layout.status, layout.status.path
    if length > status.size:
        raise InvalidArgument(f"{path}: cannot be truncated to more than its {status.size} bytes")
    if length == status.size:
        return
    chunk = layout.chunks[layout.chunk_at(length)]
    kept = await reads.read(client.link, layout, chunk.offset, length - chunk.offset)
    with naming_path(path):
        async with Upload(client.link).attempt() as upload:
            tail = paths.join(upload.folder, "tail")
            await client.write(tail, kept, "fail", status.replication, status.chunk_size)
            await client.link.change(Splice(path, [tail], chunk.handle, chunk.offset), path)
