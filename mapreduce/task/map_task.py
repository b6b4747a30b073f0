"""Running a `Job`: its records go in, and its pairs go to the shuffle or the output."""

import numbers
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice
from typing import Any

from dfs.protocol.errors import DfsError
from mapreduce.errors import PermanentFailure, brief, too_many_skipped
from mapreduce.job import Job, Pairs, defines
from mapreduce.protocol.spec import FileRange
from mapreduce.task.context import NO_KEY, TaskContext
from mapreduce.task.inputs.csv_rows import CsvRows
from mapreduce.task.inputs.lines import with_lf
from mapreduce.task.inputs.reader import RecordReader, Records, raw_readers, readers
from mapreduce.task.output import write_pairs
from mapreduce.task.shuffle import keys as partitioning
from mapreduce.task.shuffle.buffers import FoldingBuffer, GroupingBuffer
from mapreduce.task.shuffle.merge import merged
from mapreduce.task.shuffle.pairs import checked_pair, snapshot
from mapreduce.task.shuffle.runs import KeyBatch
from mapreduce.task.shuffle.sampling import sample
from mapreduce.task.shuffle.spill import SLICE_PAIRS, MapBuffer
from mapreduce.task.shuffle.values import Values, grouped

CACHED_KEYS = 20_000


class PythonTask:
    def __init__(self, task: TaskContext, job_class: type[Job], params: dict[str, Any]) -> None:
        kind = job_class.steps[task.assignment.step] if job_class.steps else job_class
        self._task = task
        self._kind = kind
        self._job = job = kind()
        job.params = params
        job.phase = "reduce" if task.assignment.phase == "reduce" else "map"
        job._counters = task.counters
        self._ordered = defines(kind, "order_by")

    def sample(self) -> None:
        def keys_of(file_range: FileRange) -> Iterator[Any]:
            return (
                checked_pair(pair)[0] for pair in chain.from_iterable(self._mapped([file_range]))
            )

        list(self._job.setup() or ())
        sample(self._task, keys_of)
        list(self._job.teardown() or ())

    def map(self) -> None:
        task, job = self._task, self._job
        pairs = self._between_hooks(self._mapped(task.assignment.ranges))
        if task.assignment.reducers:
            self._shuffle(pairs)
        else:
            write_pairs(task, job, pairs)
            task.counters["map_output_records"] += task.counters["output_records"]

    def reduce(self) -> None:
        task, job = self._task, self._job
        batches = map(_without_ranks, merged(task)) if self._ordered else merged(task)

        def reduced() -> Iterator[Pairs]:
            reducer, keys = job.reducer, grouped(batches, task)
            for task.key, values in keys:
                yield reducer(task.key, values) or ()

        write_pairs(task, job, self._between_hooks(reduced()))

    def _between_hooks(self, yields: Iterator[Pairs]) -> Pairs:
        def everything() -> Iterator[Pairs]:
            yield self._job.setup() or ()
            yield from yields
            self._task.path, self._task.offset, self._task.key = "", None, NO_KEY
            yield self._job.teardown() or ()

        return chain.from_iterable(everything())

    # From records to pairs

    def _mapped(self, ranges: list[FileRange]) -> Iterator[Pairs]:
        """What the mapper yields, call by call. `chain` joins these faster than `yield from`."""
        if defines(self._kind, "batch_mapper"):
            from mapreduce.task.fast.arrow_batches import (
                mapped_in_batches,  # Imports Arrow, which is slow.
            )

            return mapped_in_batches(self._task, self._job, self._readers(ranges))
        mapped = (
            self._blocks_mapped if defines(self._kind, "block_mapper") else self._records_mapped
        )
        return chain.from_iterable(map(mapped, self._readers(ranges)))

    def _readers(self, ranges: list[FileRange]) -> Iterator[RecordReader]:
        task, job = self._task, self._job
        is_raw = task.assignment.step or (job.input_format == "file" and job.takes_bytes)
        for reader in (raw_readers if is_raw else readers)(task, ranges):
            job.input_file = reader.name
            yield reader

    def _blocks_mapped(self, reader: RecordReader) -> Iterator[Pairs]:
        for block in reader.blocks():
            lines = with_lf(block.data) if self._job.takes_bytes else reader.text(block)
            self._task.result.used_data = True
            yield self._job.block_mapper(block.offset, lines) or ()

    def _records_mapped(self, reader: RecordReader) -> Iterator[Pairs]:
        task, job = self._task, self._job
        mapper = self._skipping if job.skip_bad_records else job.mapper
        count = 0
        if task.assignment.step:
            if not defines(self._kind, "mapper"):
                mapper = _same_pair
            for task.key, value in chain.from_iterable(reader.pairs()):
                count += 1
                yield mapper(task.key, value) or ()
        elif job.input_format == "file":
            count = 1
            yield mapper(job.input_file, reader.whole(job.takes_bytes)) or ()
        else:
            for task.offset, record in self._records(reader):
                count += 1
                yield mapper(task.offset, record) or ()
        task.counters["map_input_records"] += count

    def _records(self, reader: RecordReader) -> Records:
        if self._job.input_format == "csv":
            return CsvRows(self._task, reader, self._kind).records()
        if self._job.input_format == "jsonl":
            return reader.json_lines()
        return chain.from_iterable(reader.lines(self._job.takes_bytes))

    def _skipping(self, key: Any, record: Any) -> Pairs:
        """Skipping bad records (MapReduce 4.6). A record that fails halfway leaves no trace."""
        task = self._task
        self._job._counters = counted = Counter[str]()
        try:
            pairs = [snapshot(pair)[0] for pair in self._job.mapper(key, record) or ()]
        except (ImportError, MemoryError, DfsError):
            raise  # These say nothing about the record.
        except Exception as error:
            if not task.skip(repr(error)):
                error.add_note(too_many_skipped(self._job.skip_bad_records))
                raise
            task.records_mapped_in_vain += 1
            return ()
        finally:
            self._job._counters = task.counters
        task.counters.update(counted)
        return pairs

    # From pairs to runs

    def _shuffle(self, pairs: Pairs) -> None:
        task, job, fold = self._task, self._job, self._kind.fold
        if fold:
            buffer: MapBuffer = FoldingBuffer(task, self._partitioner(), fold)
            if not defines(self._kind, "batch_mapper"):
                pairs = chain.from_iterable(self._thinned(iter(pairs), fold, buffer))
        elif defines(self._kind, "combiner"):
            buffer = GroupingBuffer(task, self._partitioner(), self._combined)
        else:
            buffer = GroupingBuffer(task, self._partitioner())
        if self._ordered:  # The sort that the shuffle does anyway then orders the values too.
            pairs = (((key, job.order_by(value)), value) for key, value in map(checked_pair, pairs))
        buffer.collect(pairs)

    def _thinned(
        self, pairs: Iterator[tuple[Any, Any]], fold: Callable[..., Any], buffer: MapBuffer
    ) -> Iterator[Pairs]:
        """Once a dict outgrows the processor's cache, each pair waits for memory. Arrow's table is
        compact and fetches ahead, so from then on it folds the pairs first."""
        for first in pairs:
            yield chain([first], islice(pairs, SLICE_PAIRS))
            if len(buffer) > CACHED_KEYS:
                from mapreduce.task.fast.arrow_batches import folded_in_batches

                yield from folded_in_batches(self._task, fold, pairs)

    def _partitioner(self) -> partitioning.Partitioner:
        reducers = self._task.assignment.reducers
        if self._task.assignment.boundaries:
            keys = [boundary.key for boundary in pickle.loads(self._task.assignment.boundaries)]
            return partitioning.by_range([(k,) for k in keys] if self._ordered else keys, reducers)
        choose = self._chosen if defines(self._kind, "partition") else partitioning.key_hash
        return partitioning.by_function(
            (lambda key: choose(key[0])) if self._ordered else choose, reducers
        )

    def _chosen(self, key: Any) -> int:
        reducers = self._task.assignment.reducers
        was, self._task.key = self._task.key, key
        choice = self._job.partition(key, reducers)
        if not (isinstance(choice, numbers.Integral) and 0 <= choice < reducers):
            raise PermanentFailure(
                f"partition returned {brief(choice)} for the key {brief(key)}; "
                f"return a whole number from 0 to {reducers - 1}"
            )
        self._task.key = was
        return int(choice)

    def _combined(self, batch: KeyBatch) -> KeyBatch:
        task, combiner = self._task, self._job.combiner
        was = task.key
        combined = KeyBatch([], [])
        for key, group in zip(*batch, strict=True):
            task.key = key
            values = []
            for pair in combiner(key, Values(group)) or ():
                new_key, value = checked_pair(pair)
                if new_key != key:
                    raise PermanentFailure(
                        f"the combiner changed the key {brief(key)} to {brief(new_key)}; it must "
                        "yield the key it was given, so leave that change to the reducer"
                    )
                values.append(snapshot(value)[0])
            if values:
                combined.keys.append(key)
                combined.groups.append(values)
        task.key = was
        return combined


def _same_pair(key: Any, value: Any) -> Pairs:
    return [(key, value)]


def _without_ranks(batch: KeyBatch) -> KeyBatch:
    """Join the groups that only `order_by` kept apart."""
    joined = KeyBatch([], [])
    for key, entries in groupby(zip(*batch, strict=True), lambda entry: entry[0][0]):
        joined.keys.append(key)
        joined.groups.append([value for _, group in entries for value in group])
    return joined
