"""How much more a chunkserver may store, by its disk and by the capacity that it was given."""

from chunkserver.disk_health import DiskHealth
from dfs.protocol.errors import NoSpace
from dfs.protocol.messages.chunks import MAX_CHUNK_BYTES
from dfs.protocol.messages.cluster import DiskTrouble
from dfs.protocol.ports import Disk, Space
from dfs.protocol.sizes import format_size

MAX_HEADROOM_BYTES = 1 << 30  # Left free, so that journals and the operation log can still grow.


class DiskSpace:
    """Counts the bytes that replicas take, and says whether there is room for more."""

    def __init__(self, disk: Disk, health: DiskHealth, capacity_bytes: int | None) -> None:
        self._disk = disk
        self._health = health
        self._capacity_bytes = capacity_bytes
        self.stored_bytes = 0
        self.claimed_bytes: dict[str, int] = {}  # The room promised to each staged file, by name.
        self.chunk_size = MAX_CHUNK_BYTES  # The cluster's, once the namenode has said what it is.

    def available(self) -> Space:
        capacity, free = self._balance()
        return Space(capacity, max(free, 0))

    def debt_bytes(self) -> int:
        """How much would have to be freed before this server has any room at all."""
        return max(-self._balance().free_bytes, 0)

    def require_room(self, length: int) -> None:
        if length > (free := self.available().free_bytes):
            raise NoSpace(f"no room for {format_size(length)}: {format_size(free)} is free")

    def trouble(self) -> DiskTrouble | None:
        """Why this server cannot take another whole chunk, or None if it can."""
        if trouble := self._health.trouble():
            return trouble
        capacity, free = self.available()
        if free < min(self.chunk_size, capacity // 4):
            return DiskTrouble("full", f"{format_size(free)} of {format_size(capacity)} is free")
        return None

    def _balance(self) -> Space:
        """The capacity and the free bytes, which are negative if the server is past its limit."""
        capacity, free = self._disk.space()
        free -= min(MAX_HEADROOM_BYTES, capacity // 50)
        if self._capacity_bytes is not None:
            capacity = min(capacity, self._capacity_bytes)
            free = min(free, capacity - self.stored_bytes - sum(self.claimed_bytes.values()))
        # A quota, or a lack of inodes, shows only when a write fails.
        was_refused = (trouble := self._health.trouble()) and trouble.kind == "full"
        return Space(capacity, min(free, 0) if was_refused else free)
