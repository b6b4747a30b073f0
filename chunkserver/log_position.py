"""Remembering how far the namenode's operation log has got, in order to detect a rollback.

A chunkserver shows this position whenever it registers. If the namenode's log is empty, another
cluster's, or ends before that position, the namenode must not take replicas that it does not know
for garbage.
"""

import asyncio

from msgspec.structs import replace

from chunkserver import identity
from chunkserver.complaints import Complaints
from chunkserver.identity import Identity
from chunkserver.store import ReplicaStore
from dfs.protocol.messages.cluster import LogPosition
from dfs.protocol.ports import Host
from dfs.protocol.tasks import wait_for_event


class SeenLogPosition:
    """The highest durable log position that this server has heard of, and its copy on disk."""

    def __init__(
        self, host: Host, store: ReplicaStore, complaints: Complaints, on_disk: Identity
    ) -> None:
        self._host = host
        self._store = store
        self._complaints = complaints
        self._on_disk = on_disk
        self._save_now, self._save_tried = asyncio.Event(), asyncio.Event()
        self.latest = on_disk.seen

    def advance(self, new: LogPosition | None) -> None:
        """Take note of a position, unless a later one of the same epoch is known.

        That can happen because a heartbeat's reply can lag behind this server's own log copy.
        """
        old = self.latest
        if new and not (old and old.epoch == new.epoch and old.position > new.position):
            self.latest = new

    def has_saved_cluster_id(self, cluster_id: str) -> bool:
        saved = self._on_disk.seen
        return saved is not None and saved.cluster_id == cluster_id

    async def try_to_save_now(self) -> None:
        """Have the position saved, and wait until that has succeeded or failed.

        This does not wait for a hung disk, because the namenode has to be told about that disk.
        """
        self._save_tried.clear()
        self._save_now.set()
        while not self._save_tried.is_set() and not self._store.health.is_hung():
            await wait_for_event(self._save_tried, self._host.timers.heartbeat_seconds)

    async def save_forever(self) -> None:
        """Save the position once a heartbeat, if it has changed.

        The server carries on if that fails: a full disk must not stop the deletions that free it.
        """
        while True:
            await wait_for_event(self._save_now, self._host.timers.heartbeat_seconds)
            self._save_now.clear()
            if self.latest != self._on_disk.seen:
                await self._complaints.attempt(self._save(replace(self._on_disk, seen=self.latest)))
            if not self._save_now.is_set():
                self._save_tried.set()

    async def _save(self, new: Identity) -> None:
        await self._store.reserve.write(lambda: identity.save(self._store.disk, new))
        self._on_disk = new
