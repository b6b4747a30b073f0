"""What the namenode is told and asked about the cluster itself. All over HTTP."""

from typing import Literal

import msgspec

from dfs.protocol.errors import DiskTroubleKind
from dfs.protocol.events import Event
from dfs.protocol.messages.chunks import MAX_CHUNK_BYTES, ReplicaState
from dfs.protocol.messages.files import Mutating, Reading, check_chunk_size, check_replication
from dfs.protocol.requests import Peer, Request
from dfs.protocol.timers import Timers

ServerState = Literal["live", "silent", "dead"]


class ClusterSettings(msgspec.Struct, frozen=True):
    chunk_size: int = MAX_CHUNK_BYTES
    replication: int = 3
    retention_seconds: float = 3 * 24 * 3600.0


def file_shape(
    settings: ClusterSettings, replication: int | None, chunk_size: int | None
) -> tuple[int, int]:
    """A new file's replication and chunk size: as given, or else the cluster's."""
    check_replication(replication := settings.replication if replication is None else replication)
    check_chunk_size(chunk_size := settings.chunk_size if chunk_size is None else chunk_size)
    return replication, chunk_size


class LogPosition(msgspec.Struct, frozen=True):
    """A point in one cluster's history."""

    cluster_id: str
    epoch: int  # Its random id.
    position: int


# Chunkservers


class Registration(msgspec.Struct):
    log_position: LogPosition
    safe_mode: bool  # The log may be an older copy, so a server keeps the mark that it has.
    session: str  # New for every registration, so one that is repeated cannot go unnoticed.


class Register(Request[Registration], tag="Register"):
    peer: Peer
    folder: str
    seen: LogPosition | None
    newest_handle: int | None  # Of those that the epoch in `seen` made.
    empty: bool  # It stores nothing, so it can join any cluster.
    has_log_copy: bool = False


class DiskTrouble(msgspec.Struct, frozen=True):
    """Why a chunkserver that is alive cannot store more."""

    kind: DiskTroubleKind
    detail: str = ""

    def __str__(self) -> str:
        if self.kind == "out of descriptors":
            return "it is out of file descriptors"
        return f"its disk is {self.kind}" + f" ({self.detail})" * bool(self.detail)

    @property
    def stops_writes(self) -> bool:
        """A full disk still takes small ones, and deletions."""
        return self.kind != "full"


class ServerUsage(msgspec.Struct, frozen=True):
    capacity_bytes: int = 0
    free_bytes: int = 0
    load: int = 0  # Transfers under way.
    trouble: DiskTrouble | None = None
    debt_bytes: int = 0  # What has to be freed before any is free, as when others fill its disk.


class HeartbeatReply(msgspec.Struct):
    log_position: (
        LogPosition | None
    )  # None while the log may be an older copy, or is not on chunkservers.
    renewed: list[int]
    orphans: list[int]
    recheck: list[int]  # Replicas to report again.
    chunk_size: int = MAX_CHUNK_BYTES  # A server with no room for one more says that it is full.


class Heartbeat(Request[HeartbeatReply | None], tag="Heartbeat"):
    """Answered with None if the session is unknown: register again."""

    server: str
    session: str
    sequence: int
    answered: int  # The latest sequence to which the server has had a reply.
    usage: ServerUsage
    changed: list[ReplicaState]
    removed: list[int]
    complete: bool  # Nothing more is waiting to be reported.
    renew: list[tuple[int, int]]  # The handle and version of each lease in use.
    events: list[Event]


class RegisterService(Request[None], tag="RegisterService"):
    """Another service, such as the job master, says where it can be found."""

    service: str
    url: str
    events: list[Event] = []


# Clients and operators


class ClusterInfo(msgspec.Struct):
    settings: ClusterSettings
    timers: Timers
    services: dict[str, str]
    warnings: list[str]


class GetClusterInfo(Reading[ClusterInfo], tag="GetClusterInfo"):
    pass


class ServerStatus(msgspec.Struct):
    peer: Peer
    state: ServerState
    reported: bool
    draining: bool
    folder: str
    usage: ServerUsage
    replicas: int
    stored_bytes: int
    in_use: int  # Of a draining server's replicas, those that belong to a file or an upload.
    usable: bool  # It can be given new replicas.


