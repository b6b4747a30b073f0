"""A full, read-only, failing or hung disk is named, gone round, and still read from."""

import asyncio
import errno

import pytest

from chunkserver.replica_files import journal_file
from chunkserver.reserve import RESERVE_FILE
from dfs.client.fsck import fsck
from dfs.protocol.errors import InvalidArgument, NoSpace
from dfs.protocol.messages.cluster import Drain, TakeCheckpoint
from dfs.protocol.timers import Timers
from simulator.cluster import LIMITS, NAMENODE
from simulator.trials.sick_node import AILMENTS
from simulator.world.disk import SimDisk
from tests.simulator.scenario import (
    CHUNK,
    collect_now,
    contents,
    describe,
    events,
    flip,
    healthy,
    ids,
    on_disk,
    replica_count,
    restart_namenode,
    up,
)
from tests.support import KIB, noise


def sicken(sim, ailment, *names):
    for name in names or sim.servers():
        setattr(sim.machines[name].platter, ailment, True)


@pytest.mark.parametrize("ailment", AILMENTS)
async def test_work_goes_round_a_server_that_is_alone_in_its_rack_within_15_s(sim, ailment):
    sim.timers = Timers()
    client = await up(sim, servers=3, chunk_size=256 * KIB)
    await client.record_append("/log", b"one ")
    sicken(sim, ailment, "cs2")
    began, data = sim.loop.now, noise(600 * KIB)
    await asyncio.gather(client.write("/a", data), client.record_append("/log", b"two"))
    assert sim.loop.now - began < 15
    assert (await contents(client, "/a"), await contents(client, "/log")) == (data, b"one two")

    await asyncio.sleep(10)
    assert AILMENTS[ailment] in (await fsck(client, "/", deep=False)).troubles["cs2"]
    assert AILMENTS[ailment] in sim.chunkservers["cs2"].obstacle()
    sim.machines["cs2"].platter.heal()
    await healthy(sim, client)
    assert (await describe(client)).troubles == {}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_read_only_server_serves_its_replicas_and_is_repaired_from(sim, restart):
    client = await up(sim, replication=1)
    await client.write("/a", b"data")
    (holder,) = ids((chunk := (await client.locate("/a")).chunks[0]).replicas)
    sicken(sim, "read_only", holder)
    if restart:
        sim.kill(holder)
        sim.start(holder)
        await restart_namenode(sim)
    await asyncio.sleep(4)
    assert await contents(client, "/a") == b"data"
    (problem,) = (await fsck(client, "/", deep=False)).problems
    assert f"{holder}: its disk is read-only" in problem.detail
    await healthy(sim, client)
    assert len(on_disk(sim, chunk.handle)) == 2


async def test_appends_move_on_when_every_server_of_the_chunk_is_read_only(sim):
    client = await up(sim, replication=2)
    await client.record_append("/log", b"one ")
    sicken(sim, "read_only", *ids((await client.locate("/log")).chunks[0].replicas))
    await client.record_append("/log", b"two")
    assert await contents(client, "/log") == b"one two"


async def test_a_hung_server_joins_a_new_namenode_and_is_named(sim):
    client = await up(sim)
    await client.write("/a", b"data")
    sicken(sim, "hung", "cs1")
    await restart_namenode(sim)
    await asyncio.sleep(10)
    assert (await describe(client)).troubles == {"cs1": "its disk is hung"}


async def test_a_slow_disk_is_not_a_hung_one(sim):
    client = await up(sim)
    sim.machines["cs1"].platter.latency_seconds = 0.5
    for number in range(30):
        await client.write(f"/{number}", b"data")
    assert not events(sim, "server in trouble")


