"""A trial of the file system: clients work while faults strike, and then everything is checked.

The seed decides everything, so the same seed on the same code gives the same trace.
"""

import asyncio
from collections.abc import Collection

from dfs.protocol.messages.cluster import ClusterSettings
from namenode.policies import Policies
from simulator.checkers.expiry import check_nothing_expired_early
from simulator.checkers.final_state import check_replay, has_no_garbage, is_fully_replicated
from simulator.checkers.linearizability import check_linearizable
from simulator.cluster import SimCluster
from simulator.faults.injector import FaultInjector
from simulator.trials.full_namenode import work_beside_a_full_namenode
from simulator.trials.result import TrialResult
from simulator.trials.sick_node import work_beside_a_sick_node
from simulator.workloads.files import PATHS, Workload
from simulator.workloads.history import Operation
from simulator.workloads.trees import SLOW_PACE, TreeClient

FAULT_SECONDS = 20.0
TREE_CHANCE = 0.3  # The chance that a run also has a client that changes whole trees.
SICK_NODE = ("sick node",)
SICK_NODE_SHARE = 0.1  # The share of runs with one bad disk in place of many short faults.
FULL_NAMENODE_SHARE = 0.04  # The share of runs in which only the namenode's disk is full.


def run_trial(seed: int, only: Collection[str] = ()) -> TrialResult:
    """Run one trial. `only` names the kinds of fault to inject, or is `SICK_NODE`; by default
    the seed chooses them."""
    cluster = SimCluster(seed)
    # Small chunks give many chunk boundaries. Large ones have several checksum blocks, and their
    # bytes go along the push chain.
    chunk_size = cluster.rng.choice([1 << 10, 1 << 10, 4 << 10, 160 << 10])
    workload = Workload(cluster, chunk_size, pause_seconds=cluster.rng.choice([0.4, 0.8, 2]))
    failure = None
    try:
        cluster.loop.run(_trial(cluster, workload, chunk_size, only))
    except Exception as error:
        failure = error
    operations = sum(op.kind != "touch" for op in workload.history)
    return TrialResult(seed, failure, cluster.trace, operations, cluster.loop.now)


async def _trial(
    cluster: SimCluster, workload: Workload, chunk_size: int, only: Collection[str]
) -> None:
    rng = cluster.rng
    replication = rng.choice([1, 2, 2, 2, 3, 3, 3, 3, 3, 3])
    settings = ClusterSettings(chunk_size, replication, retention_seconds=rng.choice([5, 1000]))
    operator = await cluster.up(
        rng.randint(3, 5),
        rng.choice([1, 2, 2, 3]),
        settings,
        shadows=rng.choice([0, 1, 1, 2]),
        policies=Policies(deferred_pace=SLOW_PACE),
    )
    changing_trees = None
    if rng.random() < TREE_CHANCE:
        await (trees := TreeClient(cluster)).make_first_tree()
        changing_trees = asyncio.ensure_future(trees.work(FAULT_SECONDS))
    for number in range(1, 4):
        cluster.add(f"client{number}", "", workload.run_client)
    for machine in cluster.machines.values():
        machine.clock_rate = rng.uniform(0.95, 1.05)  # It applies from the machine's next start.

    faults = FaultInjector(cluster, operator)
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
    await cluster.until(lambda: is_fully_replicated(cluster, operator), "full replication", every=2)
    for path in PATHS:
        await workload.perform(operator, last := Operation("operator", "read", path))
        assert last.known, f"{path} cannot be read although the faults have ended"
    check_linearizable(workload.history)
    await cluster.until(
        lambda: has_no_garbage(cluster, operator), "the garbage to be collected", every=2
    )
    await check_replay(cluster)
    check_nothing_expired_early(cluster)
    cluster.check()
