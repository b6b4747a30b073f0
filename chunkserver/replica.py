"""What a chunkserver keeps in memory about one replica. `replica_files.py` has its form on disk."""

from dataclasses import dataclass

from dfs.protocol import checksums
from dfs.protocol.messages.chunks import UNREADABLE_VERSION, JournalEntry, ReplicaState


@dataclass(slots=True)
class Replica:
    """One replica's version, length and checksums, and its part in the current lease."""

    handle: int
    # These follow from the journal.
    version: int = UNREADABLE_VERSION
    length: int = 0
    checksums: bytes = b""  # One for each 64 KiB block (GFS 5.2).
    journal_bytes: int = 0
    record_count: int = 0
    # These are forgotten at a restart.
    damaged: bool = False
    loaded_version: int = UNREADABLE_VERSION  # The version read from disk. See `OpenReplicaReport`.
    stopped_version: int = UNREADABLE_VERSION  # No more records are taken under this version.
    last_serial: int = 0  # The serial number of the last mutation applied under this version.
    has_been_primary: bool = False  # Under this version.

    def state(self) -> ReplicaState:
        return ReplicaState(self.handle, self.version, self.length, self.damaged)

    def apply(self, entry: JournalEntry) -> None:
        """Take on the state that the next entry of the journal describes."""
        full_blocks = checksums.covering(self.checksums, 0, checksums.block_start(self.length))
        self.checksums = full_blocks + entry.checksums
        self.version, self.length = entry.version, entry.length
        self.record_count += len(entry.records)

    def partial_block_checksum(self) -> bytes:
        """The checksum of the last block, or nothing if that block is full."""
        return checksums.covering(self.checksums, self.length, self.length)
