"""Cutting input into splits, one for each map task (MapReduce 3.1).

Splits are cut by arithmetic alone, without reading the input: `inputs.lines` sees to it that each
line belongs to just one. A split never spans two chunks of a file, so some server holds all of it.
Splits keep the input's order, which is how a key's values come to arrive in that order.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Container, Iterator
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import msgspec

from dfs.protocol.messages.chunks import ChunkLocation
from mapreduce.protocol.spec import (
    MAX_REDUCERS,
    MAX_TASKS,
    SAMPLE_WINDOW_BYTES,
    FileRange,
    InputFile,
    StepSpec,
)

MAX_SPLIT_BYTES = 64 << 20
MIN_SPLIT_BYTES = 256 << 10  # Anything smaller costs more to start than to map.
SMALL_FILE_BYTES = 1 << 20
OPENING_COST_BYTES = 32 << 10  # Opening a file takes about as long as mapping this much.
BYTES_PER_REDUCER = 64 << 20
MIN_SAMPLE_WINDOWS = 64
COMPRESSION_RATIO = 4  # A guess, used only to choose the number of reducers.


class Split(NamedTuple):
    ranges: list[FileRange]
    size: int = 0
    nodes: frozenset[str] = frozenset()  # The chunkservers that hold most of it.
    racks: frozenset[str] = frozenset()


def split_bytes_for(files: list[InputFile], slots: int) -> int:
    """Cut a small input finer, so that every slot has work."""
    total = sum(file.size + OPENING_COST_BYTES for file in files)
    return min(max(-(-total // max(slots, 1)), MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)


def reducers_for(files: list[InputFile]) -> int:
    """Depends on the input alone, so that a job's parts are the same on every cluster."""
    size = sum(file.size * (COMPRESSION_RATIO if _is_compressed(file) else 1) for file in files)
    return min(max(round(size / BYTES_PER_REDUCER), 1), MAX_REDUCERS)


def plan_splits(files: list[InputFile], split_bytes: int, splittable: bool) -> Iterator[Split]:
    """Cut large files and pack neighbouring small ones. No input at all still makes one split."""
    packed: list[FileRange] = []
    cost = 0
    for file in files:
        small = file.cuts is None and file.size <= _small(file, split_bytes)
        if packed and (not small or cost + file.size > split_bytes):
            yield _split(packed)
            packed, cost = [], 0
        if small:
            packed.append(FileRange(file, 0, file.size))
            cost += file.size + OPENING_COST_BYTES
        else:
            for start, end in _ranges(file, split_bytes, splittable):
                yield _split([FileRange(file, start, end)])
    if packed or not files:
        yield _split(packed)


def sample_ranges(files: list[InputFile], reducers: int, splittable: bool) -> list[FileRange]:
    """Small windows, spread evenly over the input. A file that cannot be split is given whole,
    once for each window that falls in it."""
    starts = list(accumulate((file.size for file in files), initial=0))
    windows = max(MIN_SAMPLE_WINDOWS, 4 * reducers) if starts[-1] else 0
    ranges = []
    for point in sorted({starts[-1] * n // windows for n in range(windows)}):
        index = bisect_right(starts, point) - 1
        file, start = files[index], point - starts[index]
        if splittable and not _is_compressed(file) and file.cuts is None:
            length = min(SAMPLE_WINDOW_BYTES, -(-starts[-1] // windows))
            ranges.append(FileRange(file, start, min(start + length, file.size)))
        else:
            ranges.append(FileRange(file, 0, file.size))
    return ranges


def entered_midway(files: list[InputFile], split_bytes: int, step: StepSpec) -> list[InputFile]:
    """The files that some task would begin to read in the middle, which only plain text allows."""
    planned = islice(plan_splits(files, split_bytes, step.splittable), MAX_TASKS + 1)
    ranges = [file_range for split in planned for file_range in split.ranges]
    reducers = reducers_for(files) if step.reducers is None else step.reducers
    if step.sampled and reducers > 1:
        ranges += sample_ranges(files, reducers, step.splittable)
    cut = (
        file_range.file
        for file_range in ranges
        if file_range.end - file_range.start < file_range.file.size
    )
    return list({file.path: file for file in cut}.values())


def kept_whole(files: list[InputFile], paths: Container[str]) -> list[InputFile]:
    return [msgspec.structs.replace(f, cuts=[]) if f.path in paths else f for f in files]


def _is_compressed(file: InputFile) -> bool:
    """A journal's steps are planned again from their files, so these names must never change.
    Any other file that cannot be split is found by its first bytes, and given no `cuts`."""
    return file.path.lower().endswith((".gz", ".bz2", ".xz", ".deflate"))


def _small(file: InputFile, split_bytes: int) -> int:
    """Packing gives up locality, so it is kept for files far smaller than a chunk."""
    chunk_bytes = file.layout.status.chunk_size if file.layout else MAX_SPLIT_BYTES
    return min(SMALL_FILE_BYTES, split_bytes, chunk_bytes // 4)


def _ranges(file: InputFile, split_bytes: int, splittable: bool) -> Iterator[tuple[int, int]]:
    if file.cuts is not None:
        yield from pairwise([0, *(cut for cut in file.cuts if 0 < cut < file.size), file.size])
    elif not splittable or _is_compressed(file):
        yield 0, file.size
    else:
        starts = [chunk.offset for chunk in file.layout.chunks] if file.layout else [0]
        for start, end in pairwise([*starts, file.size]):
            count = -(-(end - start) // split_bytes)
            if count:
                yield from pairwise(start + (end - start) * n // count for n in range(count + 1))


def _split(ranges: list[FileRange]) -> Split:
    by_node: Counter[str] = Counter()
    by_rack: Counter[str] = Counter()
    for file_range in ranges:
        for chunk in _chunks_between(file_range.file, file_range.start, file_range.end):
            held = min(file_range.end, chunk.offset + chunk.length) - max(
                file_range.start, chunk.offset
            )
            by_node.update({replica.id: held for replica in chunk.replicas})
            by_rack.update({replica.rack: held for replica in chunk.replicas})
    size = sum(file_range.end - file_range.start for file_range in ranges)
    return Split(
        ranges,
        size,
        frozenset(node for node, held in by_node.items() if 2 * held >= size),
        frozenset(rack for rack, held in by_rack.items() if 2 * held >= size),
    )


def trimmed(file_range: FileRange, overrun_bytes: int) -> FileRange:
    """The piece, with only the chunk locations that its task can need."""
    file = file_range.file
    if file.layout:
        chunks = _chunks_between(file, file_range.start, file_range.end + overrun_bytes)
        layout = msgspec.structs.replace(file.layout, chunks=chunks)
        file = InputFile(file.path, file.size, layout, url=file.url)
    return FileRange(file, file_range.start, file_range.end)


def _chunks_between(file: InputFile, start: int, end: int) -> list[ChunkLocation]:
    chunks = file.layout.chunks if file.layout else []
    first = bisect_right(chunks, start, key=lambda chunk: chunk.offset + chunk.length)
    return chunks[first : bisect_left(chunks, end, key=lambda chunk: chunk.offset)]
