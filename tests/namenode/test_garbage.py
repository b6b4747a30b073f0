"""Lazy garbage collection (GFS 4.4), and the rule that nothing is destroyed on a guess."""

import asyncio
import copy

import pytest

from dfs.protocol.errors import AlreadyExists, DfsError, NotFound
from dfs.protocol.messages.cluster import CollectGarbage, LeaveSafeMode, ListHidden
from simulator.cluster import NAMENODE
from simulator.world.database import SimDatabase
from tests.simulator.scenario import (
    another_client,
    collect_now,
    contents,
    describe,
    replica_count,
    restart_namenode,
    up,
)


async def restart_with(sim, database):
    sim.cut_power(NAMENODE)
    sim.database = database
    sim.start(NAMENODE)
    await asyncio.sleep(60)


async def test_a_deleted_file_is_hidden_for_the_retention_and_then_goes(sim):
    client = await up(sim, retention_seconds=100)
    await client.write("/a", b"data")
    await client.delete("/a")
    await asyncio.sleep(90)
    (hidden,) = await client.call(ListHidden())
    assert (hidden.path, hidden.reason, hidden.expires_at - hidden.hidden_at) == (
        "/a",
        "deleted",
        100,
    )
    assert await client.listdir("/") == []
    assert await contents(client, hidden.hidden_name) == b"data"
    await asyncio.sleep(20)
    assert replica_count(sim) == 0
    with pytest.raises(NotFound):
        await client.undelete("/a")


async def test_undelete_brings_back_the_latest_and_replaces_nothing(sim):
    client = await up(sim)
    for data in (b"1", b"2", b"3"):
        await client.write("/d/a", data, "replace")
    with pytest.raises(AlreadyExists):
        await client.undelete("/d/a")
    await client.undelete("/d/a", "/two")
    await client.delete("/d", recursive=True)
    await client.undelete("/d/a")
    await collect_now(sim, client)
    assert [await contents(client, path) for path in ("/two", "/d/a")] == [b"2", b"1"]
    assert replica_count(sim) == 6


async def test_a_server_that_was_away_deletes_its_orphans_when_it_returns(sim):
    client = await up(sim, servers=3)
    await client.write("/a", b"data")
    sim.kill("cs1")
    await client.delete("/a")
    await collect_now(sim, client)
    await restart_namenode(sim)
    assert replica_count(sim) == 1
    sim.start("cs1")
    await asyncio.sleep(10)
    assert replica_count(sim) == 0


async def test_a_large_tree_is_purged_in_steps_and_cannot_come_back_in_part(sim, monkeypatch):
    monkeypatch.setattr("namenode.files.garbage.PURGE_STEPS", 4)
    client = await up(sim)
    for number in range(10):
        await client.write(f"/tree/{number}", b"x")
    await client.delete("/tree", recursive=True)
    step = await client.call(CollectGarbage((await describe(client)).log_position.position))
    assert (step.entries, step.size, step.more) == (0, 4, True)
    with pytest.raises(NotFound):
        await client.undelete("/tree")
    await restart_namenode(sim)
    await asyncio.sleep(15)
    assert replica_count(sim) == 0


async def test_an_empty_database_deletes_nothing_and_the_right_one_has_it_all_back(sim):
    client = await up(sim)
    await client.write("/a", b"data")
    right = sim.database
    await restart_with(sim, SimDatabase())
    assert "Nothing has been deleted" in (await client.fetch_cluster_info()).warnings[0]
    await collect_now(sim, client)
    await restart_with(sim, right)
    assert (await client.fetch_cluster_info()).warnings == []
    assert (await contents(client, "/a"), replica_count(sim)) == (b"data", 3)


@pytest.mark.parametrize("since", ["a restart", "a heartbeat", "no time at all"])
async def test_an_older_database_deletes_nothing(sim, since):
    client = await up(sim, servers=3, retention_seconds=20)
    await client.write("/undeleted", b"one")
    await client.delete("/undeleted")
    await asyncio.sleep(2)
    older = copy.deepcopy(sim.database)
    if since == "a restart":
        await restart_namenode(sim)
    await client.undelete("/undeleted")
    await client.write("/new", b"two")
    await asyncio.sleep(2 if since == "a heartbeat" else 0)
    newest = sim.database
    await restart_with(sim, older)
    await restart_namenode(sim)
    assert "older copy" in (await describe(client)).warnings[0]
    with pytest.raises(DfsError, match="dfs admin release"):
        await collect_now(sim, client)
    await restart_with(sim, newest)
    assert (await describe(client)).warnings == []
    assert [await contents(client, path) for path in ("/undeleted", "/new")] == [b"one", b"two"]
    assert replica_count(sim) == 6


async def test_after_a_release_forgotten_chunks_are_hidden_and_handles_are_not_reused(sim):
    client = await up(sim)
    await client.record_append("/log", b"one ")
    older = copy.deepcopy(sim.database)
    await asyncio.sleep(4 * sim.timers.lease_seconds)
    await client.record_append("/log", b"two ")
    await client.write("/forgotten", b"old")
    await restart_with(sim, older)
    await client.call(LeaveSafeMode("/lost"))
    await client.write("/new", b"new")
    await client.record_append("/log", b"three")
    assert await contents(client, "/new") == b"new"
    assert await contents(client, "/log") == b"one two three"
    await client.undelete("/lost")
    assert [await contents(client, found.path) for found in await client.listdir("/lost")] == [
        b"old"
    ]
    for path in ("/new", "/log"):
        await client.delete(path)
    await collect_now(sim, client)
    assert replica_count(sim) == 3


@pytest.mark.parametrize("put_back", [False, True])
async def test_an_older_database_does_not_take_a_stale_replica_for_the_longest(sim, put_back):
    client = await up(sim)
    await client.record_append("/log", b"first ")
    older, chunk = copy.deepcopy(sim.database), (await client.locate("/log")).chunks[0]
    doomed, other = await another_client(sim, "doomed"), await another_client(sim)
    for peer in chunk.replicas:
        if peer.id != chunk.primary:
            sim.fabric.cut(chunk.primary, peer.id)
    doomed.host.clock.spawn(doomed.record_append("/log", b"never acknowledged"))
    await asyncio.sleep(0.1)
    doomed.host.clock.kill()
    sim.cut_power(chunk.primary)
    await asyncio.sleep(sim.timers.dead_after_seconds + 4 * sim.timers.lease_seconds)
    await other.record_append("/log", b"second")
    newest = sim.database
    sim.cut_power(NAMENODE)
    sim.fabric.heal_all()
    sim.start(chunk.primary)
    await restart_with(sim, older)
    if put_back:
        await restart_with(sim, newest)
    await client.call(LeaveSafeMode("/lost"))
    assert await contents(client, "/log") == b"first second"
