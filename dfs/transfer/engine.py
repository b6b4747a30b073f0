"""The one engine that copies trees, for `put`, `get` and `cp`, from any store to any other.

It makes the folders, then copies the files side by side: small ones in batches, and the rest one
by one. When they appear is up to the target's writer. `options.py` has the two sets of rules.
"""

import contextlib
from collections.abc import AsyncGenerator, Sequence

from dfs.client.client import batches
from dfs.client.writes import SMALL_CHUNKS_PER_BATCH
from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, DfsError
from dfs.protocol.tasks import map_concurrently
from dfs.transfer import verification
from dfs.transfer.digests import Digest
from dfs.transfer.direct import copy_directly
from dfs.transfer.options import CopyOptions
from dfs.transfer.plan import CopyItem, CopyPlan, make_plan
from dfs.transfer.progress import Copied, ProgressCounter
from dfs.transfer.stores.store import PIECE_BYTES, Store
from dfs.transfer.writers.choice import writer_for
from dfs.transfer.writers.writer import TargetWriter

BATCHES_IN_FLIGHT = 2
FILES_IN_FLIGHT = 8  # Each takes a file descriptor.
# A resumable copy may wait on a distant store, so it keeps more files under way. But it can hold
# two chunks of each large one in memory.
RESUMABLE_FILES_IN_FLIGHT = 16
RESUMABLE_LARGE_FILES_IN_FLIGHT = 3
PROBLEMS_SHOWN = 10
SUCCESS_MARKER = "_SUCCESS"  # It tells readers that a job's output is whole, so it is copied last.


async def copy_trees(tops: Sequence[CopyItem], target_store: Store, options: CopyOptions) -> Copied:
    """Copy each file or tree to exactly its `target_path`."""
    return await carry_out(await make_plan(tops, target_store, options))


async def carry_out(plan: CopyPlan) -> Copied:
    """Copy all that is in a plan. If anything had to be left out, raise an error that names it."""
    copied = Copied(0, 0)
    if plan.tops:
        markers = [file for file in plan.files if paths.name(file.target_path) == SUCCESS_MARKER]
        others = [file for file in plan.files if paths.name(file.target_path) != SUCCESS_MARKER]
        writer = writer_for(plan)
        copier = _FileCopier(plan, writer, copied)
        async with writer.writing():
            await writer.make_folders()
            await copier.copy(others)
            if not plan.problems:
                await copier.copy(markers)
    if plan.problems:
        raise _as_one_error(plan.problems)
    return copied


class _FileCopier:
    """Moves the bytes of a plan's files, and counts them in `copied`."""

    def __init__(self, plan: CopyPlan, writer: TargetWriter, copied: Copied) -> None:
        self._plan = plan
        self._writer = writer
        self._copied = copied
        self._is_resumable = plan.options.resumable
        self._progress = ProgressCounter(plan.options.progress, plan.total_bytes)

    async def copy(self, files: list[CopyItem]) -> None:
        batch_limit = self._writer.max_batched_bytes
        small = [file for file in files if file.entry.size <= batch_limit]
        medium = [file for file in files if batch_limit < file.entry.size <= PIECE_BYTES]
        large = [file for file in files if file.entry.size > PIECE_BYTES]
        medium_at_once = large_at_once = FILES_IN_FLIGHT
        if self._is_resumable:
            medium_at_once = RESUMABLE_FILES_IN_FLIGHT
            large_at_once = RESUMABLE_LARGE_FILES_IN_FLIGHT
        small_batches = batches(small, SMALL_CHUNKS_PER_BATCH)
        await map_concurrently(small_batches, self._copy_batch, limit=BATCHES_IN_FLIGHT)
        await map_concurrently(medium, self._copy_file, limit=medium_at_once)
        await map_concurrently(large, self._copy_file, limit=large_at_once)

    async def _copy_file(self, file: CopyItem) -> None:
        if not await self._needs_copying(file):
            return
        size = await copy_directly(file, self._writer, self._progress.add)
        if size is None:
            digest = verification.new_digest(file, self._plan.target_store)
            async with contextlib.aclosing(self._read(file, digest)) as pieces:
                await self._writer.write_stream(file, pieces)
            if self._is_resumable:
                await verification.check_target(file, self._plan.target_store, digest)
            size = digest.size
        self._count(size)

    async def _copy_batch(self, files: list[CopyItem]) -> None:
        if self._is_resumable:  # Each file has to be compared and verified by itself.
            limit = RESUMABLE_FILES_IN_FLIGHT // BATCHES_IN_FLIGHT
            contents = await map_concurrently(files, self._read_if_needed, limit=limit)
        else:  # Such a copy has all its sources in one store.
            contents = await files[0].store.read_small_files([file.entry for file in files])
        read = list(zip(files, contents, strict=True))
        if batch := [(file, data) for file, data in read if data is not None]:
            await self._writer.write_batch(batch)
        for _, data in batch:
            self._count(len(data))
        if not self._is_resumable:
            self._progress.add(sum(len(data) for _, data in batch))
            for file in (file for file, data in read if data is None):
                await self._copy_file(file)

    async def _read_if_needed(self, file: CopyItem) -> bytes | None:
        if not await self._needs_copying(file):
            return None
        digest = verification.new_digest(file, self._plan.target_store)
        return b"".join([piece async for piece in self._read(file, digest)])

    async def _needs_copying(self, file: CopyItem) -> bool:
        """Say no if a resumable copy finds the same bytes there, or others that must stay."""
        if not (self._is_resumable and file.existing):
            return True
        if await verification.are_equal(
            file.store, file.entry, self._plan.target_store, file.existing
        ):
            self._copied.skipped += 1
            self._progress.add(file.entry.size)
            return False
        if not self._plan.options.overwrite:
            url = self._plan.target_store.url(file.target_path)
            message = f"{url}: exists and differs; use -f to replace it"
            self._plan.cannot_copy(AlreadyExists(message))
            return False
        return True

    async def _read(self, file: CopyItem, digest: Digest) -> AsyncGenerator[bytes, None]:
        """Yield a source's bytes. If they prove wrong, it raises before they can be published."""
        async with contextlib.aclosing(file.store.read_pieces(file.entry)) as pieces:
            async for piece in pieces:
                await verification.add_piece(digest, piece)
                yield piece
                self._progress.add(len(piece))
        if self._is_resumable:
            await verification.check_source(file, digest)

    def _count(self, size: int) -> None:
        self._copied.files += 1
        self._copied.size += size


def _as_one_error(problems: list[DfsError]) -> DfsError:
    lines = sorted(map(str, problems))
    if len(lines) > PROBLEMS_SHOWN:
        lines[PROBLEMS_SHOWN:] = [f"... and {len(lines) - PROBLEMS_SHOWN} more"]
    return type(problems[0])("\n".join(lines))
