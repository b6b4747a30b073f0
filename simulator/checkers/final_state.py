"""Checks of the state in which a cluster must end up, once the faults have stopped."""

from collections import Counter
from collections.abc import Iterator

from dfs.client.client import Client
from dfs.client.fsck import fsck
from dfs.protocol.errors import DfsError
from dfs.protocol.messages.chunks import replica_file
from dfs.protocol.messages.cluster import CollectGarbage, Drain, GetClusterStatus
from dfs.protocol.requests import encode
from namenode.log import image
from namenode.log.replay import recover
from simulator.cluster import NAMENODE, SimCluster
from simulator.workloads.files import PATHS
from simulator.world.database import SimLogStore
from simulator.world.loop import Process


async def is_fully_replicated(cluster: SimCluster, operator: Client) -> bool:
    """Whether every chunk has all its replicas, and each passes its checksums. It first ends any
    drain that the operator left."""
    try:
        for server in (await operator.call(GetClusterStatus())).servers:
            if server.draining:
                await operator.call(Drain(server.peer.id, draining=False))
        await operator.stat_all(PATHS)
        return (await fsck(operator, "/", deep=True)).healthy
    except DfsError:
        return False


async def has_no_garbage(cluster: SimCluster, operator: Client) -> bool:
    """Ask for garbage collection, and say whether the disks hold exactly the replicas that the
    files call for."""
    if not await is_fully_replicated(cluster, operator):
        return False
    status = await operator.call(GetClusterStatus())
    await operator.call(CollectGarbage(status.log_position.position))
    chunks = cluster.context.state.chunks.values()
    platters = [cluster.machines[name].platter for name in cluster.servers()]
    held = Counter(name for p in platters for name in p.files if name.endswith(".chunk"))
    return held == {replica_file(chunk.handle): chunk.replication for chunk in chunks}


async def check_replay(cluster: SimCluster) -> None:
    """Check that a restart would load from the log exactly what the namenode has in memory."""
    context = cluster.context
    await context.log.durable()
    live, position = _contents(image.items(context.state)), context.state.position
    store = SimLogStore(cluster.database, Process(cluster.loop, NAMENODE), cluster.rng)
    replay = await recover(store, position, context.state.deferred.pace)
    assert _contents(image.items(replay.state)) == live, "replay differs"


def _contents(items: Iterator[image.Item]) -> list[bytes]:
    return sorted(encode(item) for item in items if not isinstance(item, image.OutcomeItem))
