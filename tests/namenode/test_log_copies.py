"""A change is answered only once chunkservers have it too, and a restore proves it has them all."""

import asyncio
import copy

import pytest

from dfs.protocol.errors import OutcomeUnknown, Refused
from dfs.protocol.messages.cluster import Drain, TakeCheckpoint
from dfs.protocol.messages.log_copies import DropLogCopies
from namenode.log.archive import Archive
from namenode.log.replay import recover
from namenode.metadata.changes import FolderMade
from namenode.recovery.log_copy_writer import SPARE_PAUSE_SECONDS, LogCopyWriter
from simulator.world.disk import Platter
from tests.namenode.test_restore import copies, lose_the_database, names, restore
from tests.simulator.scenario import contents, describe, events, replica_count, restart_namenode, up


def synced_positions(sim):
    """How far each server's copy would reach after a power cut."""
    return {
        name: max(Archive(inode.synced, name).reached.log_position.position for inode in inodes)
        for name, inodes in copies(sim).items()
    }


def alone_in_its_rack(sim):
    racks = [sim.machines[name].rack for name in copies(sim)]
    return next(name for name in copies(sim) if racks.count(sim.machines[name].rack) == 1)


async def test_every_answer_finds_the_change_synced_on_two_racks(sim):
    client = await up(sim, servers=6)
    for number in range(30):
        await client.mkdir(f"/{number}")
        position = sim.context.state.position
        holders = [name for name, reach in synced_positions(sim).items() if reach >= position]
        assert len({sim.machines[name].rack for name in holders}) == 2
        if number % 10 == 0:
            await client.call(TakeCheckpoint())
            await asyncio.sleep(sim.timers.suspect_after_seconds)


@pytest.mark.parametrize("also_lost", ["nothing", "a copy's disk", "a copy's machine"])
async def test_files_just_written_outlive_the_namenodes_disk(sim, also_lost):
    client = await up(sim)
    await asyncio.gather(*(client.write(f"/{n:03}", b"%d" % n) for n in range(30)))
    server = next(iter(copies(sim)))
    if also_lost == "a copy's disk":
        sim.cut_power(server)
        sim.machines[server].platter = Platter(sim.rng)
    await lose_the_database(sim)
    if also_lost == "a copy's machine":
        sim.cut_power(server)
    assert (await restore(client)).doubt == ""
    assert await names(client) == [f"/{n:03}" for n in range(30)]
    assert await contents(client, "/029") == b"29"
    await client.record_append("/029", b"!")
    assert (await describe(client)).warnings == []


@pytest.mark.parametrize("how", ["away", "wiped", "rotten"])
async def test_two_servers_that_cannot_be_read_leave_a_doubt(sim, how):
    client = await up(sim)
    await client.write("/a", b"data")
    await asyncio.sleep(1)
    unsure = list(copies(sim))[:2]
    for name in unsure:
        sim.cut_power(name)
        if how == "wiped":
            sim.machines[name].platter = Platter(sim.rng)
        elif how == "rotten":
            (inode,) = copies(sim)[name]
            inode.data[-20] ^= 1
            inode.sync()
    await lose_the_database(sim)
    for name in unsure * (how == "away"):
        sim.cut_power(name)
    assert (await restore(client)).doubt == f"{', '.join(unsure)} may have had a newer copy"
    assert "may not be its end" in (await describe(client)).warnings[0]


async def test_a_copy_that_lags_is_replaced_and_changes_hardly_wait(sim):
    client = await up(sim)
    await client.mkdir("/a")
    await asyncio.sleep(1)
    sim.pause(slow := alone_in_its_rack(sim))
    began = sim.loop.now
    await client.mkdir("/b")
    assert sim.loop.now - began < 2 * sim.timers.heartbeat_seconds
    assert (
        len({sim.machines[n].rack for n in (await describe(client)).log_copies if n != slow}) == 2
    )


async def test_changes_go_on_while_copies_are_redrafted_after_a_checkpoint(sim, monkeypatch):
    client, write_draft = await up(sim, servers=2), LogCopyWriter._write_draft
    await client.mkdir("/first")

    async def slowly(writer):
        draft = await write_draft(writer)
        await asyncio.sleep(5)
        return draft

    monkeypatch.setattr(LogCopyWriter, "_write_draft", slowly)
    await client.call(TakeCheckpoint())
    for number in range(20):
        began = sim.loop.now
        await client.mkdir(f"/{number:02}")
        assert sim.loop.now - began < 0.1
        await asyncio.sleep(0.5)
    assert len(events(sim, "log copied")) == 4
    monkeypatch.undo()
    await lose_the_database(sim)
    assert (await restore(client)).doubt == ""
    assert len(await names(client)) == 21


async def test_without_two_servers_changes_are_refused_and_reads_are_not(sim):
    client = await up(sim, servers=2)
    await client.write("/a", b"data")
    sim.kill("cs2")
    await restart_namenode(sim)
    await asyncio.sleep(2 * sim.timers.dead_after_seconds)
    with pytest.raises(OutcomeUnknown, match=r"has to be logged on 2 \(cs2 is dead\)"):
        await client.delete("/a")
    assert await contents(client, "/a") == b"data"
    assert "cs2 is dead" in (await describe(client)).troubles["nn1"]
    await client.call(Drain("cs2", draining=True))  # It is gone for good, so one will do.
    await client.delete("/a")


