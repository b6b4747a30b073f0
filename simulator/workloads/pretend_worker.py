"""A simulated worker: the real conversation with the job master, around pretend attempts.

The pretend job has the shape of a real one, and an answer that is easy to know. A record is one
byte of input, and goes to the reducer that its value, modulo their number, names. So each part
must hold exactly its share of the input's bytes, in input order. Each job's "code" adds a
number of its own to every byte, so a worker that runs another job's code gives a wrong answer.
"""

import asyncio
from itertools import accumulate
from typing import NamedTuple

from dfs.client.client import Client
from dfs.client.file_writer import FileWriter
from dfs.protocol.channels import Channel, ChannelServer
from dfs.protocol.errors import DfsError
from dfs.protocol.ports import Host
from dfs.protocol.requests import Peer, Request
from dfs.protocol.tasks import result_or_error as outcome_of
from mapreduce.errors import MapOutputLost
from mapreduce.messages import WorkerInfo
from mapreduce.spec import (
    JobSpec,
    Outcome,
    Progress,
    PythonProgram,
    Result,
    Segment,
    TaskAssignment,
)
from mapreduce.worker.node import Worker
from mapreduce.worker.site import job_upload
from simulator.cluster import Machine, SimCluster

DOOMED = "doomed"  # The name of a job whose first map always fails.


class Mishaps(NamedTuple):
    """The chance that an attempt fails, hangs or takes ten times as long."""

    failure: float = 0.0
    hang: float = 0.0
    straggle: float = 0.0


class ReadRun(Request[bytes | None], tag="ReadRun"):
    job: str
    segment: Segment


def share(data: bytes, reducer: int, reducers: int) -> bytes:
    return bytes(byte for byte in data if byte % reducers == reducer)


def mapped(data: bytes, spec: JobSpec) -> bytes:
    assert isinstance(spec.program, PythonProgram)
    return bytes((byte + sum(spec.program.code)) % 256 for byte in data)


async def run_worker(
    cluster: SimCluster,
    runners: "dict[str, Pretender]",
    mishaps: Mishaps,
    host: Host,
    machine: Machine,
) -> None:
    near, peer = f"cs{machine.name[1:]}", Peer(machine.name, machine.name, machine.rack)
    runner = runners[machine.name] = Pretender(host, cluster.url, near, mishaps)
    server = ChannelServer(host, {ReadRun: runner.read_run}, {})
    cluster.fabric.serve_streams(machine.process, server.serve)
    info = WorkerInfo(peer, host.new_id(), near, machine.name, host.rng.randint(1, 2), 8 << 30)
    await Worker(host, cluster.url, info, runner).run()


class Pretender:
    def __init__(self, host: Host, url: str, near: str, mishaps: Mishaps) -> None:
        self._host = host
        self._client = Client(host, url, near)
        self._mishaps = mishaps
        self.running: dict[str, Progress] = {}
        self.outputs: dict[str, dict[str, bytes]] = {}

    async def run(self, spec: JobSpec, order: TaskAssignment) -> Outcome:
        result_or_error = Outcome(order.job, order.attempt)
        try:
            await self._take_time(spec, order)
            if order.phase == "sample":
                result_or_error.result = Result()
            elif order.phase == "map":
                result_or_error.result = await self._map(spec, order)
            else:
                result_or_error.result = await self._reduce(order)
        except DfsError as error:
            result_or_error.error = str(error)
            result_or_error.unfetched = error.attempts if isinstance(error, MapOutputLost) else []
        finally:
            self.running.pop(order.attempt, None)
        return result_or_error

    def progress(self, order: TaskAssignment) -> Progress:
        return self.running.get(order.attempt, Progress())

    async def drop(self, job: str) -> None:
        self.outputs.pop(job, None)

    async def read_run(self, request: ReadRun, channel: Channel) -> bytes | None:
        segment = request.segment
        output = self.outputs.get(request.job, {}).get(segment.attempt)
        return output and output[segment.offset :][: segment.length]

    async def _take_time(self, spec: JobSpec, order: TaskAssignment) -> None:
        rng, mishaps = self._host.rng, self._mishaps
        seconds = rng.uniform(0.5, 1.5) * (10 if rng.random() < mishaps.straggle else 1)
        for quarter in range(4):
            self.running[order.attempt] = Progress(quarter / 4, quarter)
            await asyncio.sleep(seconds / 4)
        if rng.random() < mishaps.hang:
            await asyncio.Event().wait()
        if rng.random() < mishaps.failure or (spec.name == DOOMED and order.index == 0):
            raise DfsError("the user's code raised")

    async def _map(self, spec: JobSpec, order: TaskAssignment) -> Result:
        data = b""
        for piece in order.pieces:
            assert piece.file.layout
            data += await self._client.read(piece.file.layout, piece.start, piece.end - piece.start)
        data = mapped(data, spec)
        counters = {f"read in step {order.step}": len(data)}
        if not order.reducers:
            return Result(counters, files=[await self._write(order, data)])
        runs = [share(data, reducer, order.reducers) for reducer in range(order.reducers)]
        self.outputs.setdefault(order.job, {})[order.attempt] = b"".join(runs)
        return Result(counters, [list(accumulate(map(len, runs), initial=0))])

    async def _reduce(self, order: TaskAssignment) -> Result:
        data = b""
        for segment in order.segments:
            call = self._client.link.channels.call(segment.worker, ReadRun(order.job, segment))
            if not isinstance(run := await outcome_of(call), bytes):
                raise MapOutputLost(f"{segment.worker.id} did not send it", [segment.attempt])
            data += run
        return Result(files=[await self._write(order, data)])

    async def _write(self, order: TaskAssignment, data: bytes) -> str:
        name = f"part-{order.index:05d}"
        upload, path = job_upload(self._client.link, f"{order.folder}/{name}")
        await FileWriter(upload, self._client.new_file(path, None, None)).write_bytes(data)
        return name
