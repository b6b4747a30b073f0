"""The fence: ending one version of a chunk, and agreeing on what it holds (GFS 4.5).

A primary needs every replica of its version for each mutation. So once a single replica has taken
a higher version, the old one can never commit again. The replicas that answer are brought forward
to the longest of them, and the log records the new version and length. A replica that missed this
has a lower version: it is stale. So first the fence makes sure that those which answer have every
acknowledged record among them (`testimony.py`).

Lease grants, repair, snapshots and readers with no primary to ask all use this one routine.
"""

import contextlib
from collections.abc import AsyncIterator

from msgspec.structs import replace

from dfs.protocol import paths
from dfs.protocol.errors import DfsError, Unavailable
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import ChunkLocation, Fence, GetCommittedLength, ReplicaState
from dfs.protocol.tasks import gather_or_cancel, map_concurrently, result_or_error
from namenode.chunks.open_length import hear
from namenode.chunks.stale_replicas import set_aside_if_it_has_more
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext
from namenode.metadata.changes import ChunkClosed, VersionReserved
from namenode.metadata.nodes import Chunk

FENCES_AT_ONCE = 16

Failures = dict[Server, str]  # The servers that a fence goes on without, and why.


class Fencing:
    def __init__(self, context: NamenodeContext) -> None:
        self._context = context
        self._frozen: list[list[str]] = []
        self._left_until: dict[int, float] = {}  # Idle chunks that could not be closed.

    async def fence(self, chunk: Chunk, why: str, *, salvage: bool = False) -> list[Server]:
        """Close the chunk under a new version, and return the servers that have it.

        The caller holds the chunk's lock. To `salvage` is to make do with any one replica.
        """
        context = self._context
        context.safe_mode.require_block_reports()
        context.safe_mode.require_trusted_log()
        context.leases.revoke(chunk.handle)
        members, least = await self._witnesses(chunk, salvage)
        failed = {s: s.obstacle() for s in members if not s.takes_writes}
        while True:
            members = [server for server in members if server not in failed]
            recruits = self._recruits(chunk, members, failed)
            self._check_enough(chunk, members, recruits, failed, salvage)
            context.quorum.require_enough_servers()
            # A number is tried once. A server that took it in silence is stale once the next is.
            version = context.servers.highest_version(chunk) + 1
            await context.log.commit(VersionReserved(chunk.handle, version), why=why)
            lengths, refusals = await self._raise_version(chunk, members, version)
            length = max([least.length, *lengths.values()])
            refusals = refusals or await self._level(version, least, lengths, recruits)
            if not refusals:
                await context.log.commit(ChunkClosed(chunk.handle, version, length))
                return members + recruits
            failed |= refusals

    async def _witnesses(self, chunk: Chunk, salvage: bool) -> tuple[list[Server], ChunkLocation]:
        """The holders that answer, and the least that the chunk must keep, with who has that."""
        holders = self._candidates(chunk)
        length, sources = chunk.length, holders
        if chunk.open:
            hearing = await hear(self._context, chunk, holders)
            self._context.state.chunk(chunk.handle)  # It raises if it has been collected meanwhile.
            if salvage:
                hearing.unheard = {}
            if (sure := hearing.least_to_keep()) is None:
                raise hearing.doubt(chunk)
            holders, length = list(hearing.witnesses), sure
            sources = [server for server in holders if hearing.length(server) == length]
        peers = [server.peer for server in sources]
        return holders, ChunkLocation(chunk.handle, chunk.version, length, peers)

    def _candidates(self, chunk: Chunk) -> list[Server]:
        """After a rollback, replicas can show versions that the log has forgotten."""
        servers = self._context.servers
        highest = servers.highest_version(chunk)
        floor = highest if highest > chunk.reserved else chunk.version
        return [s for s in servers.live_current(chunk) if s.replicas[chunk.handle].version >= floor]

    def _needed(self, chunk: Chunk) -> int:
        """What was appended on several servers is not settled on one, whatever `setrep` says."""
        in_lease = self._context.state.appended_on.get(chunk.handle, ())
        return placement.quorum(max(chunk.replication, len(in_lease)))

    def _recruits(self, chunk: Chunk, members: list[Server], failed: Failures) -> list[Server]:
        """A survivor that is alone, or alone with its rack, is copied before it is relied on."""
        context = self._context
        context.state.chunk(chunk.handle)  # It raises if the chunk has been collected meanwhile.
        needed = self._needed(chunk)
        if placement.is_safe(members, needed, context.servers.usable()):
            return []
        others = [s for s in context.placer.with_room(max(chunk.length, 1)) if s not in failed]
        if len(members) >= needed:
            others = [s for s in others if s.rack not in placement.racks(members)]
        count = max(needed - len(members), 1)
        return placement.choose(others, count, context.host.rng, placed=members)

    def _check_enough(
        self,
        chunk: Chunk,
        members: list[Server],
        recruits: list[Server],
        failed: Failures,
        salvage: bool,
    ) -> None:
        context, needed = self._context, 1 if salvage else self._needed(chunk)
        if len(members + recruits) < needed:
            full = {s.id: s.obstacle() for s in context.servers.usable() if s.usage.trouble}
            causes = context.servers.obstacles() | full | {s.id: why for s, why in failed.items()}
            raise Unavailable(
                f"{chunk.files[0].path}: closing chunk {handle_name(chunk.handle)} takes {needed} "
                f"chunkservers that can write ({'; '.join(causes.values()) or 'none has room'}); "
                "mend them, or see `dfs admin salvage --help`"
            )
        if not members and context.leases.may_be_held(chunk.handle, context.host.clock.now()):
            raise Unavailable(
                f"{chunk.files[0].path}: no server of chunk {handle_name(chunk.handle)} can write "
                f"({'; '.join(failed.values())}), so its lease has to run out"
            )

    async def _raise_version(
        self, chunk: Chunk, members: list[Server], version: int
    ) -> tuple[dict[Server, int], Failures]:
        """Return the length of each replica that took the version, and why any other did not."""
        context, lengths, refusals = self._context, {}, {}
        committed = ReplicaState(chunk.handle, chunk.version, chunk.length)
        orders = (
            result_or_error(
                context.orders.send_now(
                    s, Fence(context.orders.session_token(s), chunk.handle, version, committed)
                )
            )
            for s in members
        )
        for server, reply in zip(members, await gather_or_cancel(*orders), strict=True):
            if isinstance(reply, DfsError):
                refusals[server] = str(reply)
            else:
                context.servers.assume(server, chunk.handle, reply)
                lengths[server] = reply.length
        return lengths, refusals

    async def _level(
        self, version: int, least: ChunkLocation, lengths: dict[Server, int], recruits: list[Server]
    ) -> Failures:
        """Copy the longest history to whoever lacks it. Returns the servers to go on without."""
        context, length = self._context, max([least.length, *lengths.values()])
        longest = [server for server in lengths if lengths[server] == length]
        behind = [server for server in lengths if server not in longest]
        source = replace(least, fallbacks=[server.peer for server in behind])
        if longest:
            peers = [server.peer for server in longest]
            source = replace(source, version=version, length=length, replicas=peers)

        async def copy(target: Server) -> None:
            await set_aside_if_it_has_more(context, source, target)
            await context.orders.copy_replica(source, target, version)

        targets = behind + recruits
        errors = zip(
            targets, await gather_or_cancel(*map(result_or_error, map(copy, targets))), strict=True
        )
        failed = {server: str(error) for server, error in errors if error}
        # The fault may be the source's. What it alone has beyond `least` was never acknowledged.
        others_suffice = any(lengths[server] >= least.length for server in behind)
        if len(longest) == 1 and others_suffice and len(failed) == len(targets):
            return {longest[0]: f"{longest[0].id}'s last record could not be copied"}
        return failed

    async def close(self, chunk: Chunk, version: int, why: str) -> None:
        """See to it that nothing more is appended under this version."""
        async with self._context.chunk_lock(chunk.handle):
            if chunk.open and chunk.version == version:
                await self.fence(chunk, why)

    async def true_length(self, chunk: Chunk) -> int:
        """An open chunk's length comes from its primary. Without one, it is closed first."""
        context = self._context
        if context.state.safe_mode_reason:  # No fence may run, so its newest replicas are asked.
            context.safe_mode.require_block_reports()
            return (await self._witnesses(chunk, salvage=False))[1].length
        async with context.chunk_lock(chunk.handle):  # A grant may be under way.
            version, lease = (
                chunk.version,
                context.leases.current(chunk.handle, context.host.clock.now()),
            )
        if lease and chunk.open:
            with contextlib.suppress(Unavailable):
                primary = context.servers.by_id[lease.primary.id]
                return await context.orders.send_now(
                    primary, GetCommittedLength(chunk.handle, version)
                )
        try:
            await self.close(chunk, version, "its length is wanted and it has no primary")
        except Unavailable:
            if (length := await self._length_without_a_fence(chunk, version)) is None:
                raise
            return length
        return chunk.length

    async def _length_without_a_fence(self, chunk: Chunk, version: int) -> int | None:
        """A fence has to be written, and a file stays readable when no disk takes writes."""
        context = self._context
        context.safe_mode.require_block_reports()
        async with context.chunk_lock(chunk.handle):
            if not chunk.open or chunk.version != version:
                return chunk.length
            context.leases.revoke(chunk.handle)
            return (await hear(context, chunk, self._candidates(chunk))).settled_length()

    async def close_idle(self) -> None:
        """Chunks whose leases have run out, so that their lengths are known without asking."""
        context = self._context
        now = context.host.clock.now()
        context.leases.forget_expired(now)
        self._left_until = {h: until for h, until in self._left_until.items() if until > now}
        idle = [
            (chunk, chunk.version)
            for handle, chunk in context.state.open_chunks.items()
            if not context.leases.may_be_held(handle, now) and handle not in context.chunk_lock
            if handle not in self._left_until
        ]
        await map_concurrently(idle, lambda pair: self._close_or_leave(*pair), limit=FENCES_AT_ONCE)

    async def _close_or_leave(self, chunk: Chunk, version: int) -> None:
        """A fence that fails halfway adds to the log and the journals, so it is seldom repeated."""
        host, reserved = self._context.host, chunk.reserved
        error = await result_or_error(self.close(chunk, version, "its lease ran out"))
        if error and chunk.reserved > reserved:
            self._left_until[chunk.handle] = host.clock.now() + host.timers.dead_after_seconds

    @contextlib.asynccontextmanager
    async def frozen(self, tops: list[str], why: str) -> AsyncIterator[None]:
        """Stop appends under paths, so that none lands in a file after it has moved or gone."""
        context = self._context

        async def stop(chunk: Chunk) -> None:
            try:
                await self.close(chunk, chunk.version, why)
            except Unavailable:
                if context.leases.may_be_held(chunk.handle, context.host.clock.now()):
                    raise

        self._frozen.append(tops)
        try:
            chunks = context.state.open_chunks.values()
            affected = [chunk for chunk in chunks if _is_under(chunk.files[0].path, tops)]
            await map_concurrently(affected, stop, limit=FENCES_AT_ONCE)
            yield
        finally:
            self._frozen.remove(tops)

    def is_frozen(self, path: str) -> bool:
        return any(_is_under(path, tops) for tops in self._frozen)


def _is_under(path: str, tops: list[str]) -> bool:
    return any(paths.is_within(path, top) for top in tops)