async def test_a_journal_with_an_error_of_any_name_costs_one_replica(sim, monkeypatch):
    client = await up(sim, servers=1, replication=1)
    for path in ("/a", "/b"):
        await client.write(path, b"data")
    bad, real_open = journal_file((await client.locate("/a")).chunks[0].handle), SimDisk.open

    def unclean(disk, name, **options):
        if name == bad:
            raise OSError(117, "Structure needs cleaning")  # EUCLEAN, which only Linux has.
        return real_open(disk, name, **options)

    monkeypatch.setattr(SimDisk, "open", unclean)
    sim.kill("cs1")
    sim.start("cs1")
    await asyncio.sleep(1)
    assert await contents(client, "/b") == b"data"
    assert (await fsck(client, "/", deep=False)).corrupt == 1
    monkeypatch.undo()
    await healthy(sim, client)  # The error has passed, and the journal is read again.


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM])
async def test_a_replica_that_could_not_be_checked_is_not_the_one_that_is_kept(
    sim, monkeypatch, number
):
    client = await up(sim, servers=3)
    await client.write("/a", b"data")
    handle, real_open = (await client.locate("/a")).chunks[0].handle, SimDisk.open
    flip(sim, "cs3", handle, 0)

    def wanting(disk, name, **options):
        if disk.platter is sim.machines["cs3"].platter and name.startswith("chunks"):
            raise OSError(number, "wanting")
        return real_open(disk, name, **options)

    monkeypatch.setattr(SimDisk, "open", wanting)
    monkeypatch.setattr(
        "namenode.chunkservers.placement.surplus", lambda held, _: min(held, key=lambda s: s.id)
    )
    await client.set_replication("/a", 1)
    await asyncio.sleep(60)
    assert b"data" in on_disk(sim, handle).values()
    monkeypatch.undo()
    await healthy(sim, client)
    assert await contents(client, "/a") == b"data"


@pytest.mark.parametrize("ailment", ["full", "read_only", "full, with no reserve"])
async def test_a_file_with_an_open_chunk_is_read_when_no_disk_takes_writes(sim, ailment):
    client = await up(sim, servers=3)
    await client.record_append("/log", b"one ")
    for name in sim.servers() * ("reserve" in ailment):
        del sim.machines[name].platter.files[RESERVE_FILE]
    sicken(sim, ailment.partition(",")[0])
    await asyncio.sleep(4 * sim.timers.lease_seconds)
    assert await contents(client, "/log") == b"one "
    await restart_namenode(sim)
    assert await contents(client, "/log") == b"one "


async def test_files_can_be_deleted_when_another_program_has_filled_every_disk(sim):
    client = await up(sim, servers=3)
    await client.write("/a", noise(3 * CHUNK))
    sicken(sim, "full")
    await asyncio.sleep(3)
    with pytest.raises(NoSpace, match=r"full: cs\d, cs\d, cs\d\); add a server"):
        await client.write("/b", b"data")
    await client.delete("/a")
    await collect_now(sim, client)
    assert replica_count(sim) == 0
    for name in sim.servers():
        sim.machines[name].platter.heal()
    await asyncio.sleep(2 * sim.timers.suspect_after_seconds)
    assert len(sim.machines["cs1"].platter.files[RESERVE_FILE].data) >= LIMITS.reserve_bytes


@pytest.mark.parametrize("full", ["cs1", "cs2"])
async def test_appends_stay_in_one_chunk_while_one_of_three_servers_is_full(sim, full):
    client = await up(sim, servers=3)
    sicken(sim, "full", full)
    await asyncio.sleep(2)
    for number in range(100):
        await client.record_append("/log", b"x")
        await asyncio.sleep(4 * sim.timers.lease_seconds if number == 50 else 0.2)
    assert len((await client.locate("/log")).chunks) == 1


async def test_gc_now_is_advised_only_where_it_frees_enough(sim, monkeypatch):
    monkeypatch.setattr("simulator.cluster.LIMITS", LIMITS._replace(capacity_bytes=2 * CHUNK))
    client = await up(sim, servers=3)
    for path, size in {"/whole": CHUNK, "/most": CHUNK - 10, "/little": 10}.items():
        await client.write(path, noise(size))
    await asyncio.sleep(2)
    await client.delete("/little")
    with pytest.raises(NoSpace, match=r"the 10 B of deleted files is too little\)$"):
        await client.write("/more", noise(CHUNK))
    await client.delete("/whole")
    with pytest.raises(NoSpace, match="`dfs gc --now` frees it"):
        await client.write("/more", noise(CHUNK))


