"""Record append, exactly once (GFS 3.3 gives at least once).

The record has an id, which every replica keeps beside it. When an append fails, the client cannot
tell whether it happened, so it does not just send the record again. It has the namenode *settle*
the chunk, which ends the version that it tried: from then on the record is either on every current
replica, or can never get there. Then it looks. Only if the record is absent does it try afresh.
"""

from crc32c import crc32c

from dfs.client.connection import ClusterConnection, RetryBudget, naming_path, unknown_outcome
from dfs.protocol.errors import DfsError, InvalidArgument, NotFound, Unavailable
from dfs.protocol.messages.chunks import (
    AppendRecord,
    FindRecord,
    Lease,
    Record,
    ServerFault,
    max_record_bytes,
)
from dfs.protocol.messages.files import AppendTarget, GetAppendLease, MakeFile, SealChunk
from dfs.protocol.push import WriteFailed, blaming

MAX_CACHED_TARGETS = 1000


class RecordAppender:
    def __init__(self, link: ClusterConnection) -> None:
        self._link = link
        self._targets: dict[str, tuple[AppendTarget, float]] = {}  # And when each last worked.

    async def append(self, path: str, data: bytes) -> int:
        """Returns the offset in the file at which the record now stands."""
        if not data:
            raise InvalidArgument(f"{path}: a record needs at least one byte")
        link = self._link
        record = Record(link.host.new_id(), data, crc32c(data))
        patience, full = RetryBudget(link), None
        target = self._cached(path, len(data))
        while True:
            target = target or await self._lease(path, len(data), full, patience)
            try:
                offset = await self._send(target.lease, record)
            except WriteFailed as error:
                self._targets.pop(path, None)
                offset = await self._settle(path, target.lease, record, error, patience)
            else:
                full = target.lease.handle
                self._remember(path, target)
            if offset is not None:
                return target.offset + offset
            target = None

    async def _lease(
        self, path: str, size: int, full: int | None, wait: RetryBudget
    ) -> AppendTarget:
        with naming_path(path):
            while True:
                try:
                    return await self._link.call_avoiding(
                        lambda avoid: GetAppendLease(path, size, full, avoid), wait
                    )
                except NotFound:
                    await self._link.call(MakeFile(path), wait)

    async def _send(self, lease: Lease, record: Record) -> int | None:
        request = AppendRecord(lease.handle, lease.version, record)
        with blaming(lease.primary.id):
            reply = await self._link.channels.call(lease.primary, request)
        if isinstance(reply, ServerFault):
            raise WriteFailed.of(reply)
        return reply

    async def _settle(
        self, path: str, lease: Lease, record: Record, error: DfsError, patience: RetryBudget
    ) -> int | None:
        """Where the record landed in the chunk, or None if it did not and never will."""
        link = self._link
        try:
            while True:
                await patience.wait(error)
                chunk = await link.call(SealChunk(lease.handle, lease.version), patience)
                error = Unavailable("no live server has the chunk that was appended to")
                for peer in chunk.replicas + chunk.fallbacks:
                    try:
                        with blaming(peer.id):
                            request = FindRecord(chunk.handle, chunk.version, record.request_id)
                            return await link.channels.call(peer, request)
                    except WriteFailed as failure:
                        error = failure
        except DfsError as failure:
            raise unknown_outcome(path, failure) from failure

    def _cached(self, path: str, size: int) -> AppendTarget | None:
        if path not in self._targets:
            return None
        (target, used_at), host = self._targets[path], self._link.host
        fresh = host.clock.now() - used_at < host.timers.lease_seconds
        return target if fresh and size <= max_record_bytes(target.chunk_size) else None

    def _remember(self, path: str, target: AppendTarget) -> None:
        if len(self._targets) >= MAX_CACHED_TARGETS:
            self._targets.clear()
        self._targets[path] = target, self._link.host.clock.now()
