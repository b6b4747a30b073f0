"""Serving reads.

The bytes go from the page cache to the socket with `sendfile`, and the server never looks at them.
It sends the writer's checksums along and the reader checks, which covers the network as well as
the disk. (GFS checks on the server, 5.2.)
"""

from contextlib import closing

from chunkserver.replica import open_existing
from chunkserver.store import Store
from dfs.protocol import checksums
from dfs.protocol.channels import Channel
from dfs.protocol.errors import Damaged, InvalidArgument, Refused
from dfs.protocol.messages.chunks import (
    Blocks,
    BytesServed,
    FindRecord,
    GetBytesServed,
    JournalEntry,
    ListReplicas,
    ReadChunk,
    ReadReplicaJournal,
    ReplicaState,
    replica_file,
)
from dfs.protocol.ports import Host


class Reads:
    def __init__(self, host: Host, store: Store) -> None:
        self._host = host
        self._store = store
        self._served = BytesServed()
        self.under_way = 0

    async def read(self, request: ReadChunk, channel: Channel) -> None:
        replica = self._store.get(request.handle, request.version)
        start, disk, health = request.offset, self._store.disk, self._store.health
        if start < 0 or request.length <= 0 or start != checksums.block_start(start):
            raise InvalidArgument("a read takes one or more bytes from the start of a block")
        if start >= replica.length:
            raise Refused(f"its replica has only {replica.length} bytes")
        end = min(checksums.block_end(start + request.length), replica.length)
        expected = replica.checksums  # Taken with `end`, before an append can move either.
        self.under_way += 1
        try:
            with self._store.noticing_damage(replica):
                file = await health.read(open_existing, disk, replica_file(replica.handle))
                with closing(file):
                    if file.size() < end:
                        self._store.mark_damaged(replica, "its file has shrunk")
                        end = checksums.block_start(file.size())
                    if end <= start:
                        raise Damaged("its file has shrunk")
                    self._count(request, end - start)
                    await channel.reply(
                        Blocks(end - start, checksums.covering(expected, start, end))
                    )
                    await channel.stream.send_range(file, start, end - start)
        finally:
            self.under_way -= 1

    async def history(
        self, request: ReadReplicaJournal | FindRecord, channel: Channel
    ) -> JournalEntry:
        async with self._store.lock(request.handle):
            return await self._store.history(self._store.get(request.handle, request.version))

    async def find_record(self, request: FindRecord, channel: Channel) -> int | None:
        return dict((await self.history(request, channel)).records).get(request.request_id)

    async def holdings(self, request: ListReplicas, channel: Channel) -> list[ReplicaState]:
        held = filter(None, map(self._store.replicas.get, request.handles))
        return [replica.state() for replica in held]

    async def traffic(self, request: GetBytesServed, channel: Channel) -> BytesServed:
        return self._served

    def _count(self, request: ReadChunk, length: int) -> None:
        if request.near == self._host.name:
            self._served.near += length
        else:
            self._served.far += length
