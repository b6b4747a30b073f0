"""A map task's two ways into `arrow_batches.py`.

Arrow is slow to import, so each waits until a task is sure to need it.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from mapreduce.job import Job, Pairs
from mapreduce.task.context import TaskContext
from mapreduce.task.inputs.reader import RecordReader
from mapreduce.task.shuffle.spill import SLICE_PAIRS, MapBuffer

CACHED_KEYS = 20_000  # About as many as fit in the processor's cache.


def mapped_in_batches(
    task: TaskContext, job: Job, readers: Iterator[RecordReader]
) -> Iterator[Pairs]:
    """What the job's `batch_mapper` yields, as pairs."""
    from mapreduce.task.fast import arrow_batches

    return arrow_batches.mapped_in_batches(task, job, readers)


def folded_early(
    task: TaskContext, pairs: Pairs, fold: Callable[..., Any], buffer: MapBuffer
) -> Pairs:
    """The same pairs or, once the buffer has many keys, fewer that fold to the same result.

    When a dict outgrows the processor's cache, each pair waits for memory. Arrow's hash table is
    compact and fetches ahead, so from then on Arrow folds the pairs before the buffer gets them.
    """

    def slices(pairs: Iterator[tuple[Any, Any]]) -> Iterator[Pairs]:
        for first in pairs:
            yield chain([first], islice(pairs, SLICE_PAIRS))
            if len(buffer) > CACHED_KEYS:
                from mapreduce.task.fast.arrow_batches import folded_in_batches

                yield from folded_in_batches(task, fold, pairs)

    return chain.from_iterable(slices(iter(pairs)))
