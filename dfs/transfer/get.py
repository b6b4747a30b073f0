"""Copying files and folders out. No file is ever seen half written, nor any new folder."""

import asyncio
import stat
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dfs.client.client import Client, batches
from dfs.client.reads import CHUNKS_IN_FLIGHT, read_chunk
from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, InvalidArgument, IsAFolder, NotAFolder, NotFound
from dfs.protocol.fetch import FileSink
from dfs.protocol.messages.files import FileLayout, Status
from dfs.protocol.tasks import map_concurrently
from dfs.transfer.drafts import Draft, scratch_beside
from dfs.transfer.local_disk import LocalDisk, kind_of, naming_local

FILES_IN_FLIGHT = 8  # For all sources together, since each takes a file descriptor.


@dataclass
class Plan:
    """One source, all that is below it, and where it goes."""

    top: Status
    below: list[Status]
    target: Path

    @property
    def size(self) -> int:
        return sum(status.size for status in (self.top, *self.below))

    def local(self, status: Status, root: Path) -> Path:
        """`split` refuses `..` and the like, so no name from the cluster leads outside `root`."""
        return root.joinpath(*paths.split(status.path)[len(paths.split(self.top.path)) :])


async def plan_get(
    client: Client,
    local: LocalDisk,
    sources: list[Status],
    target: Path,
    *,
    into: bool,
    overwrite: bool,
) -> list[Plan]:
    """Everything that can be refused without moving a byte is refused here."""
    into = into or len(sources) > 1 or await local.run(kind_of, local, target) == stat.S_IFDIR
    plans = []
    for source in sources:
        below = [status async for status in client.walk(source.path)] if source.is_folder else []
        place = target.joinpath(*paths.split(source.path)[-1:]) if into else target
        plans.append(Plan(source, below, place))
    if len({plan.target for plan in plans}) < len(plans):
        raise InvalidArgument(f"{target}: two of the sources have the same name")
    for plan in plans:
        await local.run(_check_target, local, plan, overwrite)
    return plans


def _check_target(local: LocalDisk, plan: Plan, overwrite: bool) -> None:
    parent = kind_of(local, plan.target.parent)
    if parent == stat.S_IFREG:
        raise NotAFolder(f"{plan.target.parent}: is a file, not a folder to get things into")
    if parent != stat.S_IFDIR:
        raise NotFound(f"{plan.target.parent}: no such local folder")
    if not kind_of(local, plan.target, follow_links=False):
        return
    if not overwrite:
        raise AlreadyExists.unless_forced(plan.target)
    for status in (plan.top, *plan.below):
        path = plan.local(status, plan.target)
        kind = kind_of(local, path, follow_links=not status.is_folder)
        if status.is_folder and kind not in (None, stat.S_IFDIR):
            raise NotAFolder(f"{path}: is a file or a link, which a folder cannot replace")
        if not status.is_folder and kind not in (None, stat.S_IFREG):
            raise IsAFolder(f"{path}: is not a plain file, so a file cannot replace it")


class Get:
    """Carries out the plans of one get. A new folder is filled under a scratch name."""

    def __init__(
        self, client: Client, local: LocalDisk, overwrite: bool, progress: Callable[[int], None]
    ) -> None:
        self._client = client
        self._local = local
        self._overwrite = overwrite
        self._progress = progress
        self._chunk_slots = asyncio.Semaphore(CHUNKS_IN_FLIGHT)
        self._file_slots = asyncio.Semaphore(FILES_IN_FLIGHT)

    async def run(self, plans: list[Plan]) -> None:
        await map_concurrently(plans, self._copy, limit=FILES_IN_FLIGHT)

    async def _copy(self, plan: Plan) -> None:
        if not plan.top.is_folder or kind_of(self._local, plan.target):
            return await self._copy_into(plan, plan.target, self._overwrite)
        scratch = scratch_beside(plan.target)
        try:
            await self._copy_into(plan, scratch, overwrite=False)
            with naming_local(plan.target):
                self._local.rename(scratch, plan.target)
        finally:
            self._local.discard(scratch)
        return None

    async def _copy_into(self, plan: Plan, root: Path, overwrite: bool) -> None:
        """Errors name the path that the user asked for, even while `root` is a scratch name."""

        async def copy_file(layout: FileLayout) -> None:
            async with self._file_slots:
                with naming_local(plan.local(layout.status, plan.target)):
                    await self._file(layout, plan.local(layout.status, root), overwrite)

        entries = [plan.top, *plan.below]
        for folder in (entry for entry in entries if entry.is_folder):
            with naming_local(plan.local(folder, plan.target)):
                self._local.make_folder(plan.local(folder, root), exist_ok=overwrite)
        for batch in batches([entry.path for entry in entries if not entry.is_folder]):
            await map_concurrently(
                await self._client.locate_all(batch), copy_file, limit=FILES_IN_FLIGHT
            )

    async def _file(self, layout: FileLayout, target: Path, overwrite: bool) -> None:
        with closing(Draft(self._local, target)) as draft:
            if len(layout.chunks) > 1:  # They arrive side by side, each into its part of a hole.
                draft.file.truncate(layout.chunks[-1].offset + layout.chunks[-1].length)

            async def fetch(index: int) -> None:
                chunk = layout.chunks[index]
                async with self._chunk_slots:
                    sink = FileSink(draft.file, chunk.offset)
                    await read_chunk(self._client.connection, layout, index, 0, chunk.length, sink)
                self._progress(chunk.length)

            await map_concurrently(range(len(layout.chunks)), fetch, limit=CHUNKS_IN_FLIGHT)
            await self._local.run(draft.publish, overwrite=overwrite)
