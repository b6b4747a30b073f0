"""The scheduler: who runs what, and what to do when a worker or an attempt fails (MapReduce 3.3).

It is plain synchronous code that is handed the time. It never sends anything: it only changes
which attempts each worker should be running, and workers learn that from their heartbeats.

Invariants: nothing starts on a machine that has no room for it, and a task has one winner.
"""

import itertools
import math
from dataclasses import dataclass, field

from dfs.protocol.events import EventLog
from mapreduce.master import locality
from mapreduce.master.speculation import stragglers
from mapreduce.plan.steps import StepRun
from mapreduce.plan.tasks import Attempt, TaskRun
from mapreduce.protocol.messages import WorkerInfo
from mapreduce.protocol.spec import AttemptOutcome, AttemptProgress

MIN_SLOTS = 2  # Even on one core, so that one stuck task does not stop all others.
MEMORY_FOR_TASKS = 0.75  # The rest is for the servers and the page cache.


@dataclass
class WorkerRecord:
    info: WorkerInfo
    heard: float
    last_start: int = 0  # Of all the attempts ever started, the number of its latest.
    given: dict[str, tuple[StepRun, Attempt]] = field(default_factory=dict)

    def running(self) -> dict[str, tuple[StepRun, Attempt]]:
        self.given = {name: held for name, held in self.given.items() if held[1].state == "running"}
        return self.given


Crews = dict[StepRun, dict[str, WorkerInfo]]


def _crew(step: StepRun, lively: list[WorkerRecord]) -> dict[str, WorkerInfo]:
    """A job does without a worker that keeps failing its tasks, for as long as it has another."""
    everyone = {worker.info.peer.id: worker.info for worker in lively}
    return {name: info for name, info in everyone.items() if step.trusts(name)} or everyone


