"""A worker's files, which are also how it talks to an attempt's process.

JOB/spec            the JobSpec
JOB/files/          its code and side files
JOB/ATTEMPT/        setup, progress, outcome, log, work/ (the working folder), scratch
JOB/ATTEMPT.out     map output, which outlives the attempt
"""

from pathlib import Path
from typing import TypeVar

import msgspec

from dfs.runtime.disk import write_private_file
from mapreduce.protocol.spec import TaskAssignment

T = TypeVar("T")

SPEC = "spec"
FILES = "files"
SETUP = "setup"
STARTING = "starting"  # This exists while a new interpreter has yet to import Cairn.
PROGRESS = "progress"
OUTCOME = "outcome"
LOG = "log"
WORK = "work"


class AttemptSetup(msgspec.Struct):
    """What a worker tells the process of one attempt."""

    assignment: TaskAssignment
    worker: str
    chunkserver: str
    retry_seconds: float


def map_output(job_folder: Path, attempt: str) -> Path:
    """Where a map attempt's output is kept once it has ended."""
    return job_folder / f"{attempt}.out"


def without_scratch(text: str, attempt_folder: Path) -> str:
    """An error or a log, with the job's files named as their author knows them."""
    for prefix in (attempt_folder.parent / FILES, attempt_folder / WORK):
        text = text.replace(f"{prefix}/./", "").replace(f"{prefix}/", "")
    return text


def put(path: Path, value: object) -> None:
    """Write a value so that a reader sees all of it or none. It need not survive a crash."""
    write_private_file(path, msgspec.msgpack.encode(value), durable=False)


def get(path: Path, kind: type[T]) -> T:
    """Read a value that `put` wrote."""
    return msgspec.msgpack.decode(path.read_bytes(), type=kind)
