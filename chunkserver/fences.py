"""Chunk versions, as a replica takes part in them (GFS 4.5).

The namenode fences a chunk by first stopping its appends, and then raising its version on the
replicas that answer. A replica that misses this keeps the old version, and so is known to be
stale. `namenode/chunks/fencing.py` leads the fence.
"""

from chunkserver.session import NamenodeSession
from chunkserver.store import ReplicaStore
from dfs.protocol.channels import Channel
from dfs.protocol.errors import Refused
from dfs.protocol.messages.chunks import (
    FIRST_VERSION,
    CreateReplica,
    Fence,
    JournalEntry,
    OpenReplicaReport,
    ReplicaState,
    StopAppends,
)
from dfs.protocol.ports import Host


class Fences:
    """Answers the namenode's requests that begin and end the versions of a chunk."""

    def __init__(self, host: Host, store: ReplicaStore, session: NamenodeSession) -> None:
        self._host = host
        self._store = store
        self._session = session

    async def create_replica(self, request: CreateReplica, channel: Channel) -> ReplicaState:
        """Make an empty replica of the first version, unless an earlier try has made it."""
        self._session.require_current(request.session_token)
        handle, version = request.handle, FIRST_VERSION
        async with self._store.lock(handle):
            if handle not in self._store.replicas:
                async with self._store.staging.new_file(0) as empty:
                    await self._store.install(empty, handle, JournalEntry(version, 0, b"", []))
            replica = self._store.get(handle, version, exactly=True)
            self._host.events.emit("replica created", chunk=handle, version=version)
            return replica.state()

    async def stop_appends(self, request: StopAppends, channel: Channel) -> OpenReplicaReport:
        """Refuse further records under this version, and say how long the replica is."""
        self._session.require_current(request.session_token)
        self._store.health.require_responsive()  # A write that hangs may hold the lock.
        async with self._store.lock(request.handle):
            replica = self._store.get(request.handle, request.version)
            replica.stopped_version = max(replica.stopped_version, request.version)
            return OpenReplicaReport(
                replica.state(), restarted=replica.loaded_version >= request.version
            )

    async def take_version(self, request: Fence, channel: Channel) -> ReplicaState:
        """Store the new version. A replica that is stale, or lacks committed bytes, refuses."""
        self._session.require_current(request.session_token)
        handle, version, committed = request.handle, request.version, request.committed
        async with self._store.lock(handle):
            replica = self._store.get(handle, committed.version)
            if replica.version > version or replica.length < committed.length:
                raise Refused(f"its replica is of version {replica.version} and cannot be fenced")
            if replica.version < version:
                await self._store.raise_version(replica, version)
            self._host.events.emit("fenced", chunk=handle, version=version, length=replica.length)
            return replica.state()
