"""How an attempt on a worker reads and writes: the file system, and other workers' map output."""

from collections.abc import Iterable
from pathlib import Path

from dfs.client.client import Client
from dfs.client.file_writer import FileWriter
from dfs.client.streamed_uploads import ChunkBuffer
from dfs.client.uploads import Upload
from dfs.filesystem import FileSystem
from dfs.protocol import paths
from mapreduce.protocol.spec import InputFile
from mapreduce.task.context import SortedRun, TaskContext
from mapreduce.worker.shuffle import fetch_map_output


def job_upload(client: Client, path: str) -> tuple[Upload, str]:
    """The upload that an attempt's file lies in, and the file's name within it."""
    upload_id, _, name = path.removeprefix(f"{paths.UPLOADS}/").partition("/")
    return client.upload(upload_id), name


class WorkerIO:
    """The `TaskIO` of an attempt that runs on a worker or on a Spark executor."""

    scheme = "dfs://"

    def __init__(self, name: str, fs: FileSystem, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self.name = name
        self._fs = fs

    def read(self, file: InputFile, offset: int, length: int) -> memoryview:
        assert file.layout
        return self._fs.run(self._fs.client.read_view(file.layout, offset, length))

    def write(self, path: str, data: Iterable[bytes]) -> None:
        """Store a file inside the job's upload, so that a killed attempt leaves no chunks."""
        fs = self._fs
        upload, name = job_upload(fs.client, path)
        file = fs.client.new_file(name, None, None)
        buffer = ChunkBuffer(min(file.chunk_size, self._memory_bytes // 4))
        writer = FileWriter(upload, file)
        for piece in data:
            buffer.add(piece, lambda chunk: fs.run(writer.write(chunk)))
        fs.run(writer.finish(buffer.take()))

    def names(self, folder: str) -> list[str]:
        entries = self._fs.listdir(folder, exact=False) if self._fs.exists(folder) else []
        return [paths.name(entry.path) for entry in entries]

    def fetch(self, task: TaskContext) -> list[SortedRun]:
        """Bring a reducer's segments to the local disk, unless Spark already has."""
        if path := task.assignment.prefetched_file:
            return [
                SortedRun(Path(path), part.offset, part.length) for part in task.assignment.segments
            ]
        return self._fs.run(fetch_map_output(self._fs.client, task))