async def test_no_replica_is_deleted_on_an_entry_that_only_the_database_has(sim):
    client = await up(sim, servers=3, retention_seconds=1)
    await client.write("/a", b"data")
    await client.delete("/a")
    for name in sim.servers():
        sim.fabric.cut("nn1", name)  # Orders are lost, and with them replies.
    sim.fabric.heal("nn1", "cs1")
    await asyncio.sleep(30)
    assert events(sim, "purged") and replica_count(sim) == 3
    sim.fabric.heal_all()
    await asyncio.sleep(10)
    assert replica_count(sim) == 0


async def test_an_order_to_drop_a_copy_that_arrives_late_is_refused(sim):
    client = await up(sim, servers=2)
    await client.mkdir("/a")
    server = sim.context.servers.by_id["cs1"]
    with pytest.raises(Refused, match="overtaken"):
        await client.call_server(
            server.peer, DropLogCopies(sim.context.orders.session_token(server), None, 1)
        )
    assert "cs1" in copies(sim)


async def test_a_database_that_has_lost_its_very_last_change_is_noticed(sim):
    client = await up(sim)
    await client.mkdir("/kept")
    await asyncio.sleep(2)
    older = copy.deepcopy(sim.database)
    await client.mkdir("/lost")
    sim.kill("nn1")
    sim.database = older
    sim.start("nn1")
    await asyncio.sleep(2)
    assert "older copy" in (await describe(client)).warnings[0]


async def test_one_server_alone_cannot_prove_the_end(sim):
    client = await up(sim, servers=2)
    await client.write("/a", b"data")
    sim.kill("cs2")
    await asyncio.sleep(2 * sim.timers.dead_after_seconds)
    await client.call(Drain("cs2", draining=True))
    await client.mkdir("/only cs1 has this")
    await lose_the_database(sim)
    sim.cut_power("cs1")
    await asyncio.sleep(2 * sim.timers.suspect_after_seconds)
    assert (await restore(client)).doubt == "cs1 may have had a newer copy"


async def test_a_start_copies_the_log_without_a_false_start(sim):
    client = await up(sim)
    await client.mkdir("/a")
    await restart_namenode(sim)
    await client.mkdir("/b")
    assert not events(sim, "log copy failed")


async def test_after_restarts_changes_wait_for_no_draft_and_can_be_restored(sim, monkeypatch):
    client = await up(sim, servers=6)
    await client.mkdir("/0")
    await asyncio.sleep(1)
    monkeypatch.setattr(LogCopyWriter, "_write_draft", lambda writer: asyncio.Event().wait())
    for number in range(1, 4):
        await restart_namenode(sim)
        await client.mkdir(f"/{number}")
    monkeypatch.undo()
    await lose_the_database(sim)
    assert (await restore(client)).doubt == ""
    assert await names(client) == ["/0", "/1", "/2", "/3"]


@pytest.mark.parametrize("flaw", ["cut off", "with a hole", "too old", "another past"])
async def test_a_copy_that_this_log_does_not_simply_continue_is_made_afresh(sim, flaw):
    client = await up(sim, servers=3, racks=1)
    await client.mkdir("/a")
    await asyncio.sleep(1)
    if flaw == "another past":  # Only cs1 gets the entry whose position the restore then takes.
        for name in ("cs2", "cs3"):
            sim.kill(name)
        sim.context.log.record(FolderMade("/never acknowledged", "someone", parents=False))
        await asyncio.sleep(0.1)
        await lose_the_database(sim)
    sim.kill("cs1")
    if flaw == "another past":
        assert (await restore(client)).doubt == ""
    elif flaw == "cut off":
        copies(sim)["cs1"][0].change(len(copies(sim)["cs1"][0].data) - 5, None)
    elif flaw == "with a hole":  # As a power cut leaves it, when sectors arrive out of order.
        copies(sim)["cs1"][0].change(len(copies(sim)["cs1"][0].data) - 130, bytes(20))
        copies(sim)["cs1"][0].sync()
    else:
        for name in ("/b", "/c"):
            await client.mkdir(name)
            await client.call(TakeCheckpoint())
    await client.mkdir("/d")
    sim.start("cs1")
    await asyncio.sleep(2)
    newest = max((Archive(i.synced, "cs1") for i in copies(sim)["cs1"]), key=reach)
    assert reach(newest) == sim.context.state.position
    restored = (await recover(newest)).state
    assert [f"/{node.name}" for node in restored.tree.root.children] == await names(client)


def reach(archive):
    return archive.reached.log_position.position


async def test_a_copy_that_no_answer_waits_for_takes_fewer_writes_and_catches_up(sim, monkeypatch):
    client = await up(sim)
    await client.mkdir("/first")
    await asyncio.sleep(3)
    writes, send = [], LogCopyWriter._send

    def counting(writer, *arguments):
        writes.append(writer.server.id)
        return send(writer, *arguments)

    monkeypatch.setattr(LogCopyWriter, "_send", counting)
    for number in range(100):
        await client.mkdir(f"/{number}")
    assert 2 * 100 <= len(writes) < 2.75 * 100
    await asyncio.sleep(2 * SPARE_PAUSE_SECONDS)
    status = await describe(client)
    assert list(status.log_copies.values()) == [status.log_position.position] * 3
