"""Copying local files and folders in. All that one call copies appears at once, or none of it."""

import asyncio
import functools
import posixpath
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from dfs.client.client import Client, batches
from dfs.client.errors import naming_path
from dfs.client.file_writer import FileWriter
from dfs.client.reads import CHUNKS_IN_FLIGHT
from dfs.client.writes import INLINE_BYTES, SMALL_CHUNKS_PER_BATCH, write_small_chunks
from dfs.protocol import paths
from dfs.protocol.checksums import BLOCK_BYTES, block_checksums
from dfs.protocol.errors import Conflict, Damaged, InvalidArgument
from dfs.protocol.messages.files import MAX_CHUNKS_PER_FILE, IfExists, NewFile, WrittenChunk
from dfs.protocol.ports import File, Stream
from dfs.protocol.tasks import map_concurrently
from dfs.transfer.local_disk import LocalDisk, naming_local
from dfs.transfer.put_plan import STAGED, Plan

PIECE_BYTES = 16 * BLOCK_BYTES  # Read at a time for checksums, so that it stays in the CPU's cache.
BATCHES_IN_FLIGHT = 2


class Put:
    """One upload of local files: the small ones in batches, the large ones chunk by chunk."""

    def __init__(
        self,
        client: Client,
        local: LocalDisk,
        replication: int | None,
        chunk_size: int | None,
        progress: Callable[[int], None],
    ) -> None:
        self._local = local
        self._like = client.new_file("", replication, chunk_size)
        self._small_bytes = min(INLINE_BYTES, self._like.chunk_size)
        self._upload = client.upload()
        self._progress = progress
        self._in_flight = asyncio.Semaphore(CHUNKS_IN_FLIGHT)

    async def run(self, plan: Plan) -> None:
        small: list[tuple[Path, str]] = []
        large: list[tuple[Path, str]] = []
        for path, name, size in plan.files:
            if size > self._like.chunk_size * MAX_CHUNKS_PER_FILE:
                raise InvalidArgument(f"{path}: over {MAX_CHUNKS_PER_FILE} chunks of this size")
            (small if size <= self._small_bytes else large).append((Path(path), name))
        vacant = plan.target if plan.if_exists == "fail" else None
        with naming_path(plan.target):
            async with self._upload.attempt(vacant, plan.size * min(2, self._like.replication)):
                for folders in batches(plan.folders):
                    await self._upload.add([], folders)
                batched = batches(small, SMALL_CHUNKS_PER_BATCH)
                await map_concurrently(batched, self._small_files, limit=BATCHES_IN_FLIGHT)
                await map_concurrently(large, self._large_file, limit=CHUNKS_IN_FLIGHT)
                await self._upload.finish(STAGED, plan.target, plan.if_exists)

    async def run_small(self, files: dict[str, bytes], if_exists: IfExists) -> None:
        """Store a batch of small files, by their paths, merging them into the folders there."""
        target = posixpath.commonpath(map(paths.parent, files))
        names = [STAGED + path.removeprefix(target.rstrip("/")) for path in files]
        with naming_path(target):
            async with self._upload.attempt():
                await self._small_contents(names, list(files.values()))
                await self._upload.finish(STAGED, target, if_exists)

    async def _small_files(self, batch: list[tuple[Path, str]]) -> None:
        """Each is read to its end, whatever size it claimed, as files in /proc claim none."""

        def read(path: Path) -> bytes:
            with naming_local(path):
                return self._local.read_bytes(path)

        contents = await self._local.run(lambda: [read(path) for path, _ in batch])
        await self._small_contents([name for _, name in batch], contents)

    async def _small_contents(self, names: list[str], contents: list[bytes]) -> None:
        files = list(zip(names, contents, strict=True))
        small = [(name, data) for name, data in files if len(data) <= self._small_bytes]
        filled = [data for _, data in small if data]
        written = iter(await write_small_chunks(self._upload, filled, self._like.replication))
        await self._upload.add(
            [self._new_file(name, [next(written)] if data else []) for name, data in small]
        )
        self._progress(sum(map(len, filled)))
        for name, data in files:
            if len(data) > self._small_bytes:  # It is larger than it claimed to be.
                await self._writer(name).write_bytes(data)

    async def _large_file(self, item: tuple[Path, str]) -> None:
        path, name = item
        with naming_local(path), closing(self._local.open(path)) as file:
            size, modified = file.size(), file.modified_ns()
            part = functools.partial(FileSource, self._local, path, file)
            await self._writer(name).write_whole(size, part)
            # A log that has grown is stored as it was. Any other change would store a mixture.
            if file.modified_ns() != modified and file.size() <= size:
                raise _changed(path)

    def _writer(self, name: str) -> FileWriter:
        return FileWriter(self._upload, self._new_file(name, []), self._in_flight, self._progress)

    def _new_file(self, name: str, chunks: list[WrittenChunk]) -> NewFile:
        return NewFile(name, self._like.replication, self._like.chunk_size, chunks)


class FileSource:
    """Part of a local file. It is read once for its checksums, then sent from the page cache."""

    def __init__(self, local: LocalDisk, path: Path, file: File, start: int, end: int) -> None:
        self._local = local
        self._path = path
        self._file = file
        self._start = start
        self.length = end - start

    async def read(self) -> bytes:
        return await self._local.run(lambda: self._read(0, self.length))

    async def checksums(self) -> bytes:
        pieces = (self._read(at, PIECE_BYTES) for at in range(0, self.length, PIECE_BYTES))
        return await self._local.run(lambda: b"".join(map(block_checksums, pieces)))

    async def send(self, stream: Stream) -> None:
        try:
            await stream.send_range(self._file, self._start, self.length)
        except Damaged:
            raise _changed(self._path) from None

    def _read(self, at: int, most: int) -> bytes:
        length = min(most, self.length - at)
        data = self._file.read(self._start + at, length)
        if len(data) < length:
            raise _changed(self._path)
        return data


def _changed(path: Path) -> Conflict:
    return Conflict(f"{path} changed while it was being read; nothing was stored")
