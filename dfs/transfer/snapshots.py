"""`cp` inside the cluster. It moves no data, so it needs the folder rules but not the engine.

Each source becomes a snapshot (GFS 3.4). They gather in one upload, so that they appear at once.
"""

from collections.abc import Sequence

from dfs.client.client import Client
from dfs.protocol import paths
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.messages.files import Status
from dfs.protocol.tasks import map_concurrently
from dfs.transfer.options import CopyOptions
from dfs.transfer.plan import CopyItem, CopySource, look_at_targets, place_sources, target_at
from dfs.transfer.progress import Copied
from dfs.transfer.stores.cluster import ClusterStore, entry_of
from dfs.transfer.writers.cluster import staging_for

SNAPSHOTS_AT_ONCE = 16


async def copy_by_snapshot(
    client: Client, sources: Sequence[Status], target: str, *, into: bool, overwrite: bool
) -> Copied:
    """Copy files and folders to `target`, or into it if it is a folder or `into` is set."""
    if not sources:
        return Copied(0, 0)
    store = ClusterStore(client, exact=False)
    named = [CopySource(store, entry_of(one), paths.name(one.path)) for one in sources]
    tops = place_sources(named, await target_at(store, target, into), resumable=False)
    for top in tops:
        if paths.is_within(top.target_path, top.entry.path):
            raise InvalidArgument(f"{top.entry.path}: cannot be copied onto or into itself")
    await look_at_targets(tops, store, CopyOptions(overwrite))
    async with staging_for(client, tops[0], overwrite) as staged:
        folder = staged.upload.folder

        async def snapshot(top: CopyItem) -> None:
            name = staged.name_of(top.target_path)
            await client.snapshot(top.entry.path, paths.join(folder, name))

        await map_concurrently(tops, snapshot, limit=SNAPSHOTS_AT_ONCE)
        sizes = [entry.size async for entry in client.walk(folder) if not entry.is_folder]
    return Copied(len(sizes), sum(sizes))
