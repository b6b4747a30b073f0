"""Writing one new file as a row of chunks. Every kind of put, and every job's output, does it here.

The namenode is told of each chunk as soon as it is written, since the rest of the file may be
hours away, and only a chunk that the namenode knows is repaired when a disk is lost.
"""

import asyncio
from collections.abc import Callable
from typing import Self

from dfs.client.connection import ClusterConnection, naming_path
from dfs.client.uploads import Upload
from dfs.protocol.errors import InvalidArgument, IsAFolder
from dfs.protocol.messages.files import MAX_CHUNKS_PER_FILE, IfExists, NewFile, Stat, WrittenChunk
from dfs.protocol.ports import Bytes
from dfs.protocol.push import MemorySource, Source
from dfs.protocol.tasks import cancel, gather_or_cancel


class FileWriter:
    """Writes chunks in the background, then adds them to an upload as one file.

    A chunk takes one of the `slots` while it is on its way. Several writers can share theirs, and
    by default there is one. `progress` is told the length of each chunk that has been written.
    """

    def __init__(
        self,
        upload: Upload,
        file: NewFile,
        slots: asyncio.Semaphore | None = None,
        progress: Callable[[int], None] = lambda length: None,
    ) -> None:
        self._upload = upload
        self._file = file
        self._slots = slots or asyncio.Semaphore(1)
        self._progress = progress
        self._started = 0
        self._written: dict[int, WrittenChunk] = {}  # By their index in the file.
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()

    async def start(self, source: Source, *, is_last: bool = False) -> None:
        """Wait for a slot, and send the next chunk on its way. Raises if an earlier one failed."""
        if self._started >= MAX_CHUNKS_PER_FILE:
            raise InvalidArgument(f"over {MAX_CHUNKS_PER_FILE} chunks of this size")
        await self._slots.acquire()
        try:
            for task in [task for task in self._tasks if task.done()]:
                task.result()
                self._tasks.remove(task)
        except BaseException:
            self._slots.release()
            raise
        self._tasks.append(asyncio.create_task(self._write(self._started, source, is_last)))
        self._tasks[-1].add_done_callback(lambda _: self._slots.release())
        self._started += 1

    async def write(self, source: Source) -> None:
        """Like `start`, for a caller that has no memory for a second chunk meanwhile."""
        await self.start(source)
        await gather_or_cancel(*self._tasks)

    async def written(self) -> list[WrittenChunk]:
        """Wait for the chunks that are on their way, and return all so far, in order."""
        await gather_or_cancel(*self._tasks)
        return [self._written[index] for index in range(self._started)]

    async def finish(self, last: Source | None = None) -> None:
        """Write the last chunk, if any is left, wait for all of them, and add the file."""
        if last and last.length:
            await self.start(last, is_last=True)
        self._file.chunks = await self.written()
        await self._upload.add([self._file])

    async def write_whole(self, size: int, part: Callable[[int, int], Source]) -> None:
        """Write and finish a file of known size. `part` gives its bytes from a start to an end."""
        step = self._file.chunk_size
        async with self:
            for start in range(0, size, step):
                end = min(start + step, size)
                await self.start(part(start, end), is_last=end == size)
            await self.finish()

    async def write_bytes(self, data: Bytes) -> None:
        """Write and finish a file that is all in memory."""
        view = memoryview(data).cast("B")
        await self.write_whole(len(view), lambda start, end: MemorySource(view[start:end]))

    async def cancel(self) -> None:
        """Stop the chunks that are on their way. Whatever became of them no longer matters."""
        tasks, self._tasks = self._tasks, []
        await cancel(*tasks)
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _write(self, index: int, source: Source, is_last: bool) -> None:
        chunk = await self._upload.write_chunk(source, self._file.replication)
        self._written[index] = chunk
        is_file_complete = is_last and len(self._written) == self._started
        if not is_file_complete:  # Otherwise `finish` is about to tell the namenode anyway.
            await self._upload.keep(chunk, self._file.replication)
        self._progress(chunk.length)


class ChunkBuffer:
    """Cuts a stream into chunks in memory."""

    def __init__(self, chunk_bytes: int) -> None:
        self._chunk_bytes = chunk_bytes
        self._held = bytearray()

    def add(self, data: Bytes, send: Callable[[Source], None]) -> None:
        """Take more bytes, and hand each chunk to `send` as soon as it is full."""
        rest = memoryview(data)
        while rest:
            room = self._chunk_bytes - len(self._held)
            self._held += rest[:room]
            rest = rest[room:]
            if len(self._held) == self._chunk_bytes:
                send(self.take())

    def take(self) -> Source:
        """Empty the buffer, and return the bytes that have not filled a chunk yet."""
        held, self._held = self._held, bytearray()
        return MemorySource(held)


class StreamWriter:
    """An upload of one file of unknown length. A chunk travels while the caller fills the next."""

    def __init__(
        self, link: ClusterConnection, file: NewFile, path: str, if_exists: IfExists
    ) -> None:
        self._link = link
        self.upload = Upload(link)
        self.chunks = FileWriter(self.upload, file)
        self._if_exists = if_exists
        self.file = file
        self.path = path

    async def begin(self) -> None:
        with naming_path(self.path):
            existing = (await self._link.call(Stat([self.path], exact=False)))[0]
            if existing and existing.is_folder:
                raise IsAFolder(f"{self.path}: is a folder, not a file")
            await self.upload.begin(None if existing and self._if_exists != "fail" else self.path)

    async def write_chunk(self, source: Source) -> None:
        with naming_path(self.path):
            await self.chunks.start(source)

    async def finish(self, last: Source | None = None) -> None:
        with naming_path(self.path):
            await self.chunks.finish(last)
            await self.upload.finish(self.file.name, self.path, self._if_exists)

    async def abort(self) -> None:
        await self.chunks.cancel()
        await self.upload.abort()
