"""The reduce side of the shuffle: merging sorted runs in bounded memory (MapReduce 3.1, step 5).

The textbook merge pops one record at a time from a heap, which is slow in Python. This one holds a
batch of keys from each run, and looks at the least of their last keys. Every key below that bound
is wholly in memory, so all of those are merged at once. The bound itself may carry on in later
batches, so its values are passed on run by run.

Runs are given in input order and always visited in that order, so a key's values keep it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from mapreduce.task.context import SortedRun, TaskContext
from mapreduce.task.shuffle.keys import in_order, position
from mapreduce.task.shuffle.runs import KeyBatch, RunWriter, decode_batch, encode_batch, read_run

MAX_FAN_IN = 64
BYTES_PER_OPEN_RUN = 8 << 20
COPIES_OF_A_FRAME = 6  # A huge value makes a huge frame, which is then read, decoded and merged.

Bodies = Iterator[bytes]  # One run, as the bodies of its frames.


def merged(task: TaskContext, runs: list[SortedRun]) -> Iterator[KeyBatch]:
    """Merge a reducer's fetched runs into one series of rising keys."""

    def merge_to_run(some: list[Bodies]) -> Bodies:
        return chain.from_iterable(map(encode_batch, merge(some)))

    return merge(open_runs(task, runs, merge_to_run))


def open_runs(
    task: TaskContext, runs: list[SortedRun], merge_some: Callable[[list[Bodies]], Bodies]
) -> list[Bodies]:
    """Open the runs. If they are too many for the task's memory, merge neighbours on disk first."""
    task.counters["shuffle_bytes"] += sum(run.length for run in runs)
    run_bytes = max(BYTES_PER_OPEN_RUN, COPIES_OF_A_FRAME * task.assignment.largest_frame_bytes)
    fan_in = min(max(task.spec.settings.memory_bytes // run_bytes, 2), MAX_FAN_IN)
    passes = 0
    while len(runs) > fan_in:
        passes += 1
        task.total_bytes += sum(run.length for run in runs)
        writer = RunWriter(task.scratch.folder / f"merged-{passes}", task.scratch.claim)
        runs = [
            writer.write(merge_some(_opened(task, runs[start : start + fan_in])))
            for start in range(0, len(runs), fan_in)
        ]
        (task.scratch.folder / f"merged-{passes - 1}").unlink(missing_ok=True)
    return _opened(task, runs)


def merge(runs: Iterable[Bodies]) -> Iterator[KeyBatch]:
    """Merge open runs into batches of rising keys. One batch's last key may begin the next."""
    cursors = [_Cursor(bodies) for bodies in runs]
    while cursors := [cursor for cursor in cursors if cursor.keys]:
        if len(cursors) == 1:
            yield cursors[0].take(len(cursors[0].keys))
            continue
        bound = in_order(cursor.keys[-1] for cursor in cursors)[0]
        below: dict[Any, list[Any]] = {}
        for cursor in cursors:
            keys, groups = cursor.take(position(cursor.keys, bound, cursor.at))
            for key, group in zip(keys, groups, strict=True):
                held = below.setdefault(key, group)
                if held is not group:
                    held += group
        if below:
            keys = in_order(below)
            yield KeyBatch(keys, list(map(below.__getitem__, keys)))
        for cursor in cursors:
            while cursor.keys and cursor.keys[cursor.at] == bound:
                yield cursor.take(cursor.at + 1)


class _Cursor:
    """A position in one run: what is left of its current batch. `keys` is empty at the end."""

    def __init__(self, bodies: Bodies) -> None:
        self._batches = map(decode_batch, bodies)
        self.keys: list[Any] = []
        self.groups: list[list[Any]] = []
        self.at = 0
        self.take(0)

    def take(self, stop: int) -> KeyBatch:
        """Take the batch's keys before this index, and move to the next batch if none is left."""
        taken = KeyBatch(self.keys[self.at : stop], self.groups[self.at : stop])
        self.at = stop
        if stop == len(self.keys):
            self.keys, self.groups = next(self._batches, KeyBatch([], []))
            self.at = 0
        return taken


def _opened(task: TaskContext, runs: list[SortedRun]) -> list[Bodies]:
    return [read_run(run, task.advance) for run in runs]
