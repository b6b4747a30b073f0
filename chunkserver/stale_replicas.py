"""Looking into a stale replica before it is deleted or overwritten.

GFS 4.5 simply deletes a stale replica. Nearly always it is a prefix of the current chunk, and Cairn
does the same. But if it has records that the chunk lacks, it may be the last copy of them, so the
namenode has it set aside as a hidden file (`namenode/chunks/stale_replicas.py`).
"""

import contextlib

from msgspec.structs import replace

from chunkserver import replica_files
from chunkserver.copies import ReplicaCopier
from chunkserver.session import NamenodeSession
from chunkserver.store import ReplicaStore
from chunkserver.trimming import Trimming
from dfs.protocol.channels import Channel
from dfs.protocol.errors import Damaged
from dfs.protocol.messages.chunks import (
    MAX_CHUNK_BYTES,
    UNREADABLE_VERSION,
    CompareStale,
    ReplicaState,
    SetAside,
    replica_file,
)


class StaleReplicas:
    """Compares stale replicas with their current chunks, and keeps those that hold more."""

    def __init__(
        self,
        store: ReplicaStore,
        session: NamenodeSession,
        copier: ReplicaCopier,
        trimming: Trimming,
    ) -> None:
        self._store = store
        self._session = session
        self._copier = copier
        self._trimming = trimming

    async def compare(self, request: CompareStale, channel: Channel) -> ReplicaState | None:
        """The stale replica's state if it has something that the current chunk lacks, else None.

        The two are compared by the request ids of their records. If the stale replica's journal
        cannot be read, they are compared by length.
        """
        store, handle = self._store, request.current.handle
        async with store.lock(handle):
            if not (replica := store.replicas.get(handle)):
                return None
            stored_bytes = await store.health.read(
                replica_files.size_of, store.disk, replica_file(handle)
            )
            state, records = replica.state(), None
            if replica.version == UNREADABLE_VERSION:
                state = replace(state, length=min(max(stored_bytes, 0), MAX_CHUNK_BYTES))
            else:
                with contextlib.suppress(Damaged):
                    records = (await store.read_journal(replica)).records
        if stored_bytes <= 0 or records == []:
            return None
        if records is None:
            return state if state.length > request.current.length else None
        current = dict((await self._copier.fetch_journal(request.current)).records)
        return None if all(request_id in current for request_id, _ in records) else state

    async def set_aside(self, request: SetAside, channel: Channel) -> ReplicaState:
        """Keep a stale replica under a new handle, as a chunk of its own."""
        stale = request.stale
        async with self._store.lock(stale.handle), self._store.lock(request.new_handle):
            self._session.require_current(request.session_token)
            replica = self._store.get(stale.handle, stale.version, exactly=True)
            self._trimming.void_verification(stale.handle)
            return (await self._store.set_aside(replica, stale.length, request.new_handle)).state()
