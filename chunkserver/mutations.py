"""What every replica does with a mutation, primary and secondaries alike (GFS 3.1).

It applies mutations of its own version only, in serial order, and answers once they are synced.
"""

from contextlib import AsyncExitStack

from crc32c import crc32c

from chunkserver.pushes import Pushed, Pushes
from chunkserver.replica import Replica, Staged
from chunkserver.store import Store
from dfs.protocol import checksums
from dfs.protocol.channels import Channel
from dfs.protocol.errors import Damaged, InvalidArgument, Refused
from dfs.protocol.fetch import Fetcher, FileSink
from dfs.protocol.messages.chunks import (
    MAX_CHUNK_BYTES,
    AddRecords,
    ApplyMutation,
    ApplySmall,
    ConfirmVersion,
    CreateFromPatch,
    CreateFromPush,
    JournalEntry,
    Record,
)
from dfs.protocol.ports import File, Host

_PIECE_BYTES = 1 << 20


class Mutations:
    def __init__(self, host: Host, store: Store, pushes: Pushes, fetcher: Fetcher) -> None:
        self._host = host
        self._store = store
        self._health = store.health
        self._pushes = pushes
        self._fetcher = fetcher

    async def apply(self, order: ApplyMutation, channel: Channel | None = None) -> None:
        async with self._store.lock(order.handle):
            match order.mutation:
                case AddRecords() as extend:
                    await self._extend(order, extend)
                case _ if order.handle in self._store.replicas:
                    raise Refused("the chunk has been written already")
                case CreateFromPush(push_id):
                    async with self._pushes.take(push_id) as pushed:
                        await self._install(order, pushed.staged, pushed.length, pushed.checksums)
                case CreateFromPatch() as patch:
                    await self._patch(order, patch)

    async def apply_small(self, order: ApplySmall, channel: Channel | None = None) -> None:
        chunks = {chunk.handle: chunk for chunk in order.chunks}
        async with AsyncExitStack() as locks:
            for handle, chunk in sorted(chunks.items()):  # In one order, against deadlock.
                await locks.enter_async_context(self._store.lock(handle))
                if handle in self._store.replicas:
                    raise Refused("the chunk has been written already")
                if checksums.block_checksums(chunk.data) != chunk.checksums:
                    raise Refused("the bytes that arrived do not match the writer's checksums")
            for replica in await self._store.create(list(chunks.values())):
                self._announce(replica)

    async def confirm(self, request: ConfirmVersion, channel: Channel | None = None) -> None:
        self._store.get(request.handle, request.version, exactly=True)

    async def _extend(self, order: ApplyMutation, extend: AddRecords) -> None:
        replica = self._store.get(order.handle, order.version, exactly=True)
        if replica.stopped_version >= order.version:
            raise Refused(f"the namenode has stopped appends under version {order.version}")
        if (order.serial, extend.offset) != (replica.serial + 1, replica.length):
            raise Refused(f"mutation {order.serial} does not follow the last one applied")
        for record in extend.records:
            check_record(record)
        await self._store.extend(replica, extend.records)
        replica.serial = order.serial

    async def _patch(self, order: ApplyMutation, patch: CreateFromPatch) -> None:
        """Copy on write: the old chunk stays as it is, for readers and snapshots."""
        base = patch.base
        async with self._pushes.take(patch.push_id) as pushed:
            length = max(base.length, patch.offset + pushed.length)
            if not 0 <= patch.offset <= base.length or length > MAX_CHUNK_BYTES:
                raise InvalidArgument("the write does not lie within a chunk")
            async with self._store.staging(length) as copy:
                await self._fetcher.fetch(base, 0, base.length, FileSink(copy.file))
                built = await self._health.write(_overlay, copy.file, patch.offset, pushed, length)
                await self._install(order, copy, length, built)

    async def _install(
        self, order: ApplyMutation, staged: Staged, length: int, sums: bytes
    ) -> None:
        entry = JournalEntry(order.version, length, sums, [])
        self._announce(await self._store.install(staged, order.handle, entry))

    def _announce(self, new: Replica) -> None:
        self._host.events.emit("replica written", chunk=new.handle, serial=1, bytes=new.length)


def _overlay(file: File, offset: int, pushed: Pushed, length: int) -> bytes:
    """Write the pushed bytes into the copy, and return the checksums of the whole."""
    for at in range(0, pushed.length, _PIECE_BYTES):
        piece = pushed.staged.file.read(at, _PIECE_BYTES)
        expected = checksums.covering(pushed.checksums, at, at + _PIECE_BYTES)
        if checksums.block_checksums(piece) != expected:
            raise Damaged("the pushed bytes no longer match the writer's checksums")
        file.write(offset + at, piece)
    pieces = (file.read(at, _PIECE_BYTES) for at in range(0, length, _PIECE_BYTES))
    return b"".join(map(checksums.block_checksums, pieces))


def check_record(record: Record) -> None:
    if crc32c(record.data) != record.checksum:
        raise Refused("the record that arrived does not match the writer's checksum")
