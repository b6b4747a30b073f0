"""Sorted runs on disk.

A map attempt has one output file. Each time its buffer fills it spills: it appends one run for
each reducer. A run is a series of frames,

    body length (4) | CRC32C of the body (4) | body

made by the mapper and checked by the reducer, so the disk and the network are both covered. A
body is one batch: a pickled list of rising keys, with a list of values for each. A key with many
values carries on into the next batch, so no frame need be large.

Pickle is what lets a value arrive as the type it left as. Only tasks unpickle, and they run the
submitter's code anyway.
"""

import io
import os
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from dfs.protocol.errors import Damaged
from dfs.protocol.records import RECORD_HEADER, read_record, record_header
from mapreduce.errors import MapOutputLost, PermanentFailure
from mapreduce.shipping.class_ids import PicklerWithIds
from mapreduce.task.context import SortedRun

FRAME_BYTES = 128 << 10
MAX_FRAME_VALUES = 16384


class KeyBatch(NamedTuple):
    """Some rising keys, each with a list of values. The shuffle handles keys in batches."""

    keys: list[Any]
    groups: list[list[Any]]


class _Overflow(Exception):
    """A batch is too large for one frame."""


class _FrameBuffer(io.BytesIO):
    """Stops the pickler as soon as a frame is too large.

    Size cannot be foreseen, because a large value that many keys share is pickled for each.
    """

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > 4 * FRAME_BYTES:
            raise _Overflow
        return super().write(data)


def pickled(value: object, buffer: io.BytesIO | None = None) -> bytes:
    """Pickle keys or values, with an error that tells the user if one cannot be."""
    buffer = buffer or io.BytesIO()
    try:
        try:
            _dump(pickle.Pickler(buffer, protocol=5), value)
        except (pickle.PicklingError, AttributeError):  # Perhaps a class has no name to go by.
            buffer.seek(0)
            buffer.truncate()
            _dump(PicklerWithIds(buffer, protocol=5), value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise PermanentFailure(
            f"a key or value cannot leave its task ({error}); "
            "yield str, bytes, numbers, tuples, lists and dicts"
        ) from None
    return buffer.getvalue()


def _dump(pickler: pickle.Pickler, value: object) -> None:
    pickler.fast = True  # Keeping no memo of shared objects is several times faster.
    pickler.dump(value)


def frame(body: bytes) -> bytes:
    return record_header(body) + body


def read_frames(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """The body of each frame in a stream, once its checksum has been checked."""
    try:
        while body := read_record(read):
            yield body
    except Damaged:
        raise Damaged("a frame of intermediate data does not match its checksum") from None


def read_run(run: SortedRun, advance: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """The bodies of a run's frames. Damage raises `MapOutputLost`, so that the map runs again."""
    offset, end = run.offset, run.offset + run.length

    def read(length: int) -> bytes:
        nonlocal offset
        data = os.pread(file.fileno(), min(length, end - offset), offset)
        offset += len(data)
        advance(len(data))
        return data

    with run.path.open("rb", buffering=0) as file:
        try:
            yield from read_frames(read)
            if offset < end:
                raise Damaged("intermediate data ends early")
        except Damaged as error:
            if run.attempt:
                raise MapOutputLost(f"{run.attempt}: {error}", [run.attempt]) from None
            raise


def decode_batch(body: bytes) -> KeyBatch:
    return KeyBatch(*pickle.loads(body))


def encode_batch(batch: KeyBatch) -> Iterator[bytes]:
    """Cut a batch of any size into bodies of about FRAME_BYTES."""
    keys, groups = batch
    starts = list(accumulate(map(len, groups), initial=0))
    done, count = 0, 64
    while done < starts[-1]:
        stop = min(done + count, starts[-1])
        first, last = bisect_right(starts, done) - 1, bisect_left(starts, stop) - 1
        part = groups[first : last + 1]
        for index in {first, last}:
            skip = max(done - starts[index], 0)
            part[index - first] = groups[index][skip : stop - starts[index]]
        try:
            buffer = _FrameBuffer() if stop - done > 1 else None
            body = pickled((keys[first : last + 1], part), buffer)
        except _Overflow:
            count = max((stop - done) // 4, 1)
        else:
            count = min(max((stop - done) * FRAME_BYTES // len(body), 1), MAX_FRAME_VALUES)
            yield body
            done = stop


class RunWriter:
    """Appends runs to one file. It calls `claim` before it takes any disk space."""

    def __init__(self, path: Path, claim: Callable[[int], None]) -> None:
        self._path = path
        self._claim = claim
        self.size = 0
        self.largest_frame_bytes = 0

    def write(self, bodies: Iterable[bytes]) -> SortedRun:
        start = self.size
        with self._path.open("ab") as file:
            for body in bodies:
                self._claim(RECORD_HEADER.size + len(body))
                self.size += file.write(record_header(body)) + file.write(body)
                self.largest_frame_bytes = max(self.largest_frame_bytes, len(body))
        return SortedRun(self._path, start, self.size - start)
