"""What the copy engine needs in order to write to its target."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence

from dfs.protocol import paths
from dfs.transfer.plan import CopyItem, CopyPlan


class TargetWriter(ABC):
    """Writes the files of one plan to its target, and decides when they appear there."""

    max_batched_bytes = -1  # Files of up to this size go to `write_batch`. By default, none does.

    def __init__(self, plan: CopyPlan) -> None:
        self.plan = plan

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Surround all writes. What was held back appears only if the block ends normally."""
        yield

    @abstractmethod
    async def make_folders(self) -> None:
        """Make the plan's folders."""

    @abstractmethod
    async def write_stream(self, file: CopyItem, pieces: AsyncIterator[bytes]) -> None:
        """Write one file. If `pieces` raises, nothing of it appears."""

    async def write_batch(self, files: Sequence[tuple[CopyItem, bytes]]) -> None:
        """Write many small files. A store that can do better than one by one overrides this."""

        async def only(data: bytes) -> AsyncIterator[bytes]:
            yield data

        for file, data in files:
            await self.write_stream(file, only(data))

    def missing_folders(self) -> list[str]:
        """The plan's new folders and, if it is resumable, the parents of sources that are files."""
        plan = self.plan
        names = {folder.target_path for folder in plan.folders if not folder.existing}
        if plan.options.resumable:
            names |= {paths.parent(top.target_path) for top in plan.tops if not top.entry.is_folder}
        return sorted(names)
