"""A trial of MapReduce: jobs run while faults strike, the faults stop, and everything is checked.

The job master, its journal, the scheduler, the workers' protocol and the file system beneath them
are the real code. What must hold: every accepted job ends; it fails only for a cause; its output
is absent or exactly right, at every moment; it is published at most once; no job is taken for
another; counters count each record once; and nothing is left.
"""

import asyncio
import contextlib
import math
from functools import partial

from dfs.client.client import Client
from dfs.protocol import paths
from dfs.protocol.errors import NoSpace, NotFound, Unavailable
from dfs.protocol.events import Event
from dfs.protocol.messages.cluster import ClusterSettings
from dfs.protocol.ports import Host
from dfs.protocol.tasks import cancel, gather_or_cancel
from dfs.protocol.timers import REQUEST_MEMORY_SECONDS
from mapreduce import messages
from mapreduce.link import MasterLink
from mapreduce.master.node import JobMaster
from mapreduce.spec import (
    InputFile,
    JobSettings,
    JobSpec,
    JobStatus,
    PythonProgram,
    Step,
    Submission,
)
from simulator.cluster import CREDENTIALS, Machine, SimCluster
from simulator.faults.injector import Faults
from simulator.trials.files import Trial
from simulator.workloads.pretend_worker import DOOMED, Mishaps, Pretender, mapped, run_worker, share
from simulator.world.disk import Platter, SimDisk

MASTER = "jm1"
FAULT_SECONDS = 20.0
LONG_ABSENCE_SECONDS = 1.2 * REQUEST_MEMORY_SECONDS
LONG_ABSENCE_CHANCE = 0.15
JOB_SECONDS = 900.0 + LONG_ABSENCE_SECONDS
CHUNK_BYTES = 1 << 10
# The job master may be struck within so many seconds of these events.
AMBUSHES = {"job accepted": 0.02, "step finished": 0.1, "output gathered": 0.02}
CAUSES = ("no worker is live", "the job master was away while publishing")  # For a job to fail.

# Enough tries that bad luck alone never fails a job.
SETTINGS = JobSettings(timeout_seconds=8, map_tries=12, reduce_tries=12, split_bytes=CHUNK_BYTES)


def run_job_trial(seed: int) -> Trial:
    cluster = SimCluster(seed)
    trial = _Trial(cluster)
    failure = None
    try:
        cluster.loop.run(trial.run())
    except Exception as error:
        failure = error
    return Trial(seed, failure, cluster.trace, len(trial.ended), cluster.loop.now)


