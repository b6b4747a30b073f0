"""Writing at an offset, a chunk at a time: push the bytes, then have the namenode swap them in."""

from dfs.client.connection import ClusterConnection, RetryBudget, naming_path, unknown_outcome
from dfs.client.uploads import push
from dfs.protocol.errors import Conflict, DfsError, Unavailable, WrongCluster
from dfs.protocol.messages.files import PlanWrite, WriteAt, WritePlan
from dfs.protocol.push import MemorySource


async def write_at(link: ClusterConnection, path: str, offset: int, data: memoryview) -> None:
    with naming_path(path):
        while data:
            written = await _write_some(link, path, offset, data)
            offset, data = offset + written, data[written:]


async def _write_some(link: ClusterConnection, path: str, offset: int, data: memoryview) -> int:
    """Write as much as lies in one chunk. The bytes are pushed anew for each try, but the request
    keeps its id, so a write whose reply was lost is not made a second time over a later one."""
    patience = RetryBudget(link)

    async def plan() -> WritePlan:
        return await link.call_avoiding(lambda avoid: PlanWrite(path, offset, avoid), patience)

    planned = await plan()
    piece = MemorySource(data[: planned.room])
    request = WriteAt(path, offset, piece.length, "", [])
    stamp = link.stamper(request)
    while True:
        try:
            request.push_id = await push(link, planned.servers, piece, None)
            request.servers = [peer.id for peer in planned.servers]
            await link.host.call(link.url, stamp())
            return piece.length
        except Conflict:
            return 0
        except (Unavailable, WrongCluster) as failure:
            try:
                await patience.wait(failure)
                planned = await plan()
            except DfsError as error:
                if request.request_id:
                    raise unknown_outcome(path, error) from error
                raise