async def test_a_refused_record_leaves_no_file(sim):
    client = await up(sim)
    with pytest.raises(InvalidArgument, match="at most"):
        await client.record_append("/log", bytes(CHUNK))
    sicken(sim, "full")
    await asyncio.sleep(2)
    with pytest.raises(NoSpace):
        await client.record_append("/log", b"x")
    assert await client.listdir("/") == []


async def test_the_events_of_an_unanswered_heartbeat_are_recorded_once(sim):
    await up(sim)
    handler, beats = sim.namenodes[NAMENODE].active.heartbeats, []
    heartbeat = handler.heartbeat

    def counting(request, caller):
        beats.extend(event for event in request.events if event.what == "something happened")
        return heartbeat(request, caller)

    handler.heartbeat = counting
    sim.fabric.cut(NAMENODE, "cs1")
    sim.chunkservers["cs1"]._host.events.emit("something happened")
    await asyncio.sleep(10)
    sim.fabric.heal_all()
    await asyncio.sleep(5)
    assert len(beats) > 1
    assert [e.what for e in sim.context.host.events.since(0)].count("something happened") == 1


@pytest.mark.parametrize("then", ["a checkpoint", "a restart"])
async def test_full_servers_go_on_copying_a_log_that_is_larger_than_the_reserve(sim, then):
    client = await up(sim)
    await client.write("/a", noise(CHUNK))
    await client.mkdir_all([f"/{number:0200}" for number in range(500)])
    await asyncio.sleep(2 * sim.timers.suspect_after_seconds)
    sicken(sim, "full")
    await asyncio.sleep(3)
    await (client.call(TakeCheckpoint()) if then == "a checkpoint" else restart_namenode(sim))
    await asyncio.sleep(2 * sim.timers.suspect_after_seconds)
    await client.delete("/a")
    await collect_now(sim, client)
    assert replica_count(sim) == 0


async def test_gc_now_is_not_advised_when_the_disks_would_still_be_too_full(sim):
    client = await up(sim, servers=3)
    await client.write("/a", noise(CHUNK))
    await client.delete("/a")
    sicken(sim, "full")
    await asyncio.sleep(3)
    with pytest.raises(NoSpace, match="is too little"):
        await client.write("/b", b"x")


async def test_a_read_only_server_can_be_drained(sim):
    client = await up(sim, replication=2)
    await client.write("/a", noise(8 * CHUNK))
    sicken(sim, "read_only", "cs1")
    await client.call(Drain("cs1", draining=True))

    async def needed_for():
        return next(s.in_use for s in (await describe(client)).servers if s.peer.id == "cs1")

    assert await needed_for()
    await asyncio.sleep(30)
    assert not await needed_for()


async def test_one_file_that_cannot_be_removed_is_no_verdict_on_the_disk(sim, monkeypatch):
    client, remove = await up(sim, servers=3), SimDisk.remove
    await client.write("/a", b"data")

    def unclean(disk, name):
        if name.startswith("chunks"):
            raise OSError(117, "Structure needs cleaning")
        remove(disk, name)

    monkeypatch.setattr(SimDisk, "remove", unclean)
    await client.delete("/a")
    await collect_now(sim, client)
    assert events(sim, "replica left behind") and not events(sim, "server in trouble")
    monkeypatch.undo()
    await asyncio.sleep(3 * sim.timers.dead_after_seconds)
    assert replica_count(sim) == 0


async def test_what_a_hang_has_left_in_staging_is_cleared_afterwards(sim):
    client = await up(sim, servers=3, chunk_size=256 * KIB)
    platter = sim.machines["cs1"].platter
    await client.mkdir("/a")
    writing = asyncio.gather(*(client.write(f"/{n}", noise(256 * KIB)) for n in range(4)))
    while not any(name.startswith("incoming") for name in platter.files):  # noqa: ASYNC110
        await asyncio.sleep(0.0005)
    sicken(sim, "hung", "cs1")
    await writing
    await asyncio.sleep(3 * sim.timers.retry_seconds)
    platter.heal()
    await asyncio.sleep(10)
    assert not any(name.startswith("incoming") for name in platter.files)
