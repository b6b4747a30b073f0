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
from mapreduce.spec import MAX_REDUCERS, MAX_TASKS, InputFile, Piece, Step

MAX_SPLIT_BYTES = 64 << 20
MIN_SPLIT_BYTES = 256 << 10  # Anything smaller costs more to start than to map.
SMALL_FILE_BYTES = 1 << 20
OPENING_COST_BYTES = 32 << 10  # Opening a file takes about as long as mapping this much.
BYTES_PER_REDUCER = 64 << 20
SAMPLE_WINDOW_BYTES = 16 << 10
MIN_SAMPLE_WINDOWS = 64
COMPRESSION_RATIO = 4  # A guess, used only to choose the number of reducers.


class Split(NamedTuple):
    pieces: list[Piece]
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
    packed: list[Piece] = []
    cost = 0
    for file in files:
        small = file.cuts is None and file.size <= _small(file, split_bytes)
        if packed and (not small or cost + file.size > split_bytes):
            yield _split(packed)
            packed, cost = [], 0
        if small:
            packed.append(Piece(file, 0, file.size))
            cost += file.size + OPENING_COST_BYTES
        else:
            for start, end in _ranges(file, split_bytes, splittable):
                yield _split([Piece(file, start, end)])
    if packed or not files:
        yield _split(packed)


def sample_pieces(files: list[InputFile], reducers: int, splittable: bool) -> list[Piece]:
    """Small windows, spread evenly over the input. A file that cannot be split is given whole,
    once for each window that falls in it."""
    starts = list(accumulate((file.size for file in files), initial=0))
    windows = max(MIN_SAMPLE_WINDOWS, 4 * reducers) if starts[-1] else 0
    pieces = []
    for point in sorted({starts[-1] * n // windows for n in range(windows)}):
        index = bisect_right(starts, point) - 1
        file, start = files[index], point - starts[index]
        if splittable and not _is_compressed(file) and file.cuts is None:
            length = min(SAMPLE_WINDOW_BYTES, -(-starts[-1] // windows))
            pieces.append(Piece(file, start, min(start + length, file.size)))
        else:
            pieces.append(Piece(file, 0, file.size))
    return pieces


def entered_midway(files: list[InputFile], split_bytes: int, step: Step) -> list[InputFile]:
    """The files that some task would begin to read in the middle, which only plain text allows."""
    planned = islice(plan_splits(files, split_bytes, step.splittable), MAX_TASKS + 1)
    pieces = [piece for split in planned for piece in split.pieces]
    reducers = reducers_for(files) if step.reducers is None else step.reducers
    if step.sampled and reducers > 1:
        pieces += sample_pieces(files, reducers, step.splittable)
    cut = (piece.file for piece in pieces if piece.end - piece.start < piece.file.size)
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


def _split(pieces: list[Piece]) -> Split:
    by_node: Counter[str] = Counter()
    by_rack: Counter[str] = Counter()
    for piece in pieces:
        for chunk in _chunks_between(piece.file, piece.start, piece.end):
            held = min(piece.end, chunk.offset + chunk.length) - max(piece.start, chunk.offset)
            by_node.update({replica.id: held for replica in chunk.replicas})
            by_rack.update({replica.rack: held for replica in chunk.replicas})
    size = sum(piece.end - piece.start for piece in pieces)
    return Split(
        pieces,
        size,
        frozenset(node for node, held in by_node.items() if 2 * held >= size),
        frozenset(rack for rack, held in by_rack.items() if 2 * held >= size),
    )


def trimmed(piece: Piece, overrun_bytes: int) -> Piece:
    """The piece, with only the chunk locations that its task can need."""
    file = piece.file
    if file.layout:
        chunks = _chunks_between(file, piece.start, piece.end + overrun_bytes)
        layout = msgspec.structs.replace(file.layout, chunks=chunks)
        file = InputFile(file.path, file.size, layout, url=file.url)
    return Piece(file, piece.start, piece.end)


def _chunks_between(file: InputFile, start: int, end: int) -> list[ChunkLocation]:
    chunks = file.layout.chunks if file.layout else []
    first = bisect_right(chunks, start, key=lambda chunk: chunk.offset + chunk.length)
    return chunks[first : bisect_left(chunks, end, key=lambda chunk: chunk.offset)]
