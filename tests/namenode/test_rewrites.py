"""Writing at an offset."""

import asyncio

import pytest

from dfs.protocol.errors import NotFound
from namenode.chunks.fencing import Fencing
from simulator.cluster import NAMENODE
from tests.simulator.scenario import (
    CHUNK,
    another_client,
    contents,
    ids,
    on_disk,
    replica_count,
    up,
)
from tests.support import noise


async def test_concurrent_writes_do_not_mingle_and_none_is_lost(sim):
    client = await up(sim)
    await client.write("/a", bytes(CHUNK))
    writers = [await another_client(sim, f"writer{n}") for n in range(6)]

    async def write(number, writer):
        await writer.write_at("/a", 0, bytes([number]) * 100)
        await writer.write_at("/a", 100 + number, bytes([number]))

    await asyncio.gather(*(write(n, writer) for n, writer in enumerate(writers, 1)))
    data, chunk = await contents(client, "/a"), (await client.locate("/a")).chunks[0]
    assert len(set(data[:100])) == 1
    assert data[101:107] == bytes(range(1, 7))
    assert list(on_disk(sim, chunk.handle).values()) == [data] * 3


async def test_the_copy_is_made_on_the_same_servers_and_the_old_chunk_is_kept(sim):
    client = await up(sim, servers=8)
    await client.write("/a", noise(CHUNK))
    before = await client.locate("/a")
    await client.write_at("/a", 1, b"x")
    assert ids((await client.locate("/a")).chunks[0].replicas) == ids(before.chunks[0].replicas)
    assert await client.read(before, 0, CHUNK) == noise(CHUNK)
    await asyncio.sleep(2 * sim.timers.linger_seconds)
    assert replica_count(sim) == 3
    with pytest.raises(NotFound, match=r"^/a: deleted or rewritten"):
        await client.read(before, 0, CHUNK)


async def test_a_write_whose_reply_is_lost_does_not_come_back_over_a_later_one(sim):
    client, other = await up(sim), await another_client(sim)
    await client.write("/a", b"0")
    listeners = sim.context.host.events.listeners
    listeners.append(lambda e: e.what == "chunk rewritten" and sim.fabric.cut(NAMENODE, "operator"))
    first = asyncio.ensure_future(client.write_at("/a", 0, b"1"))
    await asyncio.sleep(1)
    listeners.pop()
    await other.write_at("/a", 0, b"2")
    await asyncio.sleep(sim.timers.silence_seconds)
    sim.fabric.heal_all()
    await first
    assert await contents(client, "/a") == b"2"


@pytest.mark.parametrize("delay", [0.002, 0.005, 0.008, 0.015])
async def test_a_writer_that_dies_blocks_nobody(sim, delay):
    client = await up(sim)
    await client.write("/a", b"00")
    doomed = await another_client(sim)
    process = doomed.host.clock
    process.spawn(doomed.write_at("/a", 0, b"11"))
    await asyncio.sleep(delay)
    process.kill()
    began = sim.loop.now
    await client.record_append("/a", b"!")
    await client.write_at("/a", 2, b"?")
    assert sim.loop.now - began < sim.timers.lease_seconds
    assert await contents(client, "/a") in (b"00?", b"11?")


async def test_a_write_needs_no_repair_first_when_a_replica_is_dead(sim):
    client = await up(sim)
    await client.write("/a", b"abc")
    sim.kill((await client.locate("/a")).chunks[0].replicas[0].id)
    await client.write_at("/a", 1, b"X")
    assert await contents(client, "/a") == b"aXc"
    assert len((await client.locate("/a")).chunks[0].replicas) == 3


async def test_a_slow_lookup_does_not_pair_an_old_length_with_a_later_write(sim, monkeypatch):
    true_length = Fencing.true_length

    async def slowly(fencing, chunk):
        length = await true_length(fencing, chunk)
        await asyncio.sleep(1)
        return length

    monkeypatch.setattr(Fencing, "true_length", slowly)
    client, reader = await up(sim), await another_client(sim)
    await client.write("/a", bytes(CHUNK))
    await client.record_append("/a", b"one ")
    reading = asyncio.ensure_future(contents(reader, "/a"))
    await asyncio.sleep(0.1)
    await client.record_append("/a", b"two ")
    await client.write_at("/a", 0, b"x")
    assert await reading == b"x" + bytes(CHUNK - 1) + b"one two "
