"""Request outcomes and hidden files expire on time, whatever a wall clock says."""

import asyncio

import pytest

from dfs.protocol.errors import OutcomeUnknown
from dfs.protocol.messages.cluster import ListHidden, TakeCheckpoint
from dfs.protocol.messages.files import MakeFolder
from dfs.runtime.host import RealClock
from namenode.files.garbage import CLOCK_ENTRY_SECONDS
from namenode.log.clock import LogClock
from namenode.metadata import changes
from namenode.metadata.apply import apply
from namenode.metadata.state import Metadata
from simulator.cluster import NAMENODE
from simulator.trials.files import run_trial
from tests.simulator.scenario import active, restart_namenode, up

DAY = 24 * 3600
YEAR = 365 * DAY


async def with_a_deleted_folder(sim, **settings):
    client = await up(sim, servers=1, **settings)
    await client.mkdir("/old")
    await client.delete("/old")
    return client


async def hidden(client):
    return await client.call(ListHidden())


@pytest.mark.parametrize("then", ["nothing", "a restart", "a reboot", "a failover"])
async def test_a_step_forward_neither_empties_the_trash_nor_repeats_a_retry(sim, then):
    client = await with_a_deleted_folder(sim, shadows=1 if then == "a failover" else 0)
    await client.call(request := MakeFolder("/once", parents=False))
    await client.rename("/once", "/moved")
    await client.call(TakeCheckpoint())
    sim.step_clock("nn2" if then == "a failover" else NAMENODE, YEAR)
    if then != "nothing":
        (sim.kill if then == "a restart" else sim.cut_power)(NAMENODE)
    if then != "a failover":
        sim.start(NAMENODE)
    await asyncio.sleep(15)
    await client.mkdir("/later")
    await client.call(request)
    (entry,) = await hidden(client)
    left = entry.expires_at - sim.machines[active(sim)].process.wall()
    assert 3 * DAY - 20 < left <= 3 * DAY
    await client.undelete("/old")
    assert [entry.path for entry in await client.listdir("/")] == ["/later", "/moved", "/old"]


async def test_a_step_back_keeps_nothing_for_longer(sim):
    client = await with_a_deleted_folder(sim, retention_seconds=20)
    sim.step_clock(NAMENODE, -YEAR)
    await asyncio.sleep(25)
    assert not await hidden(client)
    sim.machines[NAMENODE].process.slept_seconds += 700
    await asyncio.sleep(5)
    assert not sim.context.state.outcomes


async def test_the_time_that_a_laptop_sleeps_counts(sim):
    client = await with_a_deleted_folder(sim)
    for is_kept in (True, False):
        sim.machines[NAMENODE].process.slept_seconds += 2 * DAY
        await asyncio.sleep(5)
        assert bool(await hidden(client)) == is_kept


@pytest.mark.parametrize("machine_stays_on", [True, False])
async def test_the_time_that_a_cluster_is_down_counts_if_it_can_be_proved(sim, machine_stays_on):
    client = await with_a_deleted_folder(sim, retention_seconds=50)
    await client.call(TakeCheckpoint())
    (sim.kill if machine_stays_on else sim.cut_power)(NAMENODE)
    await asyncio.sleep(60)
    sim.start(NAMENODE)
    await asyncio.sleep(10)
    assert bool(await hidden(client)) != machine_stays_on


async def test_idle_time_adds_up_across_reboots(sim):
    client = await with_a_deleted_folder(sim, retention_seconds=1.5 * CLOCK_ENTRY_SECONDS)
    for is_kept in (True, False):
        await asyncio.sleep(CLOCK_ENTRY_SECONDS + 10)
        await restart_namenode(sim)
        assert bool(await hidden(client)) == is_kept


async def test_a_client_that_slept_while_its_clock_stepped_back_knows_its_retry_is_late(sim):
    client = await up(sim, servers=1)
    stamp = client.connection.prepare(MakeFolder("/a", parents=False))
    client.host.clock.slept_seconds += 3600
    client.host.clock.skew -= 3600
    with pytest.raises(OutcomeUnknown):
        await client.host.call(NAMENODE, stamp())


async def test_a_namenode_that_slept_while_its_clock_stepped_back_doubts_its_role(sim):
    await up(sim, servers=1)
    assert sim.namenodes[NAMENODE].role.is_held
    sim.machines[NAMENODE].process.slept_seconds += 3600
    sim.step_clock(NAMENODE, -3600)
    assert not sim.namenodes[NAMENODE].role.is_held


def test_times_of_format_1_that_lie_in_the_future_are_brought_back():
    state = Metadata()
    for entry in (
        changes.LogEntry(1000.0, "", changes.EpochStarted("cluster", 1, 5)),
        changes.LogEntry(1000.0 + YEAR, "made", changes.FolderMade("/a", "me", False)),
        changes.LogEntry(1000.0 + YEAR, "deleted", changes.Deleted("/a", False)),
        changes.LogEntry(1001.0, "", changes.FolderMade("/b", "me", False)),
        changes.LogEntry(
            5.0, "", changes.EpochStarted("cluster", 2, 6, changes.Boot("b", 0)), 1001.0
        ),
        changes.LogEntry(5.0, "", changes.TimePassed(), 2000.0),
    ):
        apply(state, entry)
    assert [entry.clock for entry in state.hidden.values()] == [1001.0]
    assert not state.outcomes


def test_the_real_clock_names_one_boot_and_its_uptime_rises():
    first, second = RealClock(), RealClock()
    assert first.boot_id() == second.boot_id()
    assert 0 < first.uptime() <= second.uptime()


@pytest.mark.slow
def test_random_runs_notice_a_log_that_goes_by_the_wall_clock(monkeypatch):
    def by_the_wall(clock):
        return clock._uptime.__self__.wall()

    monkeypatch.setattr(LogClock, "now", by_the_wall)
    failures = (str(trial.failure) for trial in map(run_trial, range(100)))
    assert any("after only" in failure for failure in failures)
