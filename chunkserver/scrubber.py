"""Finding damage: where a reader points, when the namenode asks, and in idle data (GFS 5.2).

Without the scrubber, a chunk that nobody reads could rot on all its servers while the namenode
counts three good copies.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from chunkserver import replica as files
from chunkserver.replica import Replica
from chunkserver.store import Store
from dfs.protocol.channels import Channel
from dfs.protocol.checksums import BLOCK_BYTES
from dfs.protocol.messages.chunks import UNREADABLE_VERSION, ReportBadBlock
from dfs.protocol.ports import Host

SCRUB_BYTES_PER_SECOND = 8 << 20
SURVEY_REPLICAS_PER_SECOND = 1000


class Scrubber:
    def __init__(self, host: Host, store: Store) -> None:
        self._host = host
        self._store = store
        self._disk = store.disk
        self._health = store.health

    async def verify(self, replica: Replica) -> None:
        """Check the journal and every block, and mark the replica if it is damaged.

        Raises if the check could not be made, since that is not a check that has passed. The
        caller holds the replica's lock.
        """
        with self._marking_damage(replica):
            await self._store.history(replica)
            await self._health.read(files.verify, self._disk, replica, 0, replica.length)

    async def suspect(self, request: ReportBadBlock, channel: Channel) -> None:
        async with self._store.lock(request.handle):
            if replica := self._store.replicas.get(request.handle):
                block = max(request.offset, 0), request.offset + 1
                with self._marking_damage(replica):
                    await self._health.read(files.verify, self._disk, replica, *block)

    @contextlib.contextmanager
    def _marking_damage(self, replica: Replica) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not files.is_damage(error):
                raise
            self._store.mark_damaged(replica, str(error))

    async def scrub_forever(self) -> None:
        while True:
            await asyncio.sleep(self._host.timers.scrub_rest_seconds)
            handles = list(self._store.replicas)
            self._host.rng.shuffle(handles)  # So that frequent restarts starve no replica.
            for handle in handles:
                if (replica := self._store.replicas.get(handle)) and not replica.damaged:
                    await self._check_when_possible(replica)
                    await asyncio.sleep(max(replica.length, BLOCK_BYTES) / SCRUB_BYTES_PER_SECOND)

    async def survey_forever(self) -> None:
        """A pass over a large disk takes days. Files that vanish or shrink are found sooner."""
        while True:
            await asyncio.sleep(self._host.timers.dead_after_seconds)
            with contextlib.suppress(OSError):  # Those that remain are tried in the next round.
                await self._store.report_left_behind()
            handles = list(self._store.replicas)
            for start in range(0, len(handles), SURVEY_REPLICAS_PER_SECOND):
                page = handles[start : start + SURVEY_REPLICAS_PER_SECOND]
                replicas = [self._store.replicas[h] for h in page if h in self._store.replicas]
                for replica in await self._health.read(self._worth_a_check, replicas):
                    await self._check_when_possible(replica)
                await asyncio.sleep(len(page) / SURVEY_REPLICAS_PER_SECOND)

    async def _check_when_possible(self, replica: Replica) -> None:
        """A check that cannot be made now is tried again, and not skipped."""
        while True:
            try:
                async with self._store.lock(replica.handle):
                    if self._store.replicas.get(replica.handle) is replica:
                        is_unread = replica.version == UNREADABLE_VERSION
                        await (self._store.reload if is_unread else self.verify)(replica)
                return
            except OSError as error:
                self._host.events.emit("scrub put off", str(error), chunk=replica.handle)
                await asyncio.sleep(self._host.timers.suspect_after_seconds)

    def _worth_a_check(self, replicas: list[Replica]) -> list[Replica]:
        """Those whose files are short, or whose journals could not be read at the start."""

        def looks_wrong(replica: Replica) -> bool:
            try:
                return not (replica.damaged or files.is_complete(self._disk, replica))
            except OSError:
                return True

        return [
            each for each in replicas if each.version == UNREADABLE_VERSION or looks_wrong(each)
        ]
