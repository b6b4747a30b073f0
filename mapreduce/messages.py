"""What the job master and the workers are asked. The first go over HTTP, `Fetch` over frames."""

from msgspec import Struct

from dfs.protocol.requests import Peer, Request
from mapreduce.spec import (
    JobSpec,
    JobStatus,
    Outcome,
    Progress,
    Segment,
    Submission,
    TaskAssignment,
)

SERVICE = "jobmaster"  # The name under which the namenode knows the job master's URL.


# From clients


class Submit(Request[str], tag="Submit"):
    """Answered with the job's id once the job is durable. A retry gets the same id."""

    request_id: str
    submission: Submission


class Watch(Request[JobStatus], tag="Watch"):
    """Answered as soon as the job has ended, or else after `seconds`."""

    job: str
    seconds: float = 0.0
    with_attempts: bool = False


class ListJobs(Request[list[JobStatus]], tag="ListJobs"):
    pass


class Kill(Request[None], tag="Kill"):
    job: str


class AttemptLog(Struct, frozen=True):
    attempt: str
    worker: str
    text: str


class ReadLogs(Request[list[AttemptLog]], tag="ReadLogs"):
    job: str


class Collect(Request[list[bytes]], tag="Collect"):
    """The pairs of a job that had no output path."""

    job: str


# From workers


class WorkerInfo(Struct, frozen=True):
    peer: Peer
    session: str  # New at each start, when the worker has also lost all that it held.
    near: str  # The chunkserver that it runs beside.
    machine: str  # Workers on one machine share its cores and memory.
    cores: int
    memory_bytes: int


class Orders(Struct):
    start: list[TaskAssignment]
    specs: dict[str, JobSpec]  # Of jobs that are new to the worker.
    stop: list[str]  # Attempts.
    drop: list[str]  # Jobs that have ended.


class Heartbeat(Request[Orders], tag="Heartbeat"):
    """Says what the worker holds, and is answered with the difference from what it should hold.

    So a lost message needs no remedy but the next heartbeat. The answer is held back until there
    is a difference, or for one period, so new work starts at once without any polling.
    """

    worker: WorkerInfo
    attempts: dict[str, Progress]
    jobs: list[str]


class Report(Request[None], tag="Report"):
    outcome: Outcome


# From reducers to workers


class Fetch(Request[list[str]], tag="Fetch"):
    """Answered with the attempts whose output is gone or, if none is, with the raw bytes too."""

    job: str
    segments: list[Segment]
