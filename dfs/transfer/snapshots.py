"""Copying inside the cluster: snapshots, gathered in an upload so that they appear at once."""

from dfs.client.client import Client
from dfs.protocol import paths
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.messages.files import Status
from dfs.protocol.tasks import map_concurrently
from dfs.transfer.progress import Copied
from dfs.transfer.put_plan import STAGED, check_vacant, plan_names

SNAPSHOTS_AT_ONCE = 16


async def clone(
    client: Client, sources: list[Status], target: str, *, into: bool, overwrite: bool
) -> Copied:
    own_names = [paths.name(source.path) for source in sources]
    plan, names = await plan_names(client, own_names, target, into=into, overwrite=overwrite)
    for source, name in zip(sources, names, strict=True):
        if paths.is_within(plan.final_path(name), source.path):
            raise InvalidArgument(f"{source.path}: cannot be copied onto or into itself")
    await check_vacant(client, plan, names)
    async with client.upload().attempt() as upload:
        await map_concurrently(
            zip(sources, names, strict=True),
            lambda pair: client.snapshot(pair[0].path, paths.join(upload.folder, pair[1])),
            limit=SNAPSHOTS_AT_ONCE,
        )
        sizes = [entry.size async for entry in client.walk(upload.folder) if not entry.is_folder]
        await upload.finish(STAGED, target, plan.if_exists)
    return Copied(len(sizes), sum(sizes))
