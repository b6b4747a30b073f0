"""Writing new files (GFS 3.1, figure 2).

For each chunk: get a lease from the namenode, push the bytes along the chain of replicas, and ask
the primary to commit. If any server fails, start over with a new chunk and without that server.
Small chunks need no push, and go many to a commit. The files gather in the upload's own folder,
and appear when it is finished.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence

from dfs.client.connection import ClusterConnection, RetryBudget, unknown_outcome
from dfs.protocol import paths
from dfs.protocol.checksums import block_checksums
from dfs.protocol.errors import (
    DfsError,
    NotActive,
    NotFound,
    Unavailable,
    Unreachable,
    WrongCluster,
)
from dfs.protocol.messages.chunks import (
    Commit,
    CommitSmall,
    CreateFromPush,
    Lease,
    Push,
    SmallChunk,
)
from dfs.protocol.messages.files import (
    AbortUpload,
    AddFiles,
    AllocateChunks,
    BeginUpload,
    CountConfirmed,
    FinishUpload,
    IfExists,
    LooseChunk,
    NewFile,
    RenewUpload,
    WrittenChunk,
)
from dfs.protocol.push import Source, WriteFailed, blaming, pushing, raise_if_fault
from dfs.protocol.requests import Peer, Request
from dfs.protocol.tasks import cancel, map_concurrently

INLINE_BYTES = 128 << 10  # Up to here, the bytes ride with the commit.
SMALL_CHUNKS_PER_BATCH = 100  # So many always fit in a frame.
COMMITS_AT_ONCE = 8  # Of one batch. Each takes a connection, and so a file descriptor.


class Upload:
    """A folder of one's own, kept for as long as somebody renews it. Any path below `folder` can
    be written by ordinary means too, from any client."""

    def __init__(self, link: ClusterConnection, upload_id: str | None = None) -> None:
        self._link = link
        self.id = upload_id or link.host.new_id()
        self.folder = f"{paths.UPLOADS}/{self.id}"
        self._renewing: asyncio.Task[None] | None = None

    async def begin(self, vacant: str | None = None, expected_bytes: int = 0) -> None:
        await self._link.call(BeginUpload(self.id, vacant, expected_bytes))
        self.keep_alive()

    def keep_alive(self) -> None:
        """Renew it from now until it ends. By itself, this takes over an upload begun earlier."""
        self._renewing = asyncio.create_task(self._renew_forever())

    async def let_go(self) -> None:
        if self._renewing:
            await cancel(self._renewing)
            self._renewing = None

    async def finish(
        self, name: str, target: str, if_exists: IfExists = "fail", request_id: str = ""
    ) -> None:
        """Move `name` from the folder to `target`, in one step. The rest is dropped.

        A caller that gives a `request_id` can try again after an unknown outcome.
        """
        link = self._link
        request = FinishUpload(self.id, name, target, if_exists, request_id=request_id)
        stamped = link.stamper(request)
        try:
            await self._call_while_it_gets_on(stamped)
        except WrongCluster as obstacle:  # An earlier try may be in the log that is to be restored.
            raise unknown_outcome(target, obstacle) from obstacle
        except Unavailable as obstacle:
            if request_id or isinstance(obstacle, Unreachable | NotActive):
                raise unknown_outcome(target, obstacle) from obstacle
            # An earlier try could still succeed. Once the upload has ended none can, and asking
            # again tells whether one did.
            await self.abort()
            try:
                await link.host.call(link.url, stamped())
            except NotFound:
                raise Unavailable(f"{target}: not stored: {obstacle}") from obstacle
            except (Unavailable, WrongCluster):
                raise unknown_outcome(target, obstacle) from obstacle
        await self.let_go()

    async def _call_while_it_gets_on(self, request: Callable[[], Request[None]]) -> None:
        """The namenode may have many chunks to confirm or copy first, and so be slow to answer."""
        link, confirmed = self._link, 0
        while True:
            try:
                return await link.call_avoiding(lambda _: request())
            except Unreachable:
                before = confirmed
                confirmed = await link.host.call(link.url, CountConfirmed(self.id))
                if confirmed == before:
                    raise

    async def abort(self) -> None:
        """One try: if the namenode is away, it will find the upload abandoned."""
        await self.let_go()
        host = self._link.host
        with contextlib.suppress(DfsError):
            request = AbortUpload(self.id, request_id=host.new_id())
            await host.call(self._link.url, request, host.timers.heartbeat_seconds * 2)

    @contextlib.asynccontextmanager
    async def attempt(
        self, vacant: str | None = None, expected_bytes: int = 0
    ) -> AsyncIterator["Upload"]:
        """Begin, and abort on the way out unless it has been finished."""
        await self.begin(vacant, expected_bytes)
        try:
            yield self
        finally:
            if self._renewing:
                await self.abort()

    async def add(self, files: Sequence[NewFile], folders: Sequence[str] = ()) -> None:
        await self._link.call(AddFiles(self.id, list(files), list(folders)))

    async def keep(self, chunk: WrittenChunk, replication: int) -> None:
        """Have the namenode look after a written chunk until its file is added."""
        await self._link.call(AddFiles(self.id, [], loose=[LooseChunk(chunk, replication)]))

    async def allocate(
        self, sizes: list[int], replication: int, patience: RetryBudget | None = None
    ) -> list[Lease]:
        link = self._link
        return await link.call_avoiding(
            lambda avoid: AllocateChunks(self.id, sizes, replication, avoid, link.near), patience
        )

    async def write_chunk(self, source: Source, replication: int) -> WrittenChunk:
        """Returns once every replica has synced it."""
        if source.length <= INLINE_BYTES:
            return (await self.write_small([await source.read()], replication))[0]
        patience = RetryBudget(self._link)
        while True:
            (lease,) = await self.allocate([source.length], replication, patience)
            try:
                push_id = await push(self._link, lease.replicas, source, lease.handle)
                await self._commit(lease.primary, Commit(lease.handle, CreateFromPush(push_id)))
                return _written(lease, source.length)
            except WriteFailed as error:
                await patience.wait(error)

    async def write_small(self, batch: Sequence[bytes], replication: int) -> list[WrittenChunk]:
        """Make a chunk of each, with one call to the namenode and one to each primary."""
        patience = RetryBudget(self._link)
        written: dict[int, WrittenChunk] = {}
        shares = defaultdict[Peer, dict[int, Lease]](dict)  # Each primary's, by index in the batch.

        async def commit(primary: Peer) -> WriteFailed | None:
            share = shares[primary]
            chunks = [
                SmallChunk(lease.handle, batch[index], block_checksums(batch[index]))
                for index, lease in share.items()
            ]
            try:
                await self._commit(primary, CommitSmall(chunks))
            except WriteFailed as error:
                return error
            written.update({i: _written(lease, len(batch[i])) for i, lease in share.items()})
            return None

        while missing := [index for index in range(len(batch)) if index not in written]:
            leases = await self.allocate([len(batch[i]) for i in missing], replication, patience)
            shares.clear()
            for index, lease in zip(missing, leases, strict=True):
                shares[lease.primary][index] = lease
            for error in filter(
                None, await map_concurrently(shares, commit, limit=COMMITS_AT_ONCE)
            ):
                await patience.wait(error)
        return [written[index] for index in range(len(batch))]

    async def _commit(self, primary: Peer, request: Commit | CommitSmall) -> None:
        with blaming(primary.id):
            raise_if_fault(await self._link.channels.call(primary, request))

    async def _renew_forever(self) -> None:
        host = self._link.host
        while True:
            await asyncio.sleep(host.timers.lease_seconds)
            with contextlib.suppress(DfsError):
                await host.call(self._link.url, RenewUpload(self.id))


def _written(lease: Lease, length: int) -> WrittenChunk:
    return WrittenChunk(lease.handle, length, [peer.id for peer in lease.replicas])


async def push(
    link: ClusterConnection, chain: list[Peer], source: Source, handle: int | None
) -> str:
    """Get the bytes to every server of the chain, and return the id that they are kept under."""
    request = Push(link.host.new_id(), source.length, await source.checksums(), chain[1:], handle)
    async with pushing(link.channels, chain[0], request) as channel:
        with blaming(chain[0].id, Unreachable):
            await source.send(channel.stream)
    return request.push_id
