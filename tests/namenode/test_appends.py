"""Record append (GFS 3.3), versions (4.5) and snapshots (3.4)."""

import asyncio

import pytest

from chunkserver import record_batches
from chunkserver.replica_files import journal_file
from dfs.protocol.errors import OutcomeUnknown, Refused, Unavailable
from dfs.protocol.messages.chunks import GetCommittedLength, ReadChunk, replica_file
from dfs.protocol.messages.files import SalvageChunk
from simulator.cluster import NAMENODE
from tests.simulator.scenario import (
    CHUNK,
    another_client,
    collect_now,
    contents,
    describe,
    events,
    healthy,
    ids,
    on_disk,
    replica_count,
    restart_namenode,
    up,
)
from tests.support import noise


async def open_log(sim, **settings):
    """A file with one record, its open chunk, and that chunk's primary and secondaries."""
    client = await up(sim, **settings)
    await client.record_append("/log", b"one ")
    chunk = (await client.locate("/log")).chunks[0]
    return (
        client,
        chunk,
        chunk.primary,
        [name for name in ids(chunk.replicas) if name != chunk.primary],
    )


async def test_many_clients_fill_chunks_without_padding_and_replicas_are_the_same(sim):
    client = await up(sim)
    writers = [await another_client(sim, f"writer{n}") for n in range(8)]
    records = [noise(20 + 5 * n, seed=n) for n in range(200)]
    offsets = await asyncio.gather(
        *(writers[n % 8].record_append("/log", r) for n, r in enumerate(records))
    )
    data = await contents(client, "/log")
    assert len(data) == sum(map(len, records)) == (await client.listdir("/"))[0].size
    assert [data[at : at + len(r)] for at, r in zip(offsets, records, strict=True)] == records
    for chunk in (await client.locate("/log")).chunks:
        assert chunk.offset in offsets
        assert chunk.length <= CHUNK
        assert (
            list(on_disk(sim, chunk.handle).values()) == [data[chunk.offset :][: chunk.length]] * 3
        )
    assert len(events(sim, "appended")) < len(records) / 2, "they should share syncs"


async def test_a_lost_reply_does_not_double_the_record(sim):
    client, _, leader, _ = await open_log(sim)
    sim.fabric.cut(leader, "operator")
    assert await client.record_append("/log", b"two ") == 4
    assert await client.record_append("/log", b"three") == 8
    assert await contents(client, "/log") == b"one two three"


@pytest.mark.parametrize("steps", range(5))
@pytest.mark.parametrize("victim", ["primary", "secondary"])
async def test_a_power_cut_at_any_step_of_an_append(sim, steps, victim):
    client, _, leader, followers = await open_log(sim)
    name = leader if victim == "primary" else followers[0]
    sim.machines[name].platter.fuse = steps, lambda: sim.cut_power(name)
    for record in (b"two ", b"three"):
        await client.record_append("/log", record)
    assert events(sim, "power cut")
    sim.start(name)
    await healthy(sim, client)
    assert await contents(client, "/log") == b"one two three"


async def test_a_record_that_one_replica_has_is_hidden_until_it_is_on_all(sim):
    client, chunk, leader, followers = await open_log(sim)
    reader = await another_client(sim)
    sim.machines[followers[0]].platter.latency_seconds = 0.5
    sim.fabric.cut(leader, followers[1])
    appending = asyncio.ensure_future(client.record_append("/log", b"two "))
    await asyncio.sleep(0.1)
    assert on_disk(sim, chunk.handle)[leader] == b"one two "
    assert await reader.read(await reader.locate("/log", exact=False), 0, 100) == b""
    assert await appending == 4
    assert list(on_disk(sim, chunk.handle).values()) == [b"one two "] * 3
    assert len(events(sim, "replica copied")) == 1, "the one left behind is brought forward"


async def test_appends_go_on_through_a_restart_of_the_namenode(sim):
    client, _, _, _ = await open_log(sim)
    sim.cut_power(NAMENODE)
    await client.record_append("/log", b"two ")
    sim.start(NAMENODE)
    assert (await client.stat("/log")).size == 8
    await client.record_append("/log", b"three")
    assert await contents(client, "/log") == b"one two three"


async def test_a_replica_that_missed_a_fence_is_stale_never_served_and_replaced(sim):
    client, old, _, (sleeper, _) = await open_log(sim)
    sim.kill(sleeper)
    await client.record_append("/log", b"two ")
    sim.start(sleeper)
    await asyncio.sleep(0.2)
    new = (await client.locate("/log")).chunks[0]
    assert new.version > old.version
    assert sleeper not in ids(new.replicas + new.fallbacks)
    peer = next(peer for peer in old.replicas if peer.id == sleeper)
    with pytest.raises(Refused, match="version"):
        await client.call_server(peer, ReadChunk(new.handle, new.version, 0, 4, None))
    await asyncio.sleep(30)
    assert [
        node.store.replicas[new.handle].version >= new.version
        for node in sim.chunkservers.values()
        if new.handle in node.store.replicas
    ] == [True] * 3


