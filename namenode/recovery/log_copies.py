"""Replicating the operation log to chunkservers (GFS 2.6.3): which of them keep a copy.

Three servers do, on as many racks as they can. A change is answered once two have synced it
(`log_quorum.py`), so the third is there to spare. When a copy fails, or only lags, another is begun
at once. `log_feed.py` writes each one.

Older copies are the way back from a rollback, so they go only when the log is trusted and enough
new ones are whole.
"""

import asyncio
import contextlib
import itertools

from dfs.protocol.errors import Damaged, DfsError
from dfs.protocol.messages.log_copies import DropLogCopies
from dfs.protocol.tasks import cancel, gather_or_cancel, result_or_error
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext
from namenode.log.checkpoints import Checkpoints
from namenode.log.store import LogReader, Row
from namenode.recovery.log_copy_writer import LogCopyWriter

COPIES = 3
MAX_COPIES = 2 * COPIES  # While some lag. If all disks are slow, more would not help.


class LogCopies:
    def __init__(
        self, context: NamenodeContext, store: LogReader, checkpoints: Checkpoints
    ) -> None:
        self._context = context
        self._store = store
        self._checkpoints = checkpoints
        self._quorum = context.quorum
        self._feeds: dict[LogCopyWriter, asyncio.Task[None]] = {}
        self._serials = itertools.count(1)
        self._wake = asyncio.Event()
        self._is_withdrawn = False
        self._retry: dict[Server, tuple[float, float]] = {}  # When, and after how long a pause.
        self._tidied: dict[Server, tuple[str, int | None]] = {}
        context.log.on_stored = self._add
        context.servers.on_register = self._welcome
        context.servers.on_first_heartbeat = self._wake.set

    def positions(self) -> dict[str, int]:
        return {server.id: position for server, position in self._quorum.synced.items()}

    async def run(self) -> None:
        try:
            await gather_or_cancel(self._review_forever(), self._tidy_forever())
        finally:
            self._quorum.stop()
            await cancel(*self._feeds.values())

    async def withdraw(self) -> None:
        """Ahead of a restore, so that servers which joined this log are free to join that one."""
        self._is_withdrawn = True
        for feed in list(self._feeds):
            await self._end(feed)
        for server in self._context.servers.usable():
            await result_or_error(self._drop(server, keep=None))

    def _add(self, rows: list[Row]) -> None:
        for feed in self._feeds:
            feed.add(rows)
        if not self._feeds:
            self._wake.set()

    def _welcome(self, server: Server) -> None:
        """It has started afresh, so neither its copy nor its failures count any more."""
        self._quorum.synced.pop(server, None)
        self._quorum.failures.pop(server, None)
        self._retry.pop(server, None)
        self._wake.set()

    # Choosing the servers

    async def _review_forever(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._context.host.timers.heartbeat_seconds / 2):
                    await self._wake.wait()
            self._wake.clear()
            while feed := next(filter(self._is_over, self._feeds), None):
                await self._end(feed)
            while server := self._next_keeper():
                feed = LogCopyWriter(self._context, self._store, server, self._serials)
                self._feeds[feed] = task = asyncio.create_task(self._keep(feed))
                task.add_done_callback(lambda _: self._wake.set())
            self._quorum.recount()

    def _is_over(self, feed: LogCopyWriter) -> bool:
        """Whether a copy has failed, or has lost its server, or is one too many."""
        server = feed.server
        if self._feeds[feed].done() or not server.usable or server.session != feed.session:
            return True
        others = [f.server for f in self._sound() if f is not feed and f.is_whole]
        return len(others) >= COPIES and (len(placement.racks(others)) > 1 or not self._apart(feed))

    def _apart(self, feed: LogCopyWriter) -> bool:
        return all(other.server.rack != feed.server.rack for other in self._feeds if other != feed)

    def _sound(self) -> list[LogCopyWriter]:
        """The copies that need no stand-in. One on a full disk lives off a small reserve."""
        return [feed for feed in self._feeds if not (feed.is_lagging or feed.server.usage.trouble)]

    def _next_keeper(self) -> Server | None:
        """A server that should begin a copy now, if there is one."""
        context, sound = self._context, [feed.server for feed in self._sound()]
        racks, is_short = placement.racks(sound), len(self._quorum.synced) < COPIES
        suffice = len(sound) >= COPIES and len(racks) > 1
        if context.state.is_new or self._is_withdrawn or (suffice and not is_short):
            return None
        keepers, now = [feed.server for feed in self._feeds], context.host.clock.now()
        spare = [
            server
            for server in context.servers.usable()
            if server.sequence and server not in keepers
            if self._retry.get(server, (now,))[0] <= now
        ]
        resumable = [server for server in spare if server.has_log_copy]
        if resumable and is_short and len(keepers) < MAX_COPIES:  # That is quicker than a draft.
            return resumable[0]
        if suffice:
            return None
        apart = [server for server in spare if server.rack not in racks]
        if len(sound) >= COPIES or len(keepers) >= MAX_COPIES:
            spare = apart = [s for s in apart if s.rack not in placement.racks(keepers)]
        roomy = [server for server in apart or spare if not server.usage.trouble]
        return context.host.rng.choice(roomy or apart or spare) if spare else None

    async def _keep(self, feed: LogCopyWriter) -> None:
        host, server = self._context.host, feed.server
        try:
            await feed.run()
        except Damaged:
            await result_or_error(self._checkpoints.take())  # That replaces the log from memory.
            await asyncio.sleep(host.timers.heartbeat_seconds)
        except DfsError as error:
            if server.session == feed.session:
                _, pause = (0, 0) if feed.is_whole else self._retry.get(server, (0, 0))
                pause = min(
                    max(2 * pause, host.timers.heartbeat_seconds / 2),
                    host.timers.suspect_after_seconds,
                )
                self._retry[server] = host.clock.now() + pause, pause
                if self._quorum.failures.get(server) != str(error):
                    host.events.emit("log copy failed", str(error), server=server.id)
                self._quorum.failures[server] = str(error)

    async def _end(self, feed: LogCopyWriter) -> None:
        if task := self._feeds.pop(feed, None):
            await cancel(task)
            self._quorum.synced.pop(feed.server, None)
            self._tidied.pop(feed.server, None)
            if not task.cancelled():
                task.result()

    # Dropping the copies that are no longer kept

    async def _tidy_forever(self) -> None:
        context = self._context
        while True:
            await asyncio.sleep(context.host.timers.suspect_after_seconds)
            for server in [s for s in context.servers.by_id.values() if s.takes_writes]:
                is_keeper = any(feed.server is server for feed in self._feeds)
                keep = context.state.epoch.id if is_keeper else None
                if self._tidied.get(server) != (server.session, keep) and self._may_drop(server):
                    with contextlib.suppress(DfsError):
                        await self._drop(server, keep)
                        self._tidied[server] = server.session, keep

    def _may_drop(self, server: Server) -> bool:
        whole = self._quorum.synced
        is_replaced = server in whole or len(whole) >= COPIES
        return (
            is_replaced
            and self._quorum.rests_on_present_copies()
            and self._context.safe_mode.may_delete()
        )

    async def _drop(self, server: Server, keep: int | None) -> None:
        order = DropLogCopies(self._context.orders.session_token(server), keep, next(self._serials))
        await self._context.orders.send_now(server, order)
