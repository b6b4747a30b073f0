"""The operation log: durability, group commit, retries, checkpoints and damage (GFS 2.6.3)."""

import asyncio

import pytest

from dfs.protocol.errors import AlreadyExists, Damaged, NotFound, OutcomeUnknown
from dfs.protocol.messages.cluster import TakeCheckpoint
from dfs.protocol.messages.files import MakeFolder, Rename
from dfs.protocol.timers import REQUEST_MEMORY_SECONDS
from namenode.chunkservers.heartbeats import HeartbeatHandler
from namenode.log import checkpoints, image
from namenode.log.replay import recover
from simulator.cluster import NAMENODE
from simulator.world.database import SimLogStore
from simulator.world.loop import Process
from tests.simulator.scenario import (
    CHUNK,
    another_client,
    contents,
    describe,
    events,
    restart_namenode,
    up,
)


async def test_changes_that_arrive_together_share_a_write(sim, monkeypatch):
    client, batches, commit = await up(sim), [], sim.database.commit
    monkeypatch.setattr(
        sim.database, "commit", lambda *args: batches.append(len(args[2].entries)) or commit(*args)
    )
    await asyncio.gather(*(client.mkdir(f"/{n}") for n in range(200)))
    assert sum(batches) == 200
    assert len(batches) <= 5


async def test_neither_a_read_nor_an_error_reveals_what_is_not_durable(sim):
    client, reader = await up(sim), await another_client(sim)
    sim.database.latency_seconds = 1e6
    making = asyncio.ensure_future(client.mkdir("/a"))
    await asyncio.sleep(0.1)
    assert sim.context.state.tree.find("/a")
    looking = asyncio.ensure_future(reader.stat("/a"))
    clashing = asyncio.ensure_future(reader.mkdir("/a", parents=False))
    await asyncio.sleep(2)
    assert not (making.done() or looking.done() or clashing.done())


@pytest.mark.parametrize("checkpoint", [False, True])
async def test_a_retry_repeats_the_first_outcome_across_a_restart(sim, checkpoint):
    client = await up(sim)
    succeeded, failed = Rename("/a", "/b", request_id="one"), Rename("/c", "/d", request_id="two")
    await client.mkdir("/a")
    await client.call(succeeded)
    with pytest.raises(NotFound):
        await client.call(failed)
    for name in ("/a", "/c"):
        await client.mkdir(name)
    if checkpoint:
        await client.call(TakeCheckpoint())
    await restart_namenode(sim)
    await client.call(succeeded)
    with pytest.raises(NotFound):
        await client.call(failed)
    assert [entry.path for entry in await client.listdir("/")] == ["/a", "/b", "/c"]


async def test_a_retry_after_ten_minutes_is_told_that_the_outcome_is_unknown(sim):
    client = await up(sim, servers=1)
    stamp = client.connection.prepare(MakeFolder("/a", parents=False))
    await client.host.call(NAMENODE, stamp())
    await asyncio.sleep(REQUEST_MEMORY_SECONDS - 1)
    await client.host.call(NAMENODE, stamp())
    await asyncio.sleep(120)
    with pytest.raises(OutcomeUnknown):
        await client.host.call(NAMENODE, stamp())
    assert not sim.context.state.outcomes


async def test_a_failed_commit_makes_it_step_down_and_reload(sim):
    client = await up(sim)
    sim.database.failing = True
    making = asyncio.ensure_future(client.mkdir("/a", parents=False))
    await asyncio.sleep(3)
    sim.database.failing = False
    await making
    assert events(sim, "stepped down")
    assert (await describe(client)).epoch_number > 1
    with pytest.raises(AlreadyExists):
        await client.mkdir("/a", parents=False)


async def test_checkpoints_are_taken_by_themselves_and_bound_the_log(sim, monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_STEPS_BETWEEN", 50)
    monkeypatch.setattr(image, "PAGE_ITEMS", 20)
    client = await up(sim)
    for number in range(100):
        await client.write(f"/{number}", b"%d" % number)
        await asyncio.sleep(0.2)
    assert len(sim.database.rows) < 200 < (await describe(client)).log_position.position / 2
    await client.call(TakeCheckpoint())
    assert len(sim.database.pages) == sim.database.checkpoint.pages
    await restart_namenode(sim)
    assert [await contents(client, f"/{n}") for n in range(100)] == [b"%d" % n for n in range(100)]


@pytest.mark.parametrize("harm", ["flipped entry", "missing entry", "flipped page", "missing page"])
async def test_damage_is_refused_not_skipped(sim, harm):
    client = await up(sim)
    position = await client.call(TakeCheckpoint())
    for name in ("/a", "/b"):
        await client.mkdir(name)
    rows, key = sim.database.rows, position + 1
    if "page" in harm:
        rows, key = sim.database.pages, (position, 0)
    row = rows.pop(key)
    if "flipped" in harm:
        rows[key] = row._replace(body=row.body[:-1] + bytes([row.body[-1] ^ 1]))
    with pytest.raises(Damaged, match="damaged or missing"):
        await recover(SimLogStore(sim.database, Process(sim.loop, "x"), sim.rng))


async def test_a_running_namenode_replaces_a_damaged_log_from_memory(sim):
    client = await up(sim)
    await client.write("/a", b"data")
    sim.database.rows[3] = sim.database.rows[3]._replace(body=b"rot")
    await client.call(TakeCheckpoint())
    await restart_namenode(sim)
    assert events(sim, "log damaged")
    assert await contents(client, "/a") == b"data"


async def test_after_a_start_a_reader_does_not_wait_for_whole_reports(sim, monkeypatch):
    client = await up(sim)
    await client.write("/many", bytes(40 * CHUNK))
    await client.write("/last", b"data")
    monkeypatch.setattr("chunkserver.block_report.REPLICAS_PER_PAGE", 1)
    answer = HeartbeatHandler.heartbeat

    async def slowly(*arguments):
        await asyncio.sleep(0.5)
        return await answer(*arguments)

    monkeypatch.setattr(HeartbeatHandler, "heartbeat", slowly)
    await restart_namenode(sim)
    assert await contents(client, "/last") == b"data"
    assert (await describe(client)).awaited


async def test_a_log_that_has_lost_its_end_is_replaced_from_memory(sim):
    client = await up(sim)
    await client.mkdir("/a")
    del sim.database.rows[max(sim.database.rows)]
    await client.call(TakeCheckpoint())
    await restart_namenode(sim)
    assert (await client.stat("/a")).is_folder
