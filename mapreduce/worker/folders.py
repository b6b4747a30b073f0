"""A worker's files, which are also how it talks to an attempt's process.

JOB/spec            the JobSpec
JOB/files/          its code and side files
JOB/ATTEMPT/        assignment, progress, outcome, log, work/ (the working folder), scratch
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
STARTING = "starting"  # There while a new interpreter has yet to import Cairn.
PROGRESS = "progress"
OUTCOME = "outcome"
LOG = "log"
WORK = "work"


class AttemptSetup(msgspec.Struct):
    assignment: TaskAssignment
    worker: str
    chunkserver: str
    patience_seconds: float


def map_output(job_folder: Path, attempt: str) -> Path:
    return job_folder / f"{attempt}.out"


def without_scratch(text: str, attempt_folder: Path) -> str:
    """An error or a log, with the job's files named as their author knows them."""
    for prefix in (attempt_folder.parent / FILES, attempt_folder / WORK):
        text = text.replace(f"{prefix}/./", "").replace(f"{prefix}/", "")
    return text


def put(path: Path, value: object) -> None:
    """A reader sees all of it or none. Nothing here need survive a crash, so nothing is synced."""
    write_private_file(path, msgspec.msgpack.encode(value), durable=False)


def get(path: Path, kind: type[T]) -> T:
    return msgspec.msgpack.decode(path.read_bytes(), type=kind)
