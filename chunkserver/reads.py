"""Serving reads (GFS 2.4).

The bytes go from the page cache to the socket with `sendfile`, and the server never looks at them.
GFS verifies checksums on the server (5.2). Here the server sends the writer's checksums along and
the reader verifies them, which covers the network as well as the disk.
"""

from contextlib import closing

from chunkserver.replica_files import open_existing
from chunkserver.store import ReplicaStore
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
    """Answers the requests that change nothing: for bytes, journals and lists of replicas."""

    def __init__(self, host: Host, store: ReplicaStore) -> None:
        self._host = host
        self._store = store
        self._served = BytesServed()
        self.under_way = 0  # How many reads of chunks there are just now.

    async def read_chunk(self, request: ReadChunk, channel: Channel) -> None:
        """Send whole blocks of a replica: first their checksums, and then the raw bytes."""
        replica = self._store.get(request.handle, request.version)
        start, disk, health = request.offset, self._store.disk, self._store.health
        if start < 0 or request.length <= 0 or start != checksums.block_start(start):
            raise InvalidArgument("a read takes one or more bytes from the start of a block")
        if start >= replica.length:
            raise Refused(f"its replica has only {replica.length} bytes")
        end = min(checksums.block_end(start + request.length), replica.length)
        expected = replica.checksums  # Taken with `end`, before an append can change either.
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
                    self._count_served(request, end - start)
                    await channel.reply(
                        Blocks(end - start, checksums.covering(expected, start, end))
                    )
                    await channel.stream.send_range(file, start, end - start)
        finally:
            self.under_way -= 1

    async def read_journal(
        self, request: ReadReplicaJournal | FindRecord, channel: Channel
    ) -> JournalEntry:
        async with self._store.lock(request.handle):
            return await self._store.read_journal(self._store.get(request.handle, request.version))

    async def find_record(self, request: FindRecord, channel: Channel) -> int | None:
        """The offset of a record, for a client that does not know whether its append landed."""
        return dict((await self.read_journal(request, channel)).records).get(request.request_id)

    async def list_replicas(self, request: ListReplicas, channel: Channel) -> list[ReplicaState]:
        held = filter(None, map(self._store.replicas.get, request.handles))
        return [replica.state() for replica in held]

    async def bytes_served(self, request: GetBytesServed, channel: Channel) -> BytesServed:
        return self._served

    def _count_served(self, request: ReadChunk, length: int) -> None:
        if request.near == self._host.name:
            self._served.near += length
        else:
            self._served.far += length
