"""What chunkservers are asked, by clients, by each other and by the namenode. All over frames."""

from typing import Literal

import msgspec

from dfs.protocol.events import handle_name
from dfs.protocol.requests import Peer, Request

MAX_CHUNK_BYTES = 64 << 20
MIN_CHUNK_BYTES = 1 << 10
FIRST_VERSION = 1
UNREADABLE_VERSION = 0  # The version of a replica whose journal is lost: older than any other.
REPLICA_FOLDER = "chunks"


def epoch_of(handle: int) -> int:
    """A handle is the id of the epoch that made it, then 32 bits of a count."""
    return handle >> 32


def replica_file(handle: int) -> str:
    return f"{REPLICA_FOLDER}/{handle_name(handle)}.chunk"


def max_record_bytes(chunk_size: int) -> int:
    """A record never spans chunks, so this bounds the room that one can leave unused."""
    return chunk_size // 4


class ChunkLocation(msgspec.Struct, frozen=True):
    """A chunk's committed state, and the servers that hold that version of it."""

    handle: int
    version: int
    length: int
    replicas: list[Peer]  # Live and, for all that is known, intact. The least busy comes first.
    fallbacks: list[Peer] = []  # Silent or damaged, and worth a try when the others fail.
    replication: int = 0  # The highest that any file with this chunk asks for.
    damaged: int = 0
    offset: int = 0  # Where the chunk begins in its file.
    primary: str | None = None


class Lease(msgspec.Struct, frozen=True):
    """One replica's right to order the mutations of one version of a chunk."""

    handle: int
    version: int
    replicas: list[Peer]  # The primary comes first.

    @property
    def primary(self) -> Peer:
        return self.replicas[0]


class ReplicaState(msgspec.Struct, frozen=True, array_like=True, gc=False):
    handle: int
    version: int
    length: int
    damaged: bool = False


class ServerFault(msgspec.Struct, frozen=True):
    """Which of the servers in a write failed, and how."""

    server: str
    cause: str
    should_avoid: bool  # False if the server works, and only refused this one request.

    def __str__(self) -> str:
        return f"{self.server}: {self.cause}"


# Reading


class Blocks(msgspec.Struct):
    """Announces `length` raw bytes: whole blocks, so perhaps more than was asked for, and fewer if
    that is all the replica has."""

    length: int
    checksums: bytes


class ReadChunk(Request[Blocks], tag="ReadChunk"):
    handle: int
    version: int
    offset: int  # The start of a block.
    length: int
    near: str | None  # The chunkserver that the reader runs beside.


class ReportBadBlock(Request[None], tag="ReportBadBlock"):
    """A reader found this block bad. The server judges for itself."""

    handle: int
    offset: int


class ListReplicas(Request[list[ReplicaState]], tag="ListReplicas"):
    """From a shadow, which gets no reports: which of these do you have?"""

    handles: list[int]


class BytesServed(msgspec.Struct):
    near: int = 0  # To readers that run beside this server.
    far: int = 0


class GetBytesServed(Request[BytesServed], tag="GetBytesServed"):
    pass


# Writing: first the data flows, then the primary orders a mutation that uses it.


class Push(Request[ServerFault | None], tag="Push"):
    """Answered twice: when the whole chain is ready, and when it has the raw bytes sent between."""

    push_id: str
    length: int
    checksums: bytes
    onward: list[Peer]
    handle: int | None  # Whose lease to keep alive meanwhile.


class CreateFromPush(msgspec.Struct, tag="CreateFromPush"):
    """A new chunk, from pushed bytes."""

    push_id: str


class CreateFromPatch(msgspec.Struct, tag="CreateFromPatch"):
    """A new chunk: a copy of `base` with pushed bytes laid over it."""

    base: ChunkLocation
    offset: int
    push_id: str


class Record(msgspec.Struct, array_like=True):
    request_id: str
    data: bytes
    checksum: int


class AddRecords(msgspec.Struct, tag="AddRecords"):
    """Records for the end of a chunk."""

    offset: int
    records: list[Record]


class Commit(Request[ServerFault | None], tag="Commit"):
    """To the primary of a new chunk: make it, on every replica."""

    handle: int
    mutation: CreateFromPush | CreateFromPatch


class AppendRecord(Request[int | ServerFault | None], tag="AppendRecord"):
    """To the primary. Answered with the record's offset in the chunk, or None if it is full."""

    handle: int
    version: int
    record: Record


class ApplyMutation(Request[None], tag="ApplyMutation"):
    """From the primary to a secondary. Answered once the mutation is synced."""

    handle: int
    version: int
    serial: int
    mutation: CreateFromPush | CreateFromPatch | AddRecords


class SmallChunk(msgspec.Struct, array_like=True, gc=False):
    """A new chunk of too few bytes to be worth a push. They ride with the commit."""

    handle: int
    data: bytes
    checksums: bytes


class CommitSmall(Request[ServerFault | None], tag="CommitSmall"):
    """To the primary of all these: make them, on every replica. After a fault none counts."""

    chunks: list[SmallChunk]


class ApplySmall(Request[None], tag="ApplySmall"):
    """From the primary to a secondary: its share of them. Answered once all are synced."""

    chunks: list[SmallChunk]