class Scheduler:
    def __init__(
        self,
        events: EventLog,
        lost_seconds: float,
        locality_policy: locality.LocalityPolicy = locality.choose_task,
    ) -> None:
        self.workers: dict[str, WorkerRecord] = {}
        self.steps: dict[str, StepRun] = {}  # The current step of each job, oldest job first.
        self.namenode_is_down = (
            False  # No namenode answers, so attempts would only use up their tries.
        )
        self._events = events
        self._locality_policy = locality_policy
        self._lost_seconds = lost_seconds
        self._passed_over: dict[str, float] = {}  # Since when a job has waited for a local slot.
        self._last_tick: float | None = None
        self._starts = itertools.count(1)

    def parallelism(self) -> int:
        """How many tasks can truly run at once."""
        return sum({w.info.machine: w.info.cores for w in self.workers.values()}.values())

    def add(self, step: StepRun) -> None:
        self.steps[step.job] = step

    def remove(self, step: StepRun, now: float) -> None:
        del self.steps[step.job]
        self._passed_over.pop(step.job, None)
        for attempt in step.running():
            step.end(attempt, "stopped", "no longer needed", now)
            self._emit("attempt stopped", attempt)
        for worker in () if self.steps else self.workers.values():
            worker.last_start = 0  # So a run of small jobs keeps to a few workers, which stay warm.

    def heard_from(
        self, info: WorkerInfo, progress: dict[str, AttemptProgress], now: float
    ) -> bool:
        """Take note of a heartbeat. Returns whether the worker is new."""
        known = self.workers.get(info.peer.id)
        if known and known.info.session != info.session:
            self._lose(known, f"{info.peer.id} restarted", now)
        new = info.peer.id not in self.workers
        if new:
            self.workers[info.peer.id] = WorkerRecord(info, now)
            self._events.emit("worker joined", worker=info.peer.id, rack=info.peer.rack)
        worker = self.workers[info.peer.id]
        worker.heard = now
        for name, (_, attempt) in worker.running().items():
            if (
                name in progress
                and progress[name].progress_ticks >= attempt.progress.progress_ticks
            ):
                if progress[name].progress_ticks > attempt.progress.progress_ticks:
                    attempt.advanced = now
                attempt.progress = progress[name]
        return new

    def finish(self, outcome: AttemptOutcome, now: float) -> Attempt | None:
        """Take note of an attempt's end. Returns the attempt, unless it is no longer wanted."""
        step = self.steps.get(outcome.job)
        attempt = step.attempts.get(outcome.attempt) if step else None
        if not step or not attempt or attempt.state != "running":
            return None
        attempt.peak_memory_bytes = outcome.peak_memory_bytes
        rivals = [rival for rival in attempt.task.running() if rival is not attempt]
        if outcome.result:
            step.succeed(attempt, outcome.result, now)
            for rival in rivals:
                self._emit("attempt stopped", rival)
        elif outcome.lost_map_attempts:
            step.lose(attempt, outcome.error, now)
            for name in outcome.lost_map_attempts:
                self._lose_attempt(step, step.attempts[name], outcome.error, now)
        elif self.namenode_is_down and not outcome.permanent:
            step.end(attempt, "lost", outcome.error, now)
        else:
            step.fail(attempt, outcome.error, now, permanent=outcome.permanent)
        self._emit(f"attempt {attempt.state}", attempt)
        return attempt

    def tick(self, now: float) -> None:
        """Give up on silent workers and hung attempts."""
        paused = self._last_tick is not None and now - self._last_tick > self._lost_seconds / 2
        self._last_tick = now
        for worker in list(self.workers.values()):
            if paused:  # The silence was our own.
                worker.heard = now
            if now - worker.heard > self._lost_seconds:
                self._lose(worker, f"{worker.info.peer.id} went silent", now)
            for step, attempt in list(worker.running().values()):
                still_seconds = worker.heard - attempt.advanced
                if paused or self.namenode_is_down:
                    attempt.advanced = now
                elif why := attempt.progress.overdue(still_seconds, step.spec.settings):
                    step.fail(attempt, why, now)
                    self._emit("attempt failed", attempt)

    def assign(self, now: float) -> None:
        """Fill free slots, the least used worker first. Backups get only what is left over."""
        if self.namenode_is_down:
            return
        lively = [w for w in self.workers.values() if now - w.heard <= self._lost_seconds / 2]
        crews = {step: _crew(step, lively) for step in self.steps.values()}
        for offer in (self._offer_task, self._offer_backup):
            candidates = sorted(lively, key=lambda w: (len(w.running()), w.last_start))
            while candidates:
                candidates = [worker for worker in candidates if offer(worker, crews, now)]

    def has_no_slot_for(self, job: str) -> bool:
        """Whether the job is running nothing, because other jobs fill every machine."""
        step, workers = self.steps.get(job), list(self.workers.values())
        if not step or step.finished or step.error or step.running() or not workers:
            return False
        crews = {other: _crew(other, workers) for other in self.steps.values()}
        return not any(step in self._in_turn(worker, crews) for worker in workers)

    def check_invariants(self) -> None:
        given = [held for worker in self.workers.values() for held in worker.running().values()]
        assert all(self.steps.get(step.job) is step for step, _ in given)
        assert len(given) == sum(len(step.running()) for step in self.steps.values())
        for step in self.steps.values():
            for phase in step.phases:
                phase.check_invariants()

    def _in_turn(
        self, worker: WorkerRecord, crews: Crews, *, for_backup: bool = False
    ) -> list[StepRun]:
        """The jobs for which the worker's machine has room, in the order that is fair: the job
        that is running the fewest tasks comes first.

        Workers on one machine share its memory, and a slot for each core. One more slot is kept
        for a backup or for a job that is running nothing, so that slow tasks cannot block those.
        """
        info = worker.info
        neighbours = [w for w in self.workers.values() if w.info.machine == info.machine]
        held = [step for other in neighbours for step, _ in other.running().values()]
        free_slots = max(info.cores, MIN_SLOTS) - len(held)
        taken_bytes = sum(step.spec.settings.memory_bytes for step in held)
        free_bytes = info.memory_bytes * MEMORY_FOR_TASKS - taken_bytes if held else math.inf
        shares = {
            step: sum(len(phase.running) for phase in step.phases)
            for step in self.steps.values()
            if not (step.error or step.finished) and step.spec.settings.memory_bytes <= free_bytes
        }
        fitting = [step for step, n in shares.items() if free_slots + (for_backup or not n) > 0]
        return sorted((s for s in fitting if info.peer.id in crews[s]), key=shares.__getitem__)

    def _offer_task(self, worker: WorkerRecord, crews: Crews, now: float) -> bool:
        for step in self._in_turn(worker, crews):
            phase, workers = step.ready(), crews[step].values()
            if not phase.idle or not step.wants(phase):
                continue
            if step.spec.settings.locality:
                waited = now - self._passed_over.setdefault(step.job, now)
                task = self._locality_policy(phase, worker.info, workers, waited)
            else:
                task = locality.any_task(phase, worker.info, workers)
            if task:
                if self._start(step, task, worker, now).locality in ("node_local", ""):
                    self._passed_over.pop(step.job, None)
                return True
        return False

    def _offer_backup(self, worker: WorkerRecord, crews: Crews, now: float) -> bool:
        for step in self._in_turn(worker, crews, for_backup=True):
            phase, settings = step.ready(), step.spec.settings
            allowed = settings.reduce_backups if phase is step.reduces else settings.map_backups
            if not allowed or phase.idle or not step.wants(phase):
                continue
            for task in stragglers(phase, now):
                if worker.info.peer.id not in {task.running()[0].worker.id, *task.failed_on}:
                    self._start(step, task, worker, now)
                    return True
        return False

    def _start(self, step: StepRun, task: TaskRun, worker: WorkerRecord, now: float) -> Attempt:
        place = locality.locality_of(task, worker.info) if task.phase is step.maps else ""
        attempt = step.start(task, worker.info.peer, now, place)
        worker.given[attempt.id] = step, attempt
        worker.last_start = next(self._starts)
        what = "backup started" if attempt.speculative else "attempt started"
        self._events.emit(what, place.replace("_", " "), task=attempt.id, on=attempt.worker.id)
        return attempt

    def _lose(self, worker: WorkerRecord, why: str, now: float) -> None:
        name = worker.info.peer.id
        del self.workers[name]
        self._events.emit("worker lost", why, worker=name)
        for step in self.steps.values():
            for attempt in step.attempts.values():
                if attempt.worker.id == name:
                    self._lose_attempt(step, attempt, why, now)

    def _lose_attempt(self, step: StepRun, attempt: Attempt, why: str, now: float) -> None:
        was = attempt.state
        step.lose(attempt, why, now)
        if attempt.state != was:
            self._emit("attempt lost" if was == "running" else "map output lost", attempt)

    def _emit(self, what: str, attempt: Attempt) -> None:
        self._events.emit(what, attempt.last_words(), task=attempt.id, on=attempt.worker.id)
