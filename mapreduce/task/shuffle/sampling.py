"""Range partitioning, as in TeraSort: cut a sample of the keys into equal shares.

Hashing balances reducers but scatters neighbouring keys. Fixed ranges keep the order but not the
balance. Ranges taken from the data keep both.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from mapreduce.protocol.spec import SAMPLE_WINDOW_BYTES, FileRange
from mapreduce.shipping.loading import unpickled
from mapreduce.task.context import TaskContext
from mapreduce.task.shuffle.keys import check_keys, in_order, none_first
from mapreduce.task.shuffle.pairs import weight
from mapreduce.task.shuffle.runs import pickled

MAX_SAMPLE_BYTES = 8 << 20
# Journals of the first release hold `Boundary` objects that were pickled under this name.
RELEASED_MODULE = "mapreduce.shuffle.sampling"


class Boundary(NamedTuple):
    """The key at which one reducer's range ends and the next one's begins."""

    key: Any
    # The share of this key's own records that a sort of lines gives to the lower range.
    share_below: float


def sample(task: TaskContext, keys_of: Callable[[FileRange], Iterable[Any]]) -> None:
    """Sample the keys of the task's input, and leave the boundaries in its result."""
    rng = Random(0)
    kept: list[Any] = []
    kept_bytes = 0
    thinning = 1.0
    for file_range, windows in groupby(task.assignment.ranges):
        # A file that could not be cut into windows counts for no more than they would have.
        share = min(
            1, len(list(windows)) * SAMPLE_WINDOW_BYTES / (file_range.end - file_range.start)
        )
        for key in keys_of(file_range):
            if rng.random() < share * thinning:
                kept.append(key)
                kept_bytes += weight(key)
                if kept_bytes > MAX_SAMPLE_BYTES:
                    kept = [key for key in kept if rng.random() < 0.5]
                    kept_bytes, thinning = kept_bytes // 2, thinning / 2
    check_keys(kept)
    task.result.payload = pickled(
        list(map(tuple, boundaries(in_order(kept), task.assignment.reducers)))
    )


def boundaries(keys: list[Any], reducers: int) -> list[Boundary]:
    """The keys that cut a sorted sample into an equal share for each reducer."""
    found = []
    for reducer in range(1, reducers if keys else 0):
        at = len(keys) * reducer // reducers
        rank = none_first(keys[at])
        first = bisect_left(keys, rank, key=none_first)
        end = bisect_right(keys, rank, key=none_first)
        found.append(Boundary(keys[at], (at - first) / (end - first)))
    return found


def load_boundaries(payload: bytes) -> list[Boundary]:
    """The boundaries that a sample task chose. They are journalled, and so stored as tuples."""
    return [Boundary(*fields) for fields in unpickled(payload, RELEASED_MODULE, __name__)]