class FindRecord(Request[int | None], tag="FindRecord"):
    """The offset of the record with this id, if the replica has it."""

    handle: int
    version: int
    request_id: str


class GetCommittedLength(Request[int], tag="GetCommittedLength"):
    """To the primary: how much of the chunk is committed?"""

    handle: int
    version: int


class ConfirmVersion(Request[None], tag="ConfirmVersion"):
    """From the primary to a secondary: is this still your version?"""

    handle: int
    version: int


class JournalEntry(msgspec.Struct, array_like=True):
    """One step in a replica's history, or all of them added up."""

    version: int
    length: int
    checksums: bytes  # From the block in which the replica ended before.
    records: list[tuple[str, int]]  # The request id and offset of each record appended.


class ReadReplicaJournal(Request[JournalEntry], tag="ReadReplicaJournal"):
    handle: int
    version: int


# Orders from the namenode


class SessionToken(msgspec.Struct, frozen=True):
    """Good for one session of one chunkserver, and so void once either side has restarted."""

    cluster_id: str
    epoch: int
    session: str


class GrantWriteLeases(Request[None], tag="GrantWriteLeases"):
    """Namenode to primary: take a lease on each of these new chunks, for its one `Commit`."""

    session_token: SessionToken
    leases: list[Lease]


class GrantAppendLease(Request[None], tag="GrantAppendLease"):
    """Namenode to primary: take a lease on this open chunk, and order the records sent to it."""

    session_token: SessionToken
    lease: Lease
    length: int  # Where the chunk ends now.
    chunk_size: int  # How far appends may take it.


class CreateReplica(Request[ReplicaState], tag="CreateReplica"):
    """Namenode to chunkserver: make an empty replica of a new chunk that will be appended to."""

    session_token: SessionToken
    handle: int


class OpenReplicaReport(msgspec.Struct):
    """What one replica can say about how far an open chunk got."""

    state: ReplicaState
    # The server has restarted since the replica took this version, and so has only its disk to go
    # by. That could be an older copy, or have lost the end of a journal.
    restarted: bool


class StopAppends(Request[OpenReplicaReport], tag="StopAppends"):
    """Take no more records under `version`. This writes nothing, so a bad disk can obey too."""

    session_token: SessionToken
    handle: int
    version: int


class Fence(Request[ReplicaState], tag="Fence"):
    """Persist `version`, refuse older ones from now on, and report."""

    session_token: SessionToken
    handle: int
    version: int
    committed: ReplicaState  # A replica behind this refuses.


class CopyReplica(Request[ReplicaState], tag="CopyReplica"):
    """Fetch a chunk, its request ids included, and keep it as `version`."""

    session_token: SessionToken
    chunk: ChunkLocation
    version: int


class Verification(msgspec.Struct):
    state: ReplicaState
    digest: str  # SHA-256 of the bytes asked about.
    id: str


class VerifyReplica(Request[Verification], tag="VerifyReplica"):
    """Check the whole replica against its checksums, now. This voids any earlier ticket."""

    handle: int
    digest_bytes: int = 0


class DeleteReplica(Request[None], tag="DeleteReplica"):
    """Delete the replica, if it is unchanged since the recent inspection that gave the ticket."""

    session_token: SessionToken
    handle: int
    verification_id: str


class CompareStale(Request[ReplicaState | None], tag="CompareStale"):
    """Answered with the stale replica if it has bytes that the current chunk lacks, else None."""

    current: ChunkLocation


class SetAside(Request[ReplicaState], tag="SetAside"):
    """Keep a stale replica under a new handle, as a chunk of its own."""

    session_token: SessionToken
    stale: ReplicaState
    new_handle: int


# Copies of the namenode's log, one for each epoch

LOG_PIECE_BYTES = 4 << 20


class WriteLogCopy(Request[None], tag="WriteLogCopy"):
    """A draft grows until it is finished. It then takes the place of the epoch's copy."""

    session_token: SessionToken
    step: Literal["draft", "finish", "extend"]
    offset: int
    data: bytes
    serial: int = 0  # Rises with each order about the log, so that a late one can be refused.
    log_position: int = (
        0  # The position that the server has then seen, unless it is to keep its mark.
    )


class LogCopyEnd(msgspec.Struct):
    epoch: int
    size_bytes: int
    last_record: bytes  # It says how far the copy reaches.


class ReadLogCopyEnds(Request[list[LogCopyEnd]], tag="ReadLogCopyEnds"):
    """Of the copies that pass a check from end to end."""


class ResumeLogCopy(Request[None], tag="ResumeLogCopy"):
    """Make the copy of an earlier epoch that of this one, so that it can be extended."""

    session_token: SessionToken
    epoch: int
    serial: int


class DropLogCopies(Request[None], tag="DropLogCopies"):
    session_token: SessionToken
    keep: int | None  # An epoch.
    serial: int = 0


class ListLogCopies(Request[list[int]], tag="ListLogCopies"):
    pass


class ReadLogCopy(Request[bytes], tag="ReadLogCopy"):
    """A piece of it, or nothing at its end."""

    epoch: int
    offset: int
