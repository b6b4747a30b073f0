"""The shuffle over the network (MapReduce 3.1, step 5): reducers fetch map output from workers.

Map output stays on the disk of the worker that made it. The job master gives each reducer a
`Segment` for each of its sorted runs, which says where that run lies. A reducer that cannot get one
names the map attempt, and that map is run again.
"""

import os
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from dfs.client.client import Client, batches
from dfs.protocol.channels import Channel
from dfs.protocol.errors import DfsError, InvalidArgument
from dfs.protocol.ports import DiskFile
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import map_concurrently
from dfs.runtime.disk import RealFile
from mapreduce.errors import MapOutputLost, TaskFailed
from mapreduce.protocol.messages import FetchMapOutput
from mapreduce.protocol.spec import Segment
from mapreduce.task.context import SortedRun, TaskContext
from mapreduce.worker import folders

FETCHED = "fetched"
WORKERS_AT_ONCE = 4
RECEIVE_BYTES = 8 << 20


async def fetch_map_output(client: Client, task: TaskContext) -> list[SortedRun]:
    """Copy a reducer's segments into one local file. After that, no worker's death can harm it."""
    by_worker: defaultdict[Peer, list[Segment]] = defaultdict(list)
    for segment in task.assignment.segments:
        by_worker[segment.worker].append(segment)
    path, runs, size_bytes = task.scratch.folder / FETCHED, {}, 0
    for segment in (segment for segments in by_worker.values() for segment in segments):
        runs[segment] = SortedRun(path, size_bytes, segment.length, segment.attempt)
        size_bytes += segment.length

    async def fetch_from_worker(segments: list[Segment]) -> MapOutputLost | None:
        try:
            for batch in batches(segments):
                await _copy(client, task, batch, file, runs[batch[0]].offset)
        except MapOutputLost as lost:
            return lost
        except TaskFailed:  # The fault is here, such as a full disk.
            raise
        except DfsError as error:
            message = f"{segments[0].worker.id} did not send its map output ({error})"
            return MapOutputLost(message, [segment.attempt for segment in segments])
        return None

    with closing(RealFile(path, os.O_RDWR | os.O_CREAT)) as file:
        results = await map_concurrently(
            by_worker.values(), fetch_from_worker, limit=WORKERS_AT_ONCE
        )
    if losses := list(filter(None, results)):
        raise MapOutputLost(str(losses[0]), [name for loss in losses for name in loss.attempts])
    return [runs[segment] for segment in task.assignment.segments]


async def _copy(
    client: Client, task: TaskContext, segments: list[Segment], file: DiskFile, offset: int
) -> None:
    """Copy segments from one worker to this offset of the local file."""
    worker, end = segments[0].worker, offset + sum(segment.length for segment in segments)
    async with client.open_channel(worker) as channel:
        if gone := await channel.call(FetchMapOutput(task.assignment.job, segments)):
            raise MapOutputLost(f"{worker.id} no longer has the output of {gone[0]}", gone)
        for start in range(offset, end, RECEIVE_BYTES):
            length = min(RECEIVE_BYTES, end - start)
            task.scratch.claim(length)
            await channel.stream.receive_range(file, start, length)
            task.progress_ticks += 1


async def send_segments(root: Path, request: FetchMapOutput, channel: Channel) -> None:
    """Send a reducer its map output. The kernel copies the bytes, and the reducer checks them."""
    names = [request.job, *(segment.attempt for segment in request.segments)]
    if not all(re.fullmatch(r"job-[\w.-]+", name) for name in names):
        raise InvalidArgument("that is not the name of a job or an attempt")
    outputs = {name: folders.map_output(root / request.job, name) for name in names[1:]}
    gone = [name for name, path in outputs.items() if not path.exists()]
    await channel.reply(gone)
    for segment in [] if gone else request.segments:
        with closing(RealFile(outputs[segment.attempt])) as file:
            await channel.stream.send_range(file, segment.offset, segment.length)
