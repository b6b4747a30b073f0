"""One trial: clients work while faults strike, the faults stop, and everything is checked.

The seed decides all of it, so the same seed on the same code gives the same trace.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dfs.client.client import Client
from dfs.client.fsck import fsck
from dfs.protocol.errors import DfsError
from dfs.protocol.events import Event
from dfs.protocol.messages.chunks import replica_file
from dfs.protocol.messages.cluster import ClusterSettings, CollectGarbage, Drain, GetClusterStatus
from dfs.protocol.requests import encode
from namenode.log import image
from namenode.log.replay import recover
from simulator.checkers import model
from simulator.checkers.expiry import check_nothing_expired_early
from simulator.checkers.model import Operation
from simulator.cluster import NAMENODE, SimCluster
from simulator.faults.injector import Faults
from simulator.trials.full_namenode import work_beside_a_full_namenode
from simulator.trials.sick_node import work_beside_a_sick_node
from simulator.workloads.files import PATHS, Workload
from simulator.workloads.trees import TreeClient, tiny_slices
from simulator.world.database import SimLogStore
from simulator.world.loop import Process

FAULT_SECONDS = 20.0
TREE_CHANCE = 0.3  # That a run also has a client that changes whole trees.
SICK_NODE = ("sick node",)
SICK_NODE_SHARE = 0.1  # Of the runs, those with one lasting fault in place of many short ones.
FULL_NAMENODE_SHARE = 0.04  # The same, where the fault is the namenode's full disk.


class Trial(NamedTuple):
    seed: int
    failure: BaseException | None
    trace: list[Event]
    operations: int
    seconds: float  # Virtual ones.


def run_trial(seed: int, only: Collection[str] = ()) -> Trial:
    """`only` names the kinds of fault to try, or is `SICK_NODE`. By default the seed chooses."""
    cluster = SimCluster(seed)
    # Small chunks give many chunk boundaries. Large ones have several blocks, and are pushed.
    chunk_size = cluster.rng.choice([1 << 10, 1 << 10, 4 << 10, 160 << 10])
    workload = Workload(cluster, chunk_size, pause_seconds=cluster.rng.choice([0.4, 0.8, 2]))
    failure = None
    try:
        with tiny_slices():
            cluster.loop.run(_trial(cluster, workload, chunk_size, only))
    except Exception as error:
        failure = error
    operations = sum(op.kind != "touch" for op in workload.history)
    return Trial(seed, failure, cluster.trace, operations, cluster.loop.now)


async def _trial(
    cluster: SimCluster, workload: Workload, chunk_size: int, only: Collection[str]
) -> None:
    rng = cluster.rng
    replication = rng.choice([1, 2, 2, 2, 3, 3, 3, 3, 3, 3])
    settings = ClusterSettings(chunk_size, replication, retention_seconds=rng.choice([5, 1000]))
    operator = await cluster.up(
        rng.randint(3, 5), rng.choice([1, 2, 2, 3]), settings, shadows=rng.choice([0, 1, 1, 2])
    )
    changing_trees = None
    if rng.random() < TREE_CHANCE:
        await (trees := TreeClient(cluster)).plant()
        changing_trees = asyncio.ensure_future(trees.work(FAULT_SECONDS))
    for number in range(1, 4):
        cluster.add(f"client{number}", "", workload.run_client)
    for machine in cluster.machines.values():
        machine.clock_rate = rng.uniform(0.95, 1.05)  # From its next start.

    faults = Faults(cluster, operator)
    draw = rng.random() if settings.replication > 1 and not only else 1.0
    if draw < SICK_NODE_SHARE or (only == SICK_NODE and settings.replication > 1):
        await work_beside_a_sick_node(cluster, operator)
    elif draw < SICK_NODE_SHARE + FULL_NAMENODE_SHARE:
        await work_beside_a_full_namenode(cluster, operator)
    else:
        await faults.inject(FAULT_SECONDS, may_lose_database=True, only=only)
    await faults.heal()
    workload.stopping = True

    async def clients_are_done() -> bool:
        return not workload.working and (not changing_trees or changing_trees.done())

    await cluster.until(clients_are_done, "the clients to finish")
    if changing_trees:
        changing_trees.result()
        await trees.check_all()
    await cluster.until(lambda: _is_whole(cluster, operator), "full replication", every=2)
    for path in PATHS:
        await workload.perform(operator, last := Operation("operator", "read", path))
        assert last.known, f"{path} cannot be read although the faults have ended"
    model.check(workload.history)
    await cluster.until(lambda: _is_tidy(cluster, operator), "the garbage to be collected", every=2)
    await _check_replay(cluster)
    check_nothing_expired_early(cluster)
    cluster.check()


async def _is_whole(cluster: SimCluster, operator: Client) -> bool:
    try:
        for server in (await operator.link.call(GetClusterStatus())).servers:
            if server.draining:
                await operator.link.call(Drain(server.peer.id, draining=False))
        await operator.stat_all(PATHS)
        return (await fsck(operator, "/", deep=True)).healthy
    except DfsError:
        return False


async def _is_tidy(cluster: SimCluster, operator: Client) -> bool:
    """Whether the disks hold exactly the replicas that the files call for, and nothing else."""
    if not await _is_whole(cluster, operator):
        return False
    status = await operator.link.call(GetClusterStatus())
    await operator.link.call(CollectGarbage(status.mark.position))
    chunks = cluster.core.state.chunks.values()
    platters = [cluster.machines[name].platter for name in cluster.servers()]
    held = Counter(name for p in platters for name in p.files if name.endswith(".chunk"))
    return held == {replica_file(chunk.handle): chunk.replication for chunk in chunks}


async def _check_replay(cluster: SimCluster) -> None:
    """What a restart would load is what the namenode has in memory."""
    core = cluster.core
    await core.log.durable()
    live, position = _contents(image.items(core.state)), core.state.position
    store = SimLogStore(cluster.database, Process(cluster.loop, NAMENODE), cluster.rng)
    replay = await recover(store, position)
    assert _contents(image.items(replay.state)) == live, "replay differs"


def _contents(items: Iterator[image.Item]) -> list[bytes]:
    return sorted(encode(item) for item in items if not isinstance(item, image.OutcomeItem))
