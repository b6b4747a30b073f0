"""Backup attempts (MapReduce 3.6): one slow machine must not hold up a whole job.

The paper backs up every task that is still running near the end. We spend a slot only on a task
that is well behind its finished peers, allowing for its size, and that a fresh attempt could still
overtake.
"""

from itertools import islice
from statistics import median

from mapreduce.plan.tasks import Attempt, PhaseRun, TaskRun

MIN_SECONDS = 1.0
LATE = 1.5  # Times the usual duration.
VERY_LATE = 3.0  # From here on, its own account of its progress is not believed.
PEERS = 25
MAX_BACKUPS = 2


def stragglers(phase: PhaseRun, now: float) -> list[TaskRun]:
    """The tasks that deserve a backup, longest running first."""
    peers = [
        (winner.ended - winner.started, task.split.size)
        for task in islice(reversed(phase.done.values()), PEERS)
        if (winner := task.winner) and winner.ended and winner.ended > winner.started
    ]
    late = []
    for task in phase.running.values() if peers else ():
        attempt, *backups = task.running()
        if not backups and sum(a.speculative for a in task.attempts) < MAX_BACKUPS:
            usual = median(took * max(1, task.split.size / max(size, 1)) for took, size in peers)
            if _is_late(attempt, usual, now):
                late.append(task)
    return late


def _is_late(attempt: Attempt, usual_seconds: float, now: float) -> bool:
    elapsed, done = now - attempt.started, attempt.progress.fraction
    if elapsed < max(MIN_SECONDS, LATE * usual_seconds):
        return False
    return elapsed > VERY_LATE * usual_seconds or elapsed * (1 - done) > usual_seconds * done
