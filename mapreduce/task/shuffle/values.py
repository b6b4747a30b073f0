"""What a reducer is given: one key's values, which need not fit in memory (MapReduce 2.1)."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import IO, Any

from mapreduce.task.context import TaskContext
from mapreduce.task.shuffle.runs import KeyBatch, pickled

SPOOL_BYTES = 4 << 20


class Values:
    """The `values` that a reducer or a combiner is given.

    Each loop goes over all of them, except any that `next` has taken off the front.
    """

    __slots__ = ("_all", "_front", "_taken")

    def __init__(self, values: "list[Any] | _Spooled") -> None:
        self._all = values
        self._taken = 0

    def __iter__(self) -> Iterator[Any]:
        return islice(self._all, self._taken, None) if self._taken else iter(self._all)

    def __next__(self) -> Any:
        if not self._taken:
            self._front = iter(self._all)
        value = next(self._front)
        self._taken += 1
        return value

    def __len__(self) -> int:
        return len(self._all) - self._taken

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # What `yield key, values` means.

    def __repr__(self) -> str:
        return f"<{len(self)} values, starting {list(islice(self, 5))}>"


class _Spooled:
    """The values of a key that spans batches. All but the first few go to disk."""

    def __init__(self, first: list[Any], task: TaskContext) -> None:
        self._first = first
        self._task = task
        self._count = len(first)
        self._file: IO[bytes] | None = None
        self._offsets = [0]

    def extend(self, values: list[Any]) -> None:
        scratch = self._task.scratch
        if not self._file:
            self._file = tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch.folder))  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        body = pickled(values)
        scratch.claim(len(body))
        self._offsets.append(self._offsets[-1] + self._file.write(body))
        self._count += len(values)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._pieces())

    def _pieces(self) -> Iterator[list[Any]]:
        yield self._first
        for start, end in pairwise(self._offsets):
            assert self._file
            self._task.progress_ticks += 1
            self._file.seek(start)  # Another loop over the same values may have moved it.
            yield pickle.loads(self._file.read(end - start))


def grouped(batches: Iterable[KeyBatch], task: TaskContext) -> Iterator[tuple[Any, Values]]:
    """Each key once, with all its values.

    A batch's last key is held back, since its values may carry on in the next batch.
    """
    key: Any = None
    waiting: _Spooled | None = None
    for keys, groups in batches:
        first = 0
        if waiting is not None:
            if keys[0] == key:
                waiting.extend(groups[0])
                first = 1
                if len(keys) == 1:
                    continue
            yield key, Values(waiting)
        task.counters["reduce_input_groups"] += len(keys) - first
        yield from zip(keys[first:-1], map(Values, groups[first:-1]), strict=True)
        key, waiting = keys[-1], _Spooled(groups[-1], task)
    if waiting is not None:
        yield key, Values(waiting)
