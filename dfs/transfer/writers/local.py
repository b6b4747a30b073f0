"""Writing a copy to the local disk.

Each file gets its name only when it is whole. Unless the copy is resumable, the same goes for each
new folder: it is filled under a scratch name, and renamed at the end.
"""

import contextlib
import stat
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from dfs.client.client import batches
from dfs.client.writes import INLINE_BYTES
from dfs.protocol.errors import NotAFolder, NotFound
from dfs.protocol.ports import DiskFile
from dfs.protocol.tasks import gather_or_cancel
from dfs.transfer.local_disk import LocalDisk, kind_of, naming_local
from dfs.transfer.partial_files import PartialFile, scratch_beside
from dfs.transfer.plan import CopyItem, CopyPlan
from dfs.transfer.writers.writer import TargetWriter

FILES_PER_THREAD = 25  # A batch is shared among threads, since replacing a file waits for a sync.


class LocalWriter(TargetWriter):
    """Writes a plan's files to the local disk. Errors name the user's paths, not scratch ones."""

    def __init__(self, plan: CopyPlan, disk: LocalDisk) -> None:
        super().__init__(plan)
        self._disk = disk
        self._scratch_folders: dict[str, Path] = {}  # By the path that each will be renamed to.
        if not plan.options.resumable:  # Otherwise each file is verified by itself.
            self.max_batched_bytes = INLINE_BYTES

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        if not self.plan.options.resumable:
            self._require_folder(Path(self.plan.tops[0].target_path).parent)
            for top in self.plan.tops:
                if top.entry.is_folder and not top.existing:
                    self._scratch_folders[top.target_path] = scratch_beside(Path(top.target_path))
        try:
            yield
            for path, scratch in self._scratch_folders.items():
                with naming_local(path):
                    self._disk.rename(scratch, Path(path))
        finally:
            for scratch in self._scratch_folders.values():
                self._disk.discard(scratch)

    def _require_folder(self, path: Path) -> None:
        kind = kind_of(self._disk, path)
        if kind == stat.S_IFREG:
            raise NotAFolder(f"{path}: is a file, not a folder to copy into")
        if kind != stat.S_IFDIR:
            raise NotFound(f"{path}: no such local folder")

    async def make_folders(self) -> None:
        def make_all() -> None:
            for name in self.missing_folders():
                with naming_local(name):
                    self._make_with_parents(self._working_path(name))

        await self._disk.run(make_all)

    def _make_with_parents(self, folder: Path) -> None:
        if kind_of(self._disk, folder) != stat.S_IFDIR:
            self._make_with_parents(folder.parent)
            self._disk.make_folder(folder, exist_ok=True)

    async def write_stream(self, file: CopyItem, pieces: AsyncIterator[bytes]) -> None:
        async with self.new_file(file) as target:
            offset = 0
            async for piece in pieces:
                await self._disk.run(target.write, offset, piece)
                offset += len(piece)

    async def write_batch(self, files: Sequence[tuple[CopyItem, bytes]]) -> None:
        def write(some: list[tuple[CopyItem, bytes]]) -> None:
            for file, data in some:
                with self._partial_file(file) as partial:
                    if data:
                        partial.file.write(0, data)
                    partial.publish(overwrite=self.plan.options.overwrite)

        shares = batches(files, FILES_PER_THREAD)
        await gather_or_cancel(*(self._disk.run(write, share) for share in shares))

    @contextlib.asynccontextmanager
    async def new_file(self, file: CopyItem) -> AsyncIterator[DiskFile]:
        """An empty file to write to. It gets its name only if the block ends normally."""
        with self._partial_file(file) as partial:
            yield partial.file
            await self._disk.run(partial.publish, overwrite=self.plan.options.overwrite)

    @contextlib.contextmanager
    def _partial_file(self, file: CopyItem) -> Iterator[PartialFile]:
        path = self._working_path(file.target_path)
        with (
            naming_local(file.target_path),
            contextlib.closing(PartialFile(self._disk, path)) as partial,
        ):
            yield partial

    def _working_path(self, target_path: str) -> Path:
        """Where to write what is to end up at `target_path`: there, or in a scratch folder."""
        top = target_path
        while top and top not in self._scratch_folders:
            top = top.rpartition("/")[0]
        if not top:
            return Path(target_path)
        return Path(f"{self._scratch_folders[top]}{target_path.removeprefix(top)}")
