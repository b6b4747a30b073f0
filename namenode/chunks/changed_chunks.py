"""Remembering which chunks re-replication has to look at, so that it never scans them all.

When a server with a million replicas dies, only the server is noted. Its chunks are then listed a
few hundred at a time, and other requests are answered in between.
"""

import itertools
from collections.abc import AsyncIterator, Iterable

from dfs.protocol.tasks import in_slices
from namenode.chunkservers.packed_replicas import ServerReplicas
from namenode.chunkservers.registry import ServerRegistry


class ChangedChunks:
    """The chunks that something has happened to since they were last looked at."""

    def __init__(self, servers: ServerRegistry) -> None:
        self._servers = servers
        self._handles: dict[int, None] = {}  # An ordered set.
        self._whole_servers: dict[int, ServerReplicas] = {}  # By holder.
        self._is_being_taken = False

    @property
    def known_count(self) -> int:
        """How many have been added one by one."""
        return len(self._handles)

    @property
    def has_uncounted(self) -> bool:
        """Whether there may be more than `known_count`."""
        return bool(self._whole_servers) or self._is_being_taken

    def add(self, handle: int) -> None:
        self._handles[handle] = None

    def add_all(self, handles: Iterable[int]) -> None:
        self._handles |= dict.fromkeys(handles)

    def add_server(self, replicas: ServerReplicas) -> None:
        if replicas:
            self._whole_servers[replicas.holder] = replicas

    async def take(self) -> AsyncIterator[list[int]]:
        """Give all that has been added so far, a few at a time, and forget it."""
        self._is_being_taken = True
        on_servers = self._servers.sweep(self._whole_servers.values(), tidy=True)
        handles = itertools.chain(self._handles, on_servers)
        self._handles, self._whole_servers = {}, {}
        async for some in in_slices(handles):
            yield some
        self._is_being_taken = False
