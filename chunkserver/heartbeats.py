"""Keeping the namenode informed (GFS 2.6.2).

The namenode never logs where replicas lie: each chunkserver has the last word on its own disk. It
registers, reports all that it has, and from then on reports what changed. The replies renew its
leases and name the replicas that no file wants any more.
"""

import asyncio
import itertools
import math
from collections.abc import Awaitable

from msgspec.structs import replace

from chunkserver import identity
from chunkserver.identity import Identity
from chunkserver.primary import Primary
from chunkserver.pushes import Pushes
from chunkserver.reads import Reads
from chunkserver.store import Store
from dfs.protocol.errors import DfsError, Refused
from dfs.protocol.messages.chunks import SessionToken, epoch_of
from dfs.protocol.messages.cluster import (
    Heartbeat,
    HeartbeatReply,
    LogPosition,
    Register,
    ServerUsage,
)
from dfs.protocol.ports import Host
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import wait_for_event

REPORT_REPLICAS = 1000  # Few enough that the namenode's other callers hardly wait.
REPORT_EVENTS = 1000
REGISTER_RETRY_SECONDS = 0.1


class Heartbeats:
    def __init__(
        self, host: Host, store: Store, primary: Primary, pushes: Pushes, reads: Reads, me: Identity
    ) -> None:
        self._host = host
        self._store = store
        self._primary = primary
        self._pushes = pushes
        self._reads = reads
        self._session: SessionToken | None = None
        self._saved, self._seen = me, me.seen
        self._save_now, self._has_saved = asyncio.Event(), asyncio.Event()
        self._events_sent = 0
        self._orphans: dict[int, None] = {}
        self._owed: set[int] = set()  # What the first report has yet to name.
        self._complaint = ""
        self._heard_at = -math.inf

    def obstacle(self) -> str | None:
        """Why the namenode cannot count on this server just now, if it cannot."""
        if trouble := self._store.trouble():
            return str(trouble)
        if self._host.clock.now() - self._heard_at < self._host.timers.suspect_after_seconds:
            return None
        return self._complaint or "the namenode has not answered yet"

    def require_current_session(self, token: SessionToken) -> None:
        if token != self._session:
            raise Refused("the order is from before its latest registration")

    async def run(self, namenode_url: str, peer: Peer, folder: str) -> None:
        """Raises only if the server's folder is gone. It is then better dead, and repaired."""
        while True:
            try:
                await self._register(namenode_url, peer, folder)
                await self._beat(namenode_url)
            except DfsError as error:
                self._complain(error)
                await asyncio.sleep(
                    self._host.timers.heartbeat_seconds if self._session else REGISTER_RETRY_SECONDS
                )

    async def follow_up_forever(self) -> None:
        """The disk work that replies call for, done apart so that no heartbeat waits for it."""
        while True:
            await asyncio.sleep(self._host.timers.heartbeat_seconds / 2)
            orphans, self._orphans = self._orphans, {}
            await self._complaining(self._pushes.expire())
            for handle in orphans:
                async with self._store.lock(handle):
                    await self._complaining(self._store.remove(handle, "no file has it"))

    async def _register(self, url: str, peer: Peer, folder: str) -> None:
        seen = self._seen
        recent = (h for h in self._store.replicas if seen and epoch_of(h) == seen.epoch)
        empty = not (self._store.replicas or self._store.logs.epochs)
        request = Register(peer, folder, seen, max(recent, default=None), empty)
        request.has_log_copy = bool(self._store.logs.epochs)
        welcome = await self._host.call(url, request)
        is_kept = seen and welcome.safe_mode and seen.cluster_id == welcome.log_position.cluster_id
        self._seen = seen if is_kept else welcome.log_position
        await self._await_saved_mark()
        if not self._saved.seen or self._saved.seen.cluster_id != welcome.log_position.cluster_id:
            cause = self._store.trouble()
            raise Refused(f"it cannot join without storing the cluster's id: {cause}")
        self._session = SessionToken(
            welcome.log_position.cluster_id, welcome.log_position.epoch, welcome.session
        )
        self._store.unreported = dict.fromkeys(self._store.replicas)
        self._owed = set(self._store.replicas)
        self._orphans.clear()
        self._host.events.emit("registered", replicas=len(self._store.replicas))

    async def _beat(self, url: str) -> None:
        """Send heartbeats until the namenode no longer knows this session."""
        answered = 0
        for sequence in itertools.count(1):
            asked_at = self._host.clock.now()
            try:
                reply = await self._send(url, sequence, answered)
            except DfsError as error:
                self._complain(error)
            else:
                if reply is None:
                    return
                answered, self._complaint = sequence, ""
                self._obey(reply, asked_at)
                if self._owed or len(self._store.unreported) >= REPORT_REPLICAS:
                    continue
            await asyncio.sleep(
                asked_at + self._host.timers.heartbeat_seconds - self._host.clock.now()
            )

    async def _send(self, url: str, sequence: int, answered: int) -> HeartbeatReply | None:
        assert self._session
        store, events = self._store, self._host.events
        page = list(itertools.islice(store.unreported, REPORT_REPLICAS))
        for handle in page:
            del store.unreported[handle]
        position, load = events.position, self._reads.under_way + self._pushes.under_way.total()
        request = Heartbeat(
            self._host.name,
            self._session.session,
            sequence,
            answered,
            ServerUsage(*store.space(), load, store.trouble(), store.debt_bytes()),
            changed=[store.replicas[h].state() for h in page if h in store.replicas],
            removed=[h for h in page if h not in store.replicas],
            complete=self._owed.issubset(page),
            renew=self._primary.in_use(),
            events=events.since(max(self._events_sent, position - REPORT_EVENTS)),
        )
        try:
            reply = await self._host.call(url, request, self._host.timers.suspect_after_seconds)
        except DfsError:
            store.unreported |= dict.fromkeys(page)
            raise
        if reply:
            self._events_sent = position
            self._owed.difference_update(page)
        return reply

    def _obey(self, reply: HeartbeatReply, asked_at: float) -> None:
        self._heard_at = asked_at
        self._primary.renew(reply.renewed, asked_at)
        self._store.unreported |= dict.fromkeys(reply.recheck)
        self._orphans |= dict.fromkeys(reply.orphans)
        self.note_seen(reply.log_position)
        self._store.chunk_size = reply.chunk_size

    def note_seen(self, mark: LogPosition | None) -> None:
        """Remember how far the log has got. A reply can lag behind this server's own copy."""
        seen = self._seen
        if mark and not (seen and seen.epoch == mark.epoch and seen.position > mark.position):
            self._seen = mark

    async def save_marks_forever(self) -> None:
        """If this fails the server goes on: a full disk must not stop what could free it."""
        while True:
            await wait_for_event(self._save_now, self._host.timers.heartbeat_seconds)
            self._save_now.clear()
            if self._seen != self._saved.seen:
                await self._complaining(self._save(replace(self._saved, seen=self._seen)))
            if not self._save_now.is_set():
                self._has_saved.set()

    async def _save(self, me: Identity) -> None:
        await self._store.reserve.write(lambda: identity.save(self._store.disk, me))
        self._saved = me

    async def _await_saved_mark(self) -> None:
        """A disk that hangs is not waited for: the namenode has to hear of it."""
        self._has_saved.clear()
        self._save_now.set()
        while not self._has_saved.is_set() and not self._store.health.is_hung():
            await wait_for_event(self._has_saved, self._host.timers.heartbeat_seconds)

    async def _complaining(self, work: Awaitable[None]) -> None:
        """Work that fails is tried again. The heartbeat already says what ails the disk."""
        try:
            await work
        except OSError as error:
            if not self._store.trouble():
                self._complain(error)

    def _complain(self, error: OSError) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            self._host.events.emit("trouble", self._complaint)