async def test_a_deposed_primary_can_neither_append_nor_report_a_length(sim):
    """Its lease has not run out, and it has heard nothing of the fence."""
    client, chunk, leader, _ = await open_log(sim)
    sim.machines[leader].process.rate = 1e-3
    sim.fabric.cut(NAMENODE, leader)
    other = await another_client(sim)
    await asyncio.sleep(3 * sim.timers.lease_seconds)
    await other.record_append("/log", b"two ")
    peer = next(peer for peer in chunk.replicas if peer.id == leader)
    with pytest.raises(Refused, match="version"):
        await client.call_server(peer, GetCommittedLength(chunk.handle, chunk.version))
    assert await client.record_append("/log", b"three") == 8
    assert await contents(other, "/log") == b"one two three"


async def test_a_lone_survivor_is_copied_before_its_length_is_committed(sim):
    client, _, leader, followers = await open_log(sim)
    for name in followers:
        sim.kill(name)
    assert (await client.stat("/log")).size == 4
    story = [event.what for event in sim.trace if event.node == NAMENODE]
    sim.kill(leader)
    assert "chunk closed" in story
    assert await contents(client, "/log") == b"one "


async def test_with_every_replica_gone_the_outcome_is_unknown_and_the_file_can_be_deleted(sim):
    client, chunk, _, _ = await open_log(sim, servers=5)
    for name in ids(chunk.replicas):
        sim.kill(name)
    with pytest.raises(OutcomeUnknown):
        await client.record_append("/log", b"two ")
    with pytest.raises(Unavailable, match=r"^/log: cannot tell what .* cs\d is dead"):
        await client.stat("/log")
    await client.delete("/log")
    assert await client.listdir("/") == []


async def test_an_idle_chunk_is_closed_and_later_opened_again(sim):
    client, old, _, _ = await open_log(sim)
    await asyncio.sleep(4 * sim.timers.lease_seconds)
    (idle,) = (await client.locate("/log", exact=False)).chunks
    assert (idle.length, idle.primary) == (4, None)
    await client.record_append("/log", b"two ")
    (chunk,) = (await client.locate("/log")).chunks
    assert (chunk.handle, chunk.length) == (old.handle, 8)
    assert chunk.version > idle.version > old.version


async def test_a_busy_lease_is_renewed_by_heartbeats(sim):
    client, _, _, _ = await open_log(sim)
    for _ in range(20):
        await asyncio.sleep(sim.timers.lease_seconds / 2)
        await client.record_append("/log", b"x")
    assert len(events(sim, "lease granted")) == 1


@pytest.mark.parametrize("change", ["rename", "delete", "replace"])
async def test_a_cached_lease_does_not_follow_a_file_that_has_gone(sim, change):
    client, _, _, _ = await open_log(sim)
    other = await another_client(sim)
    match change:
        case "rename":
            await other.rename("/log", "/old")
        case "delete":
            await other.delete("/log")
        case "replace":
            await other.write("/log", b"", "replace")
    await client.record_append("/log", b"two ")
    assert await contents(client, "/log") == b"two "


async def test_a_chunk_takes_a_bounded_number_of_records(sim, monkeypatch):
    monkeypatch.setattr(record_batches, "MAX_RECORDS_PER_CHUNK", 3)
    client = await up(sim)
    for _ in range(7):
        await client.record_append("/log", b"x")
        await asyncio.sleep(4 * sim.timers.lease_seconds)
    assert [chunk.length for chunk in (await client.locate("/log")).chunks] == [3, 3, 1]


async def test_a_snapshot_moves_no_data_and_goes_its_own_way(sim):
    client = await up(sim)
    await client.write("/tree/file", noise(2 * CHUNK))
    await client.record_append("/tree/log", b"one ")
    await client.snapshot("/tree", "/copy")
    assert replica_count(sim) == 9
    await client.record_append("/tree/log", b"two ")
    await client.record_append("/copy/log", b"other")
    await client.write_at("/tree/file", 0, b"changed")
    assert await contents(client, "/tree/log") == b"one two "
    await client.delete("/tree", recursive=True)
    await restart_namenode(sim)
    await collect_now(sim, client)
    assert await contents(client, "/copy/log") == b"one other"
    assert await contents(client, "/copy/file") == noise(2 * CHUNK)
    assert replica_count(sim) == 12


