"""An attempt's way to the world, on a worker: the file system, and other workers' map output."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from dfs.client import reads
from dfs.client.client import batches
from dfs.client.connection import ClusterConnection
from dfs.client.file_writer import ChunkBuffer, FileWriter
from dfs.client.uploads import Upload
from dfs.filesystem import FileSystem
from dfs.protocol import paths
from dfs.protocol.errors import DfsError
from dfs.protocol.ports import File
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import map_concurrently
from dfs.runtime.disk import RealFile
from mapreduce.errors import MapOutputLost, TaskFailed
from mapreduce.messages import Fetch
from mapreduce.shuffle.runs import Run
from mapreduce.spec import InputFile, Segment
from mapreduce.tasks.context import Task

FETCHED = "fetched"
WORKERS_AT_ONCE = 4
PIECE_BYTES = 8 << 20


def job_upload(link: ClusterConnection, path: str) -> tuple[Upload, str]:
    """The upload that an attempt's file lies in, and the file's name within it."""
    upload_id, _, name = path.removeprefix(f"{paths.UPLOADS}/").partition("/")
    return Upload(link, upload_id), name


class WorkerSite:
    scheme = "dfs://"

    def __init__(self, name: str, fs: FileSystem, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self.name = name
        self._fs = fs

    def read(self, file: InputFile, offset: int, length: int) -> memoryview:
        assert file.layout
        return self._fs.run(reads.read(self._fs.client.link, file.layout, offset, length))

    def write(self, path: str, data: Iterable[bytes]) -> None:
        """The chunks belong to the job's own upload, so a killed attempt leaves none behind it."""
        fs = self._fs
        upload, name = job_upload(fs.client.link, path)
        file = fs.client.new_file(name, None, None)
        buffer = ChunkBuffer(min(file.chunk_size, self._memory_bytes // 4))
        writer = FileWriter(upload, file)
        for piece in data:
            buffer.add(piece, lambda chunk: fs.run(writer.write(chunk)))
        fs.run(writer.finish(buffer.take()))

    def names(self, folder: str) -> list[str]:
        entries = self._fs.listdir(folder, exact=False) if self._fs.exists(folder) else []
        return [paths.name(entry.path) for entry in entries]

    def fetch(self, task: Task) -> list[Run]:
        """Copy the reducer's runs into one local file. After that, no worker's death matters."""
        if path := task.order.delivered:
            return [Run(Path(path), part.offset, part.length) for part in task.order.segments]
        by_worker: defaultdict[Peer, list[Segment]] = defaultdict(list)
        for segment in task.order.segments:
            by_worker[segment.worker].append(segment)
        runs, size = {}, 0
        for segment in (segment for segments in by_worker.values() for segment in segments):
            runs[segment] = Run(
                task.scratch.folder / FETCHED, size, segment.length, segment.attempt
            )
            size += segment.length

        async def fetch_from(segments: list[Segment]) -> MapOutputLost | None:
            try:
                for batch in batches(segments):
                    await self._copy(task, batch, file, runs[batch[0]].offset)
            except MapOutputLost as lost:
                return lost
            except TaskFailed:
                raise
            except DfsError as error:
                message = f"{segments[0].worker.id} did not send its map output ({error})"
                return MapOutputLost(message, [segment.attempt for segment in segments])
            return None

        with closing(RealFile(task.scratch.folder / FETCHED, os.O_RDWR | os.O_CREAT)) as file:
            results = self._fs.run(
                map_concurrently(by_worker.values(), fetch_from, limit=WORKERS_AT_ONCE)
            )
        if losses := list(filter(None, results)):
            raise MapOutputLost(str(losses[0]), [name for loss in losses for name in loss.attempts])
        return [runs[segment] for segment in task.order.segments]

    async def _copy(self, task: Task, segments: list[Segment], file: File, offset: int) -> None:
        worker, end = segments[0].worker, offset + sum(segment.length for segment in segments)
        async with self._fs.client.link.channels.open(worker) as channel:
            if gone := await channel.call(Fetch(task.order.job, segments)):
                raise MapOutputLost(f"{worker.id} no longer has the output of {gone[0]}", gone)
            for start in range(offset, end, PIECE_BYTES):
                length = min(PIECE_BYTES, end - start)
                task.scratch.claim(length)
                await channel.stream.receive_range(file, start, length)
                task.beats += 1