class _Trial:
    def __init__(self, cluster: SimCluster) -> None:
        self._cluster = cluster
        self._rng = cluster.rng
        self._runners: dict[str, Pretender] = {}
        self._master: JobMaster | None = None
        self._ambush_chance = self._rng.choice([0, 0.1, 0.3])
        self._loses_folder = self._rng.random() < 0.25
        self._will_stay_away = self._rng.random() < LONG_ABSENCE_CHANCE
        self._away_until = 0.0
        self._has_gone = asyncio.Event()
        self._taken: set[str] = set()  # Outputs that their users have moved elsewhere.
        self.ended: list[JobStatus] = []

    async def run(self) -> None:
        cluster, rng = self._cluster, self._rng
        operator = await cluster.up(rng.randint(3, 5), 2, ClusterSettings(CHUNK_BYTES))
        await operator.write("/input", data := rng.randbytes(rng.randrange(8 * CHUNK_BYTES)))
        cluster.add(MASTER, "rack1", self._run_master)
        mishaps = Mishaps(*(rng.choice([0, 0.1]) for _ in range(3)))
        for server in cluster.servers():
            boot = partial(run_worker, cluster, self._runners, mishaps)
            cluster.add(f"w{server[2:]}", cluster.machines[server].rack, boot)

        async def strike() -> None:
            faults = Faults(cluster, operator)
            await faults.inject(FAULT_SECONDS)
            await faults.heal()

        async with asyncio.timeout(JOB_SECONDS):
            users = [self._user(operator, n, data) for n in range(3)]
            await gather_or_cancel(strike(), self._lose_folder(), *users)
        await cluster.until(partial(self._is_tidy, operator), "all traces of the jobs to go")
        listed = await MasterLink(operator.link).call(messages.ListJobs(), math.inf)
        states, seen = ({(s.id, s.state) for s in statuses} for statuses in (listed, self.ended))
        assert states <= seen if self._loses_folder else states == seen, states
        cluster.check()

    async def _run_master(self, host: Host, machine: Machine) -> None:
        await asyncio.sleep(max(self._away_until - self._cluster.loop.now, 0))
        master = JobMaster(host, SimDisk(machine.platter, machine.process), self._cluster.url)
        await master.load()
        self._master = master
        host.events.listeners.append(self._ambush)
        self._cluster.fabric.serve_http(machine.process, master.routes, CREDENTIALS.token)
        await master.run(MASTER)

    def _ambush(self, event: Event) -> None:
        """Random crashes seldom fall just as a job begins or is published, so aim some there."""
        cluster, rng = self._cluster, self._rng
        if event.what == "output gathered" and self._will_stay_away:
            self._will_stay_away = False
            when = cluster.loop.now + rng.uniform(0, AMBUSHES[event.what])
            self._away_until = when + LONG_ABSENCE_SECONDS
            cluster.loop.outside(when, cluster.cut_power, MASTER)
            cluster.loop.outside(when + 1, cluster.start, MASTER)
            cluster.loop.outside(when, self._has_gone.set)
            cluster.events.emit("long absence", machine=MASTER)
        elif event.what in AMBUSHES and rng.random() < self._ambush_chance:
            when = cluster.loop.now + rng.uniform(0, AMBUSHES[event.what])
            cluster.loop.outside(when, rng.choice([cluster.kill, cluster.cut_power]), MASTER)
            cluster.loop.outside(when + rng.choice([1, 1, 40]), cluster.start, MASTER)

    async def _lose_folder(self) -> None:
        """The job master comes back at once with an empty folder, while workers hold its jobs."""
        cluster = self._cluster
        if self._loses_folder:
            await asyncio.sleep(self._rng.uniform(2, FAULT_SECONDS / 2))
            cluster.kill(MASTER)
            cluster.events.emit("folder lost", machine=MASTER)
            cluster.machines[MASTER].platter = Platter(self._rng)
            cluster.start(MASTER)

    async def _user(self, client: Client, number: int, data: bytes) -> None:
        """Runs a job and, if the job master forgets that, a different one."""
        await asyncio.sleep(self._rng.uniform(0, FAULT_SECONDS / 2))
        try:
            await self._run_job(client, number, data)
        except NotFound:
            assert self._loses_folder
            await self._run_job(client, number + 100, data)

    async def _run_job(self, client: Client, number: int, data: bytes) -> None:
        rng, output = self._rng, f"/output{number}"
        steps = [
            Step("step", rng.randrange(4), sampled=rng.random() < 0.2)
            for _ in range(rng.choice([1, 1, 2]))
        ]
        fate = rng.choice([*["plain"] * 6, DOOMED, "killed"])
        spec = JobSpec(fate, PythonProgram("", "", b"", code=bytes([number])), steps, [], SETTINGS)
        submission = Submission(spec, [InputFile("/input", 0)], output)
        taking = asyncio.create_task(self._take_output_meanwhile(client, output, spec, data))
        try:
            status = await self._follow(client, f"request{number}", submission, data)
        finally:
            await cancel(taking)
        if not taking.cancelled():
            taking.result()
        self.ended.append(status)

        is_there = await _check_output(client, output, spec, data)
        if output in self._taken:
            assert not is_there, f"{output} was published twice"
        else:
            assert is_there == (status.state == "succeeded"), f"{output} belies the job's state"
        if status.state == "succeeded":
            assert fate != DOOMED
            assert status.counters == {f"read in step {n}": len(data) for n in range(len(steps))}
        elif status.state == "killed":
            assert fate == "killed"
        else:
            assert fate == DOOMED or any(cause in status.error for cause in CAUSES), status.error

    async def _follow(
        self, client: Client, request_id: str, submission: Submission, data: bytes
    ) -> JobStatus:
        master, spec, loop = MasterLink(client.link), submission.spec, self._cluster.loop
        job = await _submit(master, messages.Submit(request_id, submission))
        kill_at = loop.now + (self._rng.uniform(0, 8) if spec.name == "killed" else math.inf)
        while True:
            status = await master.call(messages.Watch(job, 1), math.inf)
            assert status.output == submission.output, f"{job} is taken for another job"
            if status.state != "running":
                return status
            assert self._master and submission.output
            self._master.core.scheduler.check_invariants()
            self._cluster.check()
            if loop.now > kill_at:
                await master.call(messages.Kill(job), math.inf)
            await _check_output(client, submission.output, spec, data)

    async def _take_output_meanwhile(
        self, client: Client, output: str, spec: JobSpec, data: bytes
    ) -> None:
        """The next stage of a pipeline does not wait for a job master that stays away."""
        await self._has_gone.wait()
        await asyncio.sleep(LONG_ABSENCE_SECONDS / 2)
        is_away = self._cluster.loop.now < self._away_until
        if is_away and await _check_output(client, output, spec, data):
            await client.rename(output, f"{output}-taken")
            self._taken.add(output)

    async def _is_tidy(self, client: Client) -> bool:
        held = any(runner.running or runner.outputs for runner in self._runners.values())
        return not held and not self._cluster.core.state.uploads


async def _submit(master: MasterLink, request: messages.Submit) -> str:
    """A namenode whose disk is full refuses a job, and its user tries again later."""
    while True:
        with contextlib.suppress(NoSpace):
            return await master.call(request, math.inf)
        await asyncio.sleep(1)


async def _check_output(client: Client, output: str, spec: JobSpec, data: bytes) -> bool:
    """Whether the output exists. If it does, it must be whole and right."""
    for step in spec.steps:
        data = mapped(data, spec)
        if step.reducers:
            data = b"".join(share(data, n, step.reducers) for n in range(step.reducers))
    while True:
        with contextlib.suppress(Unavailable):
            if not (await client.stat_all([output]))[0]:
                return False
            marker, *parts = await client.listdir(output)
            layouts = await client.locate_all([part.path for part in parts])
            found = b"".join([await client.read(one, 0, one.status.size) for one in layouts])
            assert paths.name(marker.path) == "_SUCCESS", f"{output} has no marker"
            assert found == data, f"{output} is wrong"
            return True
