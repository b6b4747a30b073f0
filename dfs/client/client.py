"""The asynchronous client. Paths are absolute. It runs on real ports or on simulated ones."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TypeVar

from dfs.client import reads, rewrites
from dfs.client.appends import RecordAppender
from dfs.client.connection import ClusterConnection, RetryBudget, naming_path
from dfs.client.file_writer import FileWriter
from dfs.client.uploads import Upload
from dfs.protocol import paths
from dfs.protocol.errors import DfsError, NotActive, NotFound
from dfs.protocol.messages import files
from dfs.protocol.messages.cluster import ClusterInfo, ClusterSettings, GetClusterInfo, file_shape
from dfs.protocol.messages.files import MAX_BATCH, FileLayout, IfExists, NewFile, Status
from dfs.protocol.ports import Bytes, Host

T = TypeVar("T")


def batches(items: Sequence[T], size: int = MAX_BATCH) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def checked_path(path: str) -> str:
    """A bad path is refused here, where the error can still show what was typed."""
    paths.split(path)
    return path


class Client:
    def __init__(self, host: Host, url: str, near: str | None = None) -> None:
        self.link = ClusterConnection(host, url, near)
        self.settings = ClusterSettings()
        self._appends = RecordAppender(self.link)

    async def greet(self, wait_seconds: float | None = None) -> ClusterInfo:
        """Take on the cluster's timers, and its defaults for new files."""
        try:
            greeting = await self.link.call(GetClusterInfo(), RetryBudget(self.link, wait_seconds))
        except NotActive:  # The cluster is there, and a takeover is worth the whole wait.
            greeting = await self.link.call(GetClusterInfo())
        self.link.host.timers, self.settings = greeting.timers, greeting.settings
        return greeting

    def close(self) -> None:
        self.link.channels.close()

    # Looking. See `dfs.protocol.messages.files` for `exact`.

    async def stat_all(self, names: Sequence[str], *, exact: bool = True) -> list[Status | None]:
        found = []
        for batch in batches([checked_path(name) for name in names]):
            found += await self.link.call(files.Stat(batch, exact))
        return found

    async def stat(self, path: str, *, exact: bool = True) -> Status:
        if status := (await self.stat_all([path], exact=exact))[0]:
            return status
        raise NotFound(f"{path}: no such file or folder")

    async def listdir(self, path: str, *, exact: bool = True) -> list[Status]:
        entries: list[Status] = []
        while True:
            after = paths.name(entries[-1].path) if entries else ""
            page = await self.link.call(files.ListFolder(checked_path(path), after, exact))
            entries += page.entries
            if not page.more:
                return entries

    async def walk(self, path: str, *, exact: bool = True) -> AsyncIterator[Status]:
        """All that is below a folder, in order, each folder before its contents."""
        stack = (await self.listdir(path, exact=exact))[::-1]
        while stack:
            yield (status := stack.pop())
            if status.is_folder:
                stack += (await self.listdir(status.path, exact=exact))[::-1]

    async def locate_all(self, names: Sequence[str], *, exact: bool = True) -> list[FileLayout]:
        layouts = []
        for batch in batches([checked_path(name) for name in names]):
            layouts += await self.link.call(files.Locate(batch, exact))
        return layouts

    async def locate(self, path: str, *, exact: bool = True) -> FileLayout:
        with naming_path(path):
            return (await self.locate_all([path], exact=exact))[0]

    # The namespace

    async def mkdir(self, path: str, *, parents: bool = True) -> None:
        await self.link.change(files.MakeFolder(checked_path(path), parents), path)

    async def mkdir_all(self, names: Sequence[str]) -> None:
        for batch in batches([checked_path(name) for name in names]):
            await self.link.change(files.MakeFolders(batch), batch[0])

    async def rename(self, source: str, target: str) -> None:
        await self.link.change(files.Rename(checked_path(source), checked_path(target)), source)

    async def delete_all(self, names: Sequence[str], *, recursive: bool) -> list[DfsError | None]:
        failures = []
        for batch in batches([checked_path(name) for name in names]):
            failures += await self.link.change(files.Delete(batch, recursive), batch[0])
        return [failure.error() if failure else None for failure in failures]

    async def delete(self, path: str, *, recursive: bool = False) -> None:
        if error := (await self.delete_all([path], recursive=recursive))[0]:
            raise error

    async def undelete(self, path: str, target: str | None = None) -> None:
        await self.link.change(
            files.Undelete(checked_path(path), target and checked_path(target)), path
        )

    async def snapshot(self, source: str, target: str) -> None:
        await self.link.change(files.Snapshot(checked_path(source), checked_path(target)), target)

    async def set_replication(self, path: str, replication: int) -> None:
        files.check_replication(replication)
        await self.link.change(files.SetReplication(checked_path(path), replication), path)

    # Contents

    async def read(self, layout: FileLayout, offset: int, length: int) -> bytes:
        return bytes(await reads.read(self.link, layout, offset, length))

    def new_file(self, name: str, replication: int | None, chunk_size: int | None) -> NewFile:
        """A file with no chunks yet, and the cluster's defaults for what is not given."""
        return NewFile(name, *file_shape(self.settings, replication, chunk_size), [])

    async def write(
        self,
        path: str,
        data: Bytes,
        if_exists: IfExists = "fail",
        replication: int | None = None,
        chunk_size: int | None = None,
    ) -> None:
        """Store bytes as a file, whole or not at all."""
        file = self.new_file("file", replication, chunk_size)
        slots = asyncio.Semaphore(reads.CHUNKS_IN_FLIGHT)
        with naming_path(checked_path(path)):
            async with Upload(self.link).attempt(path if if_exists == "fail" else None) as upload:
                await FileWriter(upload, file, slots).write_bytes(data)
                await upload.finish(file.name, path, if_exists)

    async def touch(
        self, path: str, replication: int | None = None, chunk_size: int | None = None
    ) -> Status:
        """The status of a file, made empty if there was none."""
        await self.link.change(files.MakeFile(checked_path(path), replication, chunk_size), path)
        return await self.stat(path)

    async def record_append(self, path: str, record: Bytes) -> int:
        return await self._appends.append(checked_path(path), bytes(memoryview(record)))

    async def write_at(self, path: str, offset: int, data: Bytes) -> None:
        await rewrites.write_at(self.link, checked_path(path), offset, memoryview(data).cast("B"))
