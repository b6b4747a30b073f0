"""One job, from acceptance to its end: plan each step, wait for it, then publish.

Attempts write inside an upload that the job owns. When the last step is done, the winners' files
are gathered into one folder there, and one rename makes it the output (MapReduce 3.3). Until then
the output path does not exist; if the job fails, dropping the upload removes every trace.

A crash on either side of that rename is harmless. The journal has the gathered folder's id and the
rename's request id, so the next job master can tell whether it happened, and repeat it if not.
If it comes so late that the namenode has forgotten both the request and the upload, and the output
is not there, nobody can tell. The job then fails: to run it again might publish its output twice.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from dfs.client.uploads import Upload
from dfs.protocol.errors import AlreadyExists, NotFound, OutcomeUnknown, Unavailable
from dfs.protocol.messages.files import RenewUpload
from mapreduce import splits
from mapreduce.errors import JobFailed
from mapreduce.inputs.listing import output_exists
from mapreduce.master.core import Core
from mapreduce.master.gathering import GATHERED, gather
from mapreduce.master.jobs import JobRun
from mapreduce.master.journal import (
    Accepted,
    Ended,
    Journal,
    Planned,
    Publishing,
    Record,
    Resumed,
    Won,
)
from mapreduce.master.steps import StepRun
from mapreduce.master.tasks import Attempt
from mapreduce.messages import AttemptLog
from mapreduce.spec import JobState, JobStatus, Outcome

T = TypeVar("T")

LIVES_APART = 100_000
KEPT_LOGS = 100  # Of failed attempts, and as many again of the others.


class _Killed(Exception):
    pass


class Lifecycle:
    def __init__(self, core: Core, job: str, accepted: Accepted, journal: Journal) -> None:
        self._core = core
        self._client = core.client
        self._journal = journal
        self._accepted = accepted
        self._life = 0
        self._waiting_for = ""
        self._logs: dict[bool, deque[AttemptLog]] = {
            ok: deque(maxlen=KEPT_LOGS) for ok in (True, False)
        }
        self.id = job
        self.killed = False
        self.stopping = False  # Workers are to drop all that they hold of it.
        self._begin(accepted.upload_id)

    def _begin(self, upload_id: str) -> None:
        accepted = self._accepted
        self._upload = Upload(self._client.link, upload_id)
        self._publishing: Publishing | None = None
        self.job = JobRun(self.id, accepted.submission, accepted.submitted, self._upload.folder)

    def replay(self, record: Record) -> None:
        if isinstance(record, Resumed):
            self._life += 1
            if record.upload_id != self._upload.id:
                self._begin(record.upload_id)
        elif isinstance(record, Planned):
            self.job.begin_step(record.files, record.split_bytes)
        elif isinstance(record, Won):
            self.job.steps[-1].restore(record, self._core.host.clock.now())
        elif isinstance(record, Publishing):
            self._publishing = record

    def note(self, attempt: Attempt, outcome: Outcome) -> None:
        """An attempt has ended while it was still wanted."""
        task, worker = attempt.task, attempt.worker
        if outcome.result:
            won = Won(
                task.phase.name, task.index, attempt.id, worker, attempt.locality, task.result
            )
            self._journal.note(won)
        attempt.progress = replace(attempt.progress, log="")
        if outcome.log:
            self._logs[bool(outcome.result)].append(AttemptLog(attempt.id, worker.id, outcome.log))

    def logs(self) -> list[AttemptLog]:
        """An attempt that is running, or was stopped, has only what its heartbeats carried."""
        unreported = [
            AttemptLog(attempt.id, attempt.worker.id, attempt.progress.log)
            for step in self.job.steps
            for attempt in step.attempts.values()
            if attempt.progress.log
        ]
        return [*self._logs[True], *unreported[-KEPT_LOGS:], *self._logs[False]]

    def status(self, with_attempts: bool, state: JobState = "running") -> JobStatus:
        clock = self._core.host.clock
        status = self.job.status(state, ended=None if state == "running" else clock.wall())
        if state == "running":
            has_no_slot = self._core.scheduler.has_no_slot_for(self.id)
            status.waiting_for = self._waiting_for or ("a free slot" if has_no_slot else "")
        status.attempts = self.job.attempts(clock.wall() - clock.now()) if with_attempts else []
        return status

    async def run(self, *, resumed: bool) -> Ended:
        state: JobState = "failed"
        error = ""
        try:
            if resumed:
                await self._take_over()
            if not self._publishing:
                self._upload.keep_alive()
                await self._compute()
                await self._publish()
            state = "succeeded"
        except _Killed:
            state = "killed"
        except OSError as failure:
            error = str(failure)
        except Exception as bug:  # Crashing would only bring the same job back, and the bug too.
            logging.getLogger("cairn").exception("%s failed", self.id)
            error = f"the job master failed with {bug!r}; see its log"
        finally:
            await self._upload.let_go()
        return await self._end(state, error)

    async def _take_over(self) -> None:
        upload_id = self._upload.id
        try:
            if self._publishing:
                await self._publish()
            else:
                await self._insist(lambda: self._client.link.call(RenewUpload(upload_id)))
        except NotFound:  # The upload expired while we were away, so the job starts over.
            upload = Upload(self._client.link)
            await self._insist(lambda: upload.begin(self.job.submission.output))
            await upload.let_go()
            upload_id = upload.id
        self.replay(Resumed(upload_id))
        if not self._publishing:
            self._journal.note(Resumed(upload_id))
            await self._journal.flush(sync=True)
        self._core.host.events.emit("job resumed", task=self.id)

    async def _compute(self) -> None:
        job = self.job
        if job.steps:
            await self._run_step(job.steps[-1])
        while len(job.steps) < len(job.spec.steps):
            files = await self._insist(partial(job.next_inputs, self._client))
            await self._wait(lambda: self._core.scheduler.workers)
            split_bytes = splits.split_bytes_for(files, self._core.scheduler.parallelism())
            files = await job.fit_to_split(self._client, files, split_bytes)
            step = job.begin_step(files, split_bytes)
            self._journal.note(Planned(files, split_bytes))
            await self._run_step(step)

    async def _run_step(self, step: StepRun) -> None:
        core = self._core
        # A journal that is restored from a copy counts the same lives again, hence the chance.
        step.life = self._life and self._life * LIVES_APART + core.host.rng.randrange(LIVES_APART)
        core.scheduler.add(step)
        core.host.events.emit(
            "step started", task=self.id, maps=len(step.maps.tasks), reducers=step.reducers
        )
        try:
            core.changed()
            await self._wait(lambda: step.finished or step.error)
        finally:
            core.scheduler.remove(step, core.host.clock.now())
            core.changed()
        if step.error:
            raise JobFailed(step.error)
        core.host.events.emit("step finished", task=self.id)

    async def _wait(self, condition: Callable[[], object]) -> None:
        """Wait for something that takes workers."""
        core = self._core
        manned = core.host.clock.now()
        while not (self.killed or condition()):
            now = core.host.clock.now()
            # A worker that has lost touch with us finds us again only through the namenode.
            manned = now if core.scheduler.workers or core.scheduler.halted else manned
            self._waiting_for = "" if core.scheduler.workers else "a live worker"
            if core.scheduler.halted:
                self._waiting_for = "the file system (no namenode answers)"
            if now - manned > core.host.timers.retry_seconds:
                raise JobFailed("no worker is live; see `dfs cluster status`, and start one")
            await self._journal.flush()
            await core.until(
                lambda: self.killed or condition() or self._journal.unwritten,
                core.host.timers.heartbeat_seconds,
            )
        self._waiting_for = ""
        if self.killed:
            raise _Killed

    async def _publish(self) -> None:
        output = self.job.submission.output
        if output is None:
            await self._upload.abort()
            return
        if not self._publishing:
            await self._journal.flush(sync=True)  # Gathering moves files, so these winners stand.
            folder_id = await self._insist(partial(gather, self._client, self._upload, self.job))
            self._publishing = Publishing(self._core.host.new_id(), folder_id, at_most_once=True)
            self._journal.note(self._publishing)
            await self._journal.flush(sync=True)
            self._core.host.events.emit("output gathered", path=output, task=self.id)
        try:
            finish = partial(
                self._upload.finish, GATHERED, output, "fail", self._publishing.request_id
            )
            await self._insist(finish)
        except (NotFound, AlreadyExists) as error:
            if await self._was_published():
                return
            if isinstance(error, AlreadyExists):
                raise output_exists(output) from None
            if not self._publishing.at_most_once:
                raise
            raise JobFailed(
                f"{output}: the job master was away while publishing, and the output is not there "
                "now; run the job again, unless its output has been moved or deleted since"
            ) from None

    async def _was_published(self) -> bool:
        output = self.job.submission.output
        if not (self._publishing and output):
            return False
        status = (await self._insist(lambda: self._client.stat_all([output], exact=False)))[0]
        return status is not None and status.id == self._publishing.folder_id

    async def _insist(self, work: Callable[[], Awaitable[T]]) -> T:
        """An accepted job outwaits any absence of the namenode."""
        while True:
            if self.killed and not self._publishing:
                raise _Killed
            try:
                result = await work()
            except (Unavailable, OutcomeUnknown) as error:
                self._waiting_for = f"the file system ({error})"
                await asyncio.sleep(self._core.host.timers.heartbeat_seconds)
            else:
                self._waiting_for = ""
                return result

    async def _end(self, state: JobState, error: str) -> Ended:
        core = self._core
        status = self.status(with_attempts=True, state=state)
        status.error = error
        payloads = self.job.payloads() if state == "succeeded" else []
        ended = Ended(self._accepted.request_id, status, self.logs(), payloads)
        try:
            await self._journal.replace(ended)
        except OSError as failure:
            core.host.events.emit("journal failed", str(failure), task=self.id)
            if state != "succeeded":  # Or the next job master would run it, and publish its output.
                with contextlib.suppress(OSError):
                    await self._journal.clear()
        self.stopping = True
        core.changed()
        if state != "succeeded":  # Whoever is told of the failure finds nothing left behind.
            await self._upload.abort()
            await core.until(lambda: not self._held_by_workers(), core.lost_seconds)
        core.host.events.emit(f"job {state}", error.rpartition("\n")[2], task=self.id)
        return ended

    def _held_by_workers(self) -> bool:
        core = self._core
        return any(self.id in core.holdings.get(worker, ()) for worker in core.scheduler.workers)
