"""Writing a task's part of the output.

An attempt writes only in a folder of its own. Nobody sees those files unless the attempt wins and
the job commits (MapReduce 3.3), so failed and speculative attempts do no harm.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import Any

from mapreduce.errors import PermanentFailure, brief
from mapreduce.job import Job, Pairs, defines
from mapreduce.protocol.spec import MAX_COLLECTED_BYTES, TOO_MUCH_TO_COLLECT
from mapreduce.task.context import TaskContext
from mapreduce.task.inputs.compression import CODECS, compressed
from mapreduce.task.output_formats import FORMATS, Format
from mapreduce.task.shuffle.pairs import checked_pair, snapshot
from mapreduce.task.shuffle.runs import FRAME_BYTES, frame, pickled

FLUSH_BYTES = 1 << 20
MAX_NAMES = 10_000

_NAME = re.compile(r"[^_./\x00-\x1f][^/\x00-\x1f]*")


def write_part(
    task: TaskContext, data: Iterable[bytes], compression: str | None = None, name: str = "part"
) -> None:
    """Store one file of output, such as part-00003, in the attempt's folder."""
    name = f"{name}-{task.assignment.index:05d}"
    if compression:
        name, data = name + CODECS[compression].suffixes[0], compressed(data, compression)

    def counted(pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            task.counters["output_bytes"] += len(piece)
            yield piece

    task.io.write(f"{task.assignment.folder}/{name}", counted(data))
    task.result.files.append(name)


def write_pairs(task: TaskContext, job: Job, pairs: Pairs) -> None:
    """Write what a reducer, or the mapper of a map-only step, yields, in the job's format."""
    pairs = _counted(task, pairs)
    if task.assignment.folder is None:
        task.result.payload = _collected(pairs)
    elif task.assignment.step + 1 < len(task.spec.steps):
        write_part(task, _typed(pairs))
    elif defines(type(job), "output_name"):
        _write_named(task, job, pairs)
    else:
        write_part(task, _formatted(pairs, FORMATS[job.output_format]), job.compression)


def _counted(task: TaskContext, pairs: Pairs) -> Pairs:
    count = 0
    for pair in pairs:
        count += 1
        task.progress_ticks += 1
        yield pair if type(pair) is tuple and len(pair) == 2 else checked_pair(pair)
    task.counters["output_records"] += count


def _formatted(pairs: Pairs, line: Format) -> Iterator[bytes]:
    """The pairs as lines, about a mebibyte at a time."""
    held: list[bytes] = []
    held_bytes = 0
    for data in starmap(line, pairs):
        held.append(data)
        held_bytes += len(data)
        if held_bytes >= FLUSH_BYTES:
            yield b"".join(held)
            held, held_bytes = [], 0
    yield b"".join(held)


def _typed(pairs: Pairs) -> Iterator[bytes]:
    """Frames of pickled pairs, which keep their types on the way to the next step."""
    held: list[tuple[Any, Any]] = []
    held_bytes = 0
    for pair, size in map(snapshot, pairs):
        held.append(pair)
        held_bytes += size
        if held_bytes >= 4 * FRAME_BYTES:
            yield frame(pickled(held))
            held, held_bytes = [], 0
    if held:
        yield frame(pickled(held))


def _collected(pairs: Pairs) -> bytes:
    """The pairs as one payload, to be returned to the submitter."""
    payload = bytearray()
    for piece in _typed(pairs):
        payload += piece
        if len(payload) > MAX_COLLECTED_BYTES:
            raise PermanentFailure(TOO_MUCH_TO_COLLECT)
    return bytes(payload)


def _write_named(task: TaskContext, job: Job, pairs: Pairs) -> None:
    """Write each pair to the file that the job's `output_name` chooses.

    Names may come in any order, so each file is built on the local disk and stored at the end.
    """
    line = FORMATS[job.output_format]
    numbers: dict[str, int] = {}
    held: defaultdict[int, bytearray] = defaultdict(bytearray)

    def flush() -> None:
        for number, data in held.items():
            task.scratch.claim(len(data))
            with (task.scratch.folder / f"named-{number}").open("ab") as file:
                file.write(data)
        held.clear()

    held_bytes = 0
    for key, value in pairs:
        name = job.output_name(key)
        if name not in numbers:
            _check_name(name, len(numbers))
        data = line(key, value)
        held[numbers.setdefault(name, len(numbers))] += data
        held_bytes += len(data)
        if held_bytes >= 8 * FLUSH_BYTES:
            flush()
            held_bytes = 0
    flush()
    for name, number in numbers.items():
        task.progress_ticks += 1
        with (task.scratch.folder / f"named-{number}").open("rb") as file:
            write_part(task, iter(partial(file.read, FLUSH_BYTES), b""), job.compression, name)


def _check_name(name: object, names_so_far: int) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name) and len(name.encode()) <= 200):
        raise PermanentFailure(
            f"output_name returned {brief(name)}; return a file name of up to 200 bytes, "
            "without a slash, that does not start with _ or ."
        )
    if names_so_far >= MAX_NAMES:
        raise PermanentFailure(
            f"a task may write at most {MAX_NAMES} files; return fewer output names"
        )