async def test_a_survivor_whose_journal_lost_its_end_waits_for_the_others(sim):
    client, chunk, leader, followers = await open_log(sim)
    journal = sim.machines[leader].platter.files[journal_file(chunk.handle)]
    length = len(journal.data)
    await client.record_append("/log", b"two ")
    for name in sim.machines:
        sim.cut_power(name)
    del journal.data[length:]
    for name in sorted(set(sim.machines) - set(followers)):
        sim.start(name)
    with pytest.raises(Unavailable, match="salvage"):
        await contents(client, "/log")
    sim.start(followers[0])
    assert await contents(client, "/log") == b"one two "


@pytest.mark.parametrize(("survivors", "salvaged"), [(0, b"settled "), (1, b"settled open ")])
async def test_salvage_makes_do_with_what_is_left(sim, survivors, salvaged):
    client = await up(sim, servers=3)
    await client.write("/log", b"settled ")
    await client.snapshot("/log", "/so that the next record starts a chunk")
    await client.record_append("/log", b"open ")
    for name in sim.servers()[1:]:
        sim.kill(name)
    chunk = (await client.locate("/log", exact=False)).chunks[-1]
    if not survivors:
        sim.kill("cs1")
        del sim.machines["cs1"].platter.files[journal_file(chunk.handle)]
        sim.start("cs1")
    with pytest.raises(Unavailable):
        await client.stat("/log")
    await client.call(SalvageChunk(chunk.handle, chunk.version))
    assert await contents(client, "/log") == salvaged


async def test_a_restarted_survivor_does_not_wait_for_one_that_is_known_to_be_damaged(sim):
    client, chunk, leader, (other,) = await open_log(sim, replication=2)
    sim.machines[leader].platter.fuse = 2, lambda: sim.cut_power(leader)  # Before its journal.
    appending = client.host.clock.spawn(client.record_append("/log", b"two "))
    sim.fabric.cut("operator", NAMENODE)
    await asyncio.sleep(0.1)
    sim.machines[other].platter.files[journal_file(chunk.handle)].data[30] ^= 1
    sim.start(leader)
    await asyncio.sleep(0.1)
    sim.fabric.heal_all()
    assert await appending == 4
    await healthy(sim, client)
    assert await contents(client, "/log") == b"one two "


async def test_reopening_a_chunk_never_trades_a_good_replica_for_a_damaged_one(sim):
    client = await up(sim, replication=2)
    await client.record_append("/log", b"one ")
    await asyncio.sleep(3 * sim.timers.lease_seconds)  # It is closed by now.
    (chunk,) = (await client.locate("/log")).chunks
    damaged, good = ids(chunk.replicas)
    sim.pause(good)
    sim.machines[damaged].platter.files[replica_file(chunk.handle)].data[0] ^= 1
    await client.set_replication("/log", 1)
    await client.record_append("/log", b"two")
    sim.resume(good)
    assert await contents(client, "/log") == b"one two"


async def die_before_reporting(sim, name):
    server = sim.context.servers.by_id[name]
    session = server.session
    sim.kill(name)
    sim.start(name)

    async def has_registered():
        return server.session != session

    await sim.until(has_registered, "its registration", every=0.00005)
    sim.kill(name)
    assert not server.reported


async def test_nor_does_it_when_the_good_replica_has_yet_to_be_reported(sim):
    client = await up(sim, replication=2)
    await client.record_append("/log", b"one ")
    await asyncio.sleep(3 * sim.timers.lease_seconds)
    (chunk,) = (await client.locate("/log")).chunks
    damaged, good = ids(chunk.replicas)
    await die_before_reporting(sim, good)
    await asyncio.sleep(sim.timers.suspect_after_seconds + 1)
    sim.machines[damaged].platter.files[replica_file(chunk.handle)].data[0] ^= 1
    await client.set_replication("/log", 1)
    await client.record_append("/log", b"two")
    sim.start(good)
    await asyncio.sleep(30)
    assert await contents(client, "/log") == b"one two"


async def test_a_report_that_an_unrelated_server_owes_costs_no_new_chunk(sim):
    client = await up(sim, replication=2)
    await client.record_append("/log", b"one ")
    await asyncio.sleep(3 * sim.timers.lease_seconds)
    (chunk,) = (await client.locate("/log")).chunks
    await die_before_reporting(sim, min(set(sim.servers()) - set(ids(chunk.replicas))))
    await client.record_append("/log", b"two")
    assert len((await client.locate("/log")).chunks) == 1


async def test_an_open_chunk_that_is_lost_does_not_wait_for_repair_for_ever(sim):
    client = await up(sim, replication=1)
    empty = {name: sim.machines[name].platter.copy() for name in sim.servers()}
    await client.record_append("/log", b"one ")
    (holder,) = ids((await client.locate("/log")).chunks[0].replicas)
    sim.kill(holder)
    sim.machines[holder].platter = empty[holder]
    sim.start(holder)
    await asyncio.sleep(30)
    assert (await describe(client)).repairs == 0