class ClusterStatus(msgspec.Struct):
    namenode: str
    log_position: LogPosition = msgspec.field(name="mark")
    epoch_number: int
    settings: ClusterSettings
    servers: list[ServerStatus]
    services: dict[str, str]
    awaited: list[str]  # Chunkservers that have yet to report since the namenode started.
    # Chunkservers that were turned away, because their data is another cluster's.
    foreign_servers: list[str] = msgspec.field(name="strangers")
    chunks: int
    repairs: int  # Chunks that wait for a copy to be made or removed.
    hidden_bytes: int
    orphans: int  # Replicas that wait to be deleted.
    log_copies: dict[str, int]  # The chunkservers that have the log, and up to which position.
    warnings: list[str]
    troubles: dict[str, str] = {}  # By node, what keeps it from storing more although it runs.


class GetClusterStatus(Request[ClusterStatus], tag="GetClusterStatus"):
    pass


class Configure(Mutating[None], tag="Configure"):
    settings: ClusterSettings


class EventPage(msgspec.Struct):
    epoch: int
    position: int
    events: list[Event]


class ReadEvents(Request[EventPage], tag="ReadEvents"):
    """The events after a position, or all that are kept if the position is another epoch's."""

    epoch: int = 0
    position: int = 0


class HiddenEntry(msgspec.Struct):
    id: int
    path: str
    hidden_name: str
    reason: str
    size: int
    hidden_at: float
    expires_at: float


class ListHidden(Request[list[HiddenEntry]], tag="ListHidden"):
    after: int = 0


class CollectedGarbage(msgspec.Struct):
    entries: int
    size: int
    more: bool


class CollectGarbage(Request[CollectedGarbage], tag="CollectGarbage"):
    """Drop what has outlived its retention, and all that was hidden up to `through_position`."""

    through_position: int = 0


class LeaveSafeMode(Mutating[None], tag="LeaveSafeMode"):
    """End the hold that follows a rollback. Unclaimed chunks are hidden, as if deleted."""

    folder: str  # The name that they are hidden under.
    force: bool = False  # Go on without servers that are away.


class SalvageUnclaimed(Mutating[None], tag="SalvageUnclaimed"):
    """Make a file of each chunk that a rollback has left without one."""

    folder: str
    force: bool = False


class ReportLogPosition(Request[None], tag="ReportLogPosition"):
    """From a shadow: the log that it followed once reached this point."""

    log_position: LogPosition


class Drain(Mutating[None], tag="Drain"):
    server: str
    draining: bool


class MovedReplicas(msgspec.Struct):
    replicas: int
    size: int


class Balance(Request[MovedReplicas], tag="Balance"):
    """Move a few replicas from full servers to empty ones. None moved means balanced."""


class LogLine(msgspec.Struct):
    position: int
    epoch: int
    time: float
    change: dict[str, object]


class ReadLog(Request[list[LogLine]], tag="ReadLog"):
    count: int


class TakeCheckpoint(Request[int], tag="TakeCheckpoint"):
    """Answered with the position that the checkpoint covers."""


# Backups


class BackupCursor(msgspec.Struct, frozen=True):
    """How much of the log a copy has."""

    epoch: int
    checkpoint: int  # The position of the one that it began with.
    pages: int
    position: int


class BackupPiece(msgspec.Struct):
    data: bytes
    cursor: BackupCursor
    complete: bool  # The copy now has all that is durable.


class ReadBackup(Request[BackupPiece], tag="ReadBackup"):
    after: BackupCursor | None


class StageBackup(Request[None], tag="StageBackup"):
    offset: int
    data: bytes


class RestorePoint(msgspec.Struct):
    log_position: LogPosition = msgspec.field(name="mark")
    time: float  # When the copy was last brought up to date.
    source: str
    doubt: str = ""  # Why acknowledged changes could lie beyond this point. Empty if none can.


class PrepareRestore(Request[RestorePoint], tag="PrepareRestore"):
    """Find the newest copy of the log on the chunkservers, or check the backup that was staged."""

    staged_bytes: int | None
    force: bool  # Even if there may be a newer one.
    branch: int | None  # The epoch to follow, if the copies tell of several histories.


class Restore(Mutating[None], tag="Restore"):
    log_position: LogPosition
