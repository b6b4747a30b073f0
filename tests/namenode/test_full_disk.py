"""The namenode's own disk is full or hung, in the simulator."""

import asyncio

import pytest

from dfs.protocol.errors import NoSpace, NotFound, Unavailable
from dfs.protocol.messages.cluster import CollectGarbage, GetClusterStatus, TakeCheckpoint
from dfs.protocol.messages.files import MakeFolder, MakeFolders
from dfs.protocol.tasks import result_or_error
from dfs.protocol.timers import REQUEST_MEMORY_SECONDS
from namenode.log import checkpoints
from tests.simulator.scenario import (
    collect_now,
    contents,
    describe,
    events,
    replica_count,
    restart_namenode,
    up,
)
from tests.support import KIB, MIB

FULL = r"nn1: its disk is full \(the database's folder\)"


async def fill(sim, reserve_bytes=MIB):
    sim.database.fill_disk(reserve_bytes)
    await asyncio.sleep(sim.timers.role_lease_seconds)


async def test_reads_and_deletions_go_on_and_the_rest_waits_for_room(sim):
    client = await up(sim)
    await client.write("/file", b"data")
    await client.record_append("/log", b"one")
    sim.database.fill_disk(MIB)
    await restart_namenode(sim)
    assert await contents(client, "/log") == b"one"  # That takes a fence.
    for change in (client.write("/new", b"x"), client.record_append("/log", b"two")):
        with pytest.raises(NoSpace, match=FULL):
            await change
    assert "its disk is full" in (await describe(client)).troubles["nn1"]

    await client.delete("/file")
    await client.delete("/log")
    await collect_now(sim, client)
    assert replica_count(sim) == 0

    sim.database.limit_bytes = None
    await asyncio.sleep(sim.timers.role_lease_seconds)
    await client.write("/new", b"x")
    assert not (await describe(client)).troubles


async def test_a_retry_gets_the_answer_that_the_first_try_got(sim):
    client = await up(sim)
    await client.call(made := MakeFolder("/made", False))
    await fill(sim)
    await client.call(made)
    with pytest.raises(NoSpace):
        await client.call(refused := MakeFolder("/refused", False))
    sim.database.limit_bytes = None
    await asyncio.sleep(sim.timers.role_lease_seconds)
    with pytest.raises(NoSpace):
        await client.call(refused)


async def test_checkpoints_let_deletions_log_more_than_the_reserve_holds(sim):
    client = await up(sim, servers=2)
    await client.call(MakeFolders(paths := [f"/{n}{'x' * 200}" for n in range(100)]))
    await client.call(TakeCheckpoint())
    await fill(sim, 16 * KIB)
    for path in paths:
        await client.delete(path)
        await client.call(CollectGarbage((await describe(client)).log_position.position))
    assert len(events(sim, "checkpoint written")) > 1
    assert not events(sim, "stepped down")


async def test_a_reserve_that_recent_requests_have_spent_comes_back_when_they_expire(sim):
    client = await up(sim, servers=2)
    await client.write("/file", b"data")
    await fill(sim, 16 * KIB)
    while isinstance(error := await result_or_error(client.delete("/" + "x" * 200)), NotFound):
        pass
    assert "only reads work" in str(error)
    assert await contents(client, "/file") == b"data"
    await asyncio.sleep(REQUEST_MEMORY_SECONDS + 2 * checkpoints.SECONDS_BETWEEN_FREEINGS)
    await client.delete("/file")


async def test_refusals_cannot_use_up_the_reserve(sim):
    client = await up(sim)
    await client.write("/file", b"data")
    await fill(sim, 16 * KIB)
    for number in range(200):
        request = MakeFolder("/new", False, request_id=str(number))
        error = await result_or_error(client.host.call(sim.url, request))
        assert "its disk is full" in str(error)
    assert isinstance(error, Unavailable)
    await client.delete("/file")
    assert not events(sim, "stepped down")


async def test_a_hung_disk_is_named_even_to_a_caller_who_came_before_that_was_known(sim):
    client = await up(sim)
    sim.database.latency_seconds = 1e6
    change = asyncio.ensure_future(result_or_error(client.call(MakeFolder("/new", False))))
    await asyncio.sleep(sim.timers.heartbeat_seconds)
    with pytest.raises(Unavailable, match="nn1 cannot answer: its disk is hung"):
        await client.host.call(sim.url, GetClusterStatus(), 2 * sim.timers.role_lease_seconds)
    assert "its disk is hung" in str(await change)
