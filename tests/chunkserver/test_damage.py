"""Damage is never served, is found, and is mended (GFS 5.2)."""

import asyncio

import pytest
from msgspec.structs import replace

from chunkserver.replica_files import journal_file
from chunkserver.scrubber import SCRUB_BYTES_PER_SECOND
from chunkserver.staging import STAGING_FOLDER
from dfs.client.fsck import fsck
from dfs.protocol.checksums import BLOCK_BYTES, block_checksums
from dfs.protocol.errors import Damaged
from dfs.protocol.messages.chunks import replica_file
from dfs.protocol.push import MemorySource
from simulator.cluster import TIMERS
from tests.simulator.scenario import contents, events, flip, healthy, ids, on_disk, up
from tests.support import MIB, noise

DATA = noise(3 * BLOCK_BYTES + 10)


async def one_chunk(sim, scrub=1e6):
    sim.timers = replace(TIMERS, scrub_rest_seconds=scrub)
    client = await up(sim, chunk_size=MIB)
    await client.write("/a", DATA)
    return client, (await client.locate("/a")).chunks[0]


async def test_a_reader_moves_on_and_its_report_gets_the_replica_replaced(sim):
    client, chunk = await one_chunk(sim)
    layout = await client.locate("/a")
    flip(sim, layout.chunks[0].replicas[0].id, chunk.handle, BLOCK_BYTES + 1)
    assert await client.read(layout, 0, len(DATA)) == DATA
    await asyncio.sleep(20)
    assert list(on_disk(sim, chunk.handle).values()) == [DATA] * 3


async def test_a_chunk_is_read_and_rebuilt_from_replicas_that_are_all_damaged(sim):
    client, chunk = await one_chunk(sim)
    for block, server in enumerate(ids(chunk.replicas)):
        flip(sim, server, chunk.handle, block * BLOCK_BYTES)
    assert (await fsck(client, "/", deep=True)).corrupt == 1
    assert await contents(client, "/a") == DATA
    await healthy(sim, client)
    assert list(on_disk(sim, chunk.handle).values()) == [DATA] * 3


async def test_a_block_that_is_bad_everywhere_is_an_error_and_the_rest_is_kept(sim):
    client, chunk = await one_chunk(sim)
    for server in ids(chunk.replicas):
        flip(sim, server, chunk.handle, len(DATA) - 1)
    with pytest.raises(Damaged, match=r"^/a: chunk .* damaged at byte 196608"):
        await contents(client, "/a")
    await asyncio.sleep(120)
    assert sorted(on_disk(sim, chunk.handle)) == ids(chunk.replicas)
    assert await client.read(await client.locate("/a"), 0, 3 * BLOCK_BYTES) == DATA[:-10]


@pytest.mark.parametrize("name", [replica_file, journal_file])
async def test_the_scrubber_finds_rot_that_nobody_reads(sim, name):
    _, chunk = await one_chunk(sim, scrub=8)
    sim.machines[chunk.replicas[0].id].platter.files[name(chunk.handle)].data[30] ^= 1
    await asyncio.sleep(30)
    assert [event.node for event in events(sim, "replica damaged")] == [chunk.replicas[0].id]
    assert len(events(sim, "replica copied")) == 1
    assert list(on_disk(sim, chunk.handle).values()) == [DATA] * 3


async def test_the_scrubber_keeps_to_its_rate(sim):
    sim.timers = replace(TIMERS, scrub_rest_seconds=30)
    client = await up(sim, servers=1, chunk_size=MIB, replication=1)
    await client.write("/a", bytes(9 * MIB))
    for chunk in (await client.locate("/a")).chunks:
        flip(sim, "cs1", chunk.handle, 0)
    await asyncio.sleep(40)
    found = [event.time for event in events(sim, "replica damaged")]
    assert len(found) == 9
    assert 8 * MIB / (found[-1] - found[0]) <= SCRUB_BYTES_PER_SECOND


@pytest.mark.parametrize("harm", ["vanishes", "shrinks"])
async def test_a_file_that_vanishes_or_shrinks_is_noticed_without_a_scrub(sim, harm):
    _, chunk = await one_chunk(sim)
    files = sim.machines[chunk.replicas[0].id].platter.files
    if harm == "vanishes":
        del files[replica_file(chunk.handle)]
    else:
        del files[replica_file(chunk.handle)].data[-1]
    await asyncio.sleep(30)
    assert list(on_disk(sim, chunk.handle).values()) == [DATA] * 3


async def test_bytes_that_change_on_the_way_are_never_stored(sim, monkeypatch):
    client, send, sent = await up(sim, chunk_size=MIB), MemorySource.send, []

    async def garble_once(source, stream):
        sent.append(True)
        await send(source if len(sent) > 1 else MemorySource(bytes(len(DATA))), stream)

    monkeypatch.setattr(MemorySource, "send", garble_once)
    await client.write("/a", DATA)
    assert len(sent) == 2
    assert len(events(sim, "replica written")) == 3
    assert await contents(client, "/a") == DATA


async def test_deep_fsck_compares_replicas_that_each_pass_their_own_checksums(sim):
    client, chunk = await one_chunk(sim)
    store, other = sim.chunkservers[chunk.replicas[0].id].store, noise(len(DATA), seed=9)
    store.disk.open(replica_file(chunk.handle), writable=True).write(0, other)
    store.replicas[chunk.handle].checksums = block_checksums(other)
    assert (await fsck(client, "/", deep=False)).healthy
    (problem,) = (await fsck(client, "/", deep=True)).problems
    assert (problem.path, problem.kind) == ("/a", "corrupt")
    assert "not all the same" in problem.detail


@pytest.mark.parametrize("data", [b"small", DATA], ids=["inline", "pushed"])
async def test_what_a_crash_leaves_half_written_is_removed_at_the_next_start(sim, data):
    client = await up(sim, servers=3, chunk_size=MIB)
    platter, kinds = sim.machines["cs1"].platter, set()

    def staged():
        return [name for name in platter.files if name.startswith(STAGING_FOLDER)]

    for steps in range(8):
        platter.fuse = steps, lambda: sim.kill("cs1")
        await client.write(f"/{steps}", data)
        kinds |= {name.endswith(".journal") for name in staged()}
        platter.fuse = None
        sim.start("cs1")
        await healthy(sim, client)
        await asyncio.sleep(sim.timers.suspect_after_seconds)
        assert not staged()
    assert kinds == {False, True}
