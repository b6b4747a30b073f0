"""What runs on Spark's executors: a Spark task is one attempt, in a process like any worker's.

Spark never sees a key or a value. A map's sorted runs cross its shuffle as opaque parcels, which
the reducer puts back in input order, so the output is that of our own engine whatever order Spark
delivers them in. Each attempt writes in a folder of its own, and Spark hands the driver the outcome
of just one attempt of each task, so retries and speculation leave no trace.
"""

import asyncio
import functools
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from pyspark import Broadcast, TaskContext

from dfs.client.discovery import ClientConfig
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import cancel
from dfs.protocol.timers import Timers
from mapreduce.errors import TaskFailed
from mapreduce.messages import WorkerInfo
from mapreduce.spec import JobSpec, Outcome, Segment, TaskAssignment
from mapreduce.worker import folders
from mapreduce.worker.attempt import TARGET_VARIABLE
from mapreduce.worker.processes import Processes

PARCEL_BYTES = 128 << 10  # PySpark holds a thousand records before it looks at its memory.
FAILURE_MARK = "cairn-failure:"  # Before JSON that the driver finds again in Spark's stack trace.


class Parcel(NamedTuple):
    """Part of one sorted run."""

    place: tuple[int, int]  # The map and its spill. In this order, runs are in input order.
    run_bytes: int
    offset: int
    data: bytes


class Done(NamedTuple):
    machine: str
    outcome: Outcome


@dataclass(frozen=True)
class Tasks:
    """The functions that Spark is given. The token travels only here, within their pickles."""

    target: ClientConfig
    spec: "Broadcast[JobSpec]"

    def run(self, order: TaskAssignment) -> Done:
        """An attempt that neither feeds the shuffle nor reads it."""
        return _executor(self.target).run(self.spec.value, _numbered(order))

    def map(self, order: TaskAssignment) -> Iterator[tuple[int, Parcel | tuple[int, Done]]]:
        """Parcels for each reducer. The outcome goes the same way, to one partition more."""
        executor, order = _executor(self.target), _numbered(order)
        done = executor.run(self.spec.value, order)
        assert done.outcome.result
        path = folders.map_output(executor.root / order.job, order.attempt)
        try:
            for spill, offsets in enumerate(done.outcome.result.spills):
                with path.open("rb") as file:
                    file.seek(offsets[0])
                    for reducer, (start, end) in enumerate(pairwise(offsets)):
                        for at in range(start, end, PARCEL_BYTES):
                            data = file.read(min(PARCEL_BYTES, end - at))
                            place = order.index, spill
                            yield reducer, Parcel(place, end - start, at - start, data)
        finally:
            path.unlink(missing_ok=True)
        yield order.reducers, (order.index, done)

    def reduce(
        self, orders: list[TaskAssignment], parcels: Iterable[tuple[int, Parcel]]
    ) -> list[Done]:
        executor, order = _executor(self.target), _numbered(orders[_context().partitionId()])
        runs: dict[tuple[int, int], Segment] = {}
        size = 0
        with tempfile.NamedTemporaryFile(dir=executor.root) as file:
            for _, parcel in parcels:
                if parcel.place not in runs:
                    runs[parcel.place] = Segment(executor.peer, "", size, parcel.run_bytes)
                    size += parcel.run_bytes
                file.seek(runs[parcel.place].offset + parcel.offset)
                file.write(parcel.data)
            file.flush()
            order = replace(order, segments=[runs[p] for p in sorted(runs)], delivered=file.name)
            return [executor.run(self.spec.value, order)]


def _context() -> Any:
    return TaskContext.get()


def _numbered(order: TaskAssignment) -> TaskAssignment:
    """Spark's `attemptNumber` starts again when a stage is retried. This number never recurs."""
    suffix = f".{_context().taskAttemptId() + 1}"
    folder = order.folder and order.folder + suffix
    return replace(order, attempt=order.attempt + suffix, folder=folder)


@functools.cache
def _executor(target: ClientConfig) -> "_Executor":
    return _Executor(target)


class _Executor:
    """Lasts as long as Spark's Python worker. When that is killed, as the loser of a race is,
    the fork server kills the attempt and removes `root`."""

    def __init__(self, target: ClientConfig) -> None:
        disks = os.environ["SPARK_LOCAL_DIRS"].split(",")
        self.root = Path(tempfile.mkdtemp("", "cairn-", disks[os.getpid() % len(disks)]))
        self.peer = Peer(socket.gethostname(), "", "")
        info = WorkerInfo(self.peer, "", "", self.peer.id, 1, 0)
        environment = {TARGET_VARIABLE: msgspec.json.encode(target).decode()}
        environment["PYTHONSAFEPATH"] = ""  # A Streaming script may import what lies beside it.
        self._processes = Processes(self.root, info, environment, Timers().retry_seconds)
        self._loop = asyncio.new_event_loop()
        self._job = ""

    def run(self, spec: JobSpec, order: TaskAssignment) -> Done:
        outcome = self._loop.run_until_complete(self._attempt(spec, order))
        sys.stderr.write(outcome.log)
        if not outcome.result:
            text = f"{order.attempt.split('.')[1]} failed on {self.peer.id}: {outcome.error}"
            raise TaskFailed(FAILURE_MARK + msgspec.json.encode(text).decode())
        return Done(self.peer.id, replace(outcome, log=""))

    async def _attempt(self, spec: JobSpec, order: TaskAssignment) -> Outcome:
        if self._job not in ("", order.job):  # Nobody tells an executor that a job has ended.
            await self._processes.drop(self._job)
        self._job = order.job
        running = asyncio.create_task(self._processes.run(spec, order))
        beats, advanced = 0, time.monotonic()
        while not (await asyncio.wait([running], timeout=Timers().heartbeat_seconds))[0]:
            progress = self._processes.progress(order)
            if progress.beats > beats:
                beats, advanced = progress.beats, time.monotonic()
            if why := progress.overdue(time.monotonic() - advanced, spec.settings):
                await cancel(running)
                return Outcome(order.job, order.attempt, error=why, log=progress.log)
        return running.result()
