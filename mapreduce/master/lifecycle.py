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

from dfs.protocol.errors import AlreadyExists, NotFound, OutcomeUnknown, Unavailable
from dfs.protocol.messages.files import RenewUpload
from mapreduce.errors import JobFailed, output_exists
from mapreduce.master.commit import GATHERED, gather
from mapreduce.master.journal import (
    CommitStarted,
    JobAccepted,
    JobEnded,
    JobJournal,
    JobRecord,
    JobResumed,
    StepPlanned,
    TaskWon,
)
from mapreduce.master.state import JobMasterState
from mapreduce.plan import splits
from mapreduce.plan.jobs import JobRun
from mapreduce.plan.steps import StepRun
from mapreduce.plan.tasks import Attempt, TaskEvent, TaskState
from mapreduce.protocol.messages import AttemptLog
from mapreduce.protocol.spec import AttemptOutcome, JobState, JobStatus

T = TypeVar("T")

LIVES_APART = 100_000
KEPT_LOGS = 100  # Of failed attempts, and as many again of the others.


class _Killed(Exception):
    pass


class JobLifecycle:
    def __init__(
        self, master: JobMasterState, job: str, accepted: JobAccepted, journal: JobJournal
    ) -> None:
        self._master = master
        self._client = master.client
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
        self._upload = self._client.upload(upload_id)
        self._publishing: CommitStarted | None = None
        self.job = JobRun(self.id, accepted.submission, accepted.submitted, self._upload.folder)

    def replay(self, record: JobRecord) -> None:
        if isinstance(record, JobResumed):
            self._life += 1
            if record.upload_id != self._upload.id:
                self._begin(record.upload_id)
        elif isinstance(record, StepPlanned):
            self.job.begin_step(record.files, record.split_bytes)
        elif isinstance(record, TaskWon):
            self._replay_win(record)
        elif isinstance(record, CommitStarted):
            self._publishing = record

    def _replay_win(self, won: TaskWon) -> None:
        """Mark the task as done. If its map output is gone, a reducer will report that."""
        step, now = self.job.steps[-1], self._master.host.clock.now()
        task = step.task(won.phase, won.index)
        if task.state is TaskState.DONE:  # It won twice, so its first output had been lost.
            task.move(TaskEvent.OUTPUT_LOST)
        step.succeed(step.start(task, won.worker, now, won.locality, won.attempt), won.result, now)

    def record_outcome(self, attempt: Attempt, outcome: AttemptOutcome) -> None:
        """An attempt has ended while it was still wanted."""
        task, worker = attempt.task, attempt.worker
        if outcome.result:
            won = TaskWon(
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
        clock = self._master.host.clock
        status = self.job.status(state, ended=None if state == "running" else clock.wall())
        if state == "running":
            has_no_slot = self._master.scheduler.has_no_slot_for(self.id)
            status.waiting_for = self._waiting_for or ("a free slot" if has_no_slot else "")
        status.attempts = self.job.attempts(clock.wall() - clock.now()) if with_attempts else []
        return status

    async def run(self, *, resumed: bool) -> JobEnded:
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
            await self._upload.stop_renewing()
        return await self._end(state, error)

    async def _take_over(self) -> None:
        upload_id = self._upload.id
        try:
            if self._publishing:
                await self._publish()
            else:
                await self._insist(lambda: self._client.call(RenewUpload(upload_id)))
        except NotFound:  # The upload expired while we were away, so the job starts over.
            upload = self._client.upload()
            await self._insist(lambda: upload.begin(self.job.submission.output))
            await upload.stop_renewing()
            upload_id = upload.id
        self.replay(JobResumed(upload_id))
        if not self._publishing:
            self._journal.note(JobResumed(upload_id))
            await self._journal.flush(sync=True)
        self._master.host.events.emit("job resumed", task=self.id)

    async def _compute(self) -> None:
        job = self.job
        if job.steps:
            await self._run_step(job.steps[-1])
        while len(job.steps) < len(job.spec.steps):
            files = await self._insist(partial(job.next_inputs, self._client))
            await self._wait(lambda: self._master.scheduler.workers)
            split_bytes = splits.split_bytes_for(files, self._master.scheduler.parallelism())
            files = await job.fit_to_split(self._client, files, split_bytes)
            step = job.begin_step(files, split_bytes)
            self._journal.note(StepPlanned(files, split_bytes))
            await self._run_step(step)

    async def _run_step(self, step: StepRun) -> None:
        master = self._master
        # A journal that is restored from a copy counts the same lives again, hence the chance.
        step.life = self._life and self._life * LIVES_APART + master.host.rng.randrange(LIVES_APART)
        master.scheduler.add(step)
        master.host.events.emit(
            "step started", task=self.id, maps=len(step.maps.tasks), reducers=step.reducers
        )
        try:
            master.changed()
            await self._wait(lambda: step.finished or step.error)
        finally:
            master.scheduler.remove(step, master.host.clock.now())
            master.changed()
        if step.error:
            raise JobFailed(step.error)
        master.host.events.emit("step finished", task=self.id)

    async def _wait(self, condition: Callable[[], object]) -> None:
        """Wait for something that takes workers."""
        master = self._master
        manned = master.host.clock.now()
        while not (self.killed or condition()):
            now = master.host.clock.now()
            # A worker that has lost touch with us finds us again only through the namenode.
            manned = (
                now if master.scheduler.workers or master.scheduler.namenode_is_down else manned
            )
            self._waiting_for = "" if master.scheduler.workers else "a live worker"
            if master.scheduler.namenode_is_down:
                self._waiting_for = "the file system (no namenode answers)"
            if now - manned > master.host.timers.retry_seconds:
                raise JobFailed("no worker is live; see `dfs cluster status`, and start one")
            await self._journal.flush()
            await master.until(
                lambda: self.killed or condition() or self._journal.unwritten,
                master.host.timers.heartbeat_seconds,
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
            self._publishing = CommitStarted(
                self._master.host.new_id(), folder_id, at_most_once=True
            )
            self._journal.note(self._publishing)
            await self._journal.flush(sync=True)
            self._master.host.events.emit("output gathered", path=output, task=self.id)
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
                await asyncio.sleep(self._master.host.timers.heartbeat_seconds)
            else:
                self._waiting_for = ""
                return result

    async def _end(self, state: JobState, error: str) -> JobEnded:
        master = self._master
        status = self.status(with_attempts=True, state=state)
        status.error = error
        payloads = self.job.payloads() if state == "succeeded" else []
        ended = JobEnded(self._accepted.request_id, status, self.logs(), payloads)
        try:
            await self._journal.replace(ended)
        except OSError as failure:
            master.host.events.emit("journal failed", str(failure), task=self.id)
            if state != "succeeded":  # Or the next job master would run it, and publish its output.
                with contextlib.suppress(OSError):
                    await self._journal.clear()
        self.stopping = True
        master.changed()
        if state != "succeeded":  # Whoever is told of the failure finds nothing left behind.
            await self._upload.abort()
            await master.until(lambda: not self._held_by_workers(), master.lost_seconds)
        master.host.events.emit(f"job {state}", error.rpartition("\n")[2], task=self.id)
        return ended

    def _held_by_workers(self) -> bool:
        master = self._master
        return any(
            self.id in master.jobs_by_worker.get(worker, ()) for worker in master.scheduler.workers
        )
