"""What clients ask the namenode about files. All over HTTP, and none of it carries file data."""

import bisect
from typing import Literal

import msgspec

from dfs.protocol.errors import Failure, InvalidArgument
from dfs.protocol.messages.chunks import MAX_CHUNK_BYTES, MIN_CHUNK_BYTES, ChunkLocation, Lease
from dfs.protocol.requests import Peer, R, Request

MAX_BATCH = 1000
MAX_REPLICATION = 32
MAX_CHUNKS_PER_FILE = 250_000
DEFAULT_GROUP = "supergroup"

# What to do where a target exists. The last two merge folders; only the last replaces files.
IfExists = Literal["fail", "merge", "replace"]


def check_replication(replication: int) -> None:
    if not 1 <= replication <= MAX_REPLICATION:
        raise InvalidArgument(f"replication must be from 1 to {MAX_REPLICATION}")


def check_chunk_size(chunk_size: int) -> None:
    if not MIN_CHUNK_BYTES <= chunk_size <= MAX_CHUNK_BYTES:
        raise InvalidArgument("the chunk size must be from 1 KiB to 64 MiB")


class Mutating(Request[R], kw_only=True):
    """A call whose outcome is remembered under its id, so that a retry is harmless."""

    request_id: str = ""
    age_seconds: float = 0.0  # Since the first try.


class Reading(Request[R], kw_only=True):
    """A call that a shadow can answer, from a state that may be a little old."""

    may_lag: bool = False


class Status(msgspec.Struct, frozen=True):
    path: str
    type: Literal["file", "directory"]
    size: int
    replication: int
    chunk_size: int
    mtime: float
    owner: str
    mode: int
    id: int  # Stays with a file through renames, and is never another's.
    group: str = DEFAULT_GROUP

    @property
    def is_folder(self) -> bool:
        return self.type == "directory"


class FileLayout(msgspec.Struct, frozen=True):
    """A file at one moment: these chunks, to these lengths, never change."""

    status: Status
    chunks: list[ChunkLocation]

    def chunk_at(self, offset: int) -> int:
        """The index of the chunk that holds this byte."""
        return bisect.bisect_right(self.chunks, offset, key=lambda chunk: chunk.offset) - 1


class ListingPage(msgspec.Struct):
    entries: list[Status]
    more: bool


# Reading. An `exact` answer has the true length of a file that is being appended to. It needs
# that file's last chunk to be within reach; the other kind needs only the namenode.


class Stat(Reading[list[Status | None]], tag="Stat"):
    paths: list[str]
    exact: bool = True


class ListFolder(Reading[ListingPage], tag="ListFolder"):
    path: str
    after: str = ""
    exact: bool = True


class Locate(Reading[list[FileLayout]], tag="Locate"):
    paths: list[str]
    exact: bool = True


class LocateChunk(Reading[ChunkLocation], tag="LocateChunk"):
    """Where a chunk lies now, for a reader whose locations have failed it."""

    handle: int


# The namespace


class MakeFolder(Mutating[None], tag="MakeFolder"):
    path: str
    parents: bool  # Make missing parents, and accept a folder that exists.


class MakeFolders(Mutating[None], tag="MakeFolders"):
    """All or none, with their parents, unless they are there."""

    paths: list[str]


class MakeFile(Mutating[None], tag="MakeFile"):
    """An empty file, and the folders above it, unless a file is there already."""

    path: str
    replication: int | None = None
    chunk_size: int | None = None


class Rename(Mutating[None], tag="Rename"):
    source: str
    target: str
    replace: bool = False  # A file may take the place of a file, which is hidden.


class Delete(Mutating[list[Failure | None]], tag="Delete"):
    paths: list[str]
    recursive: bool


class Undelete(Mutating[None], tag="Undelete"):
    path: str  # Its old name, which means the latest deletion, or its hidden name.
    target: str | None = None


class Snapshot(Mutating[None], tag="Snapshot"):
    source: str
    target: str


class SetReplication(Mutating[None], tag="SetReplication"):
    path: str
    replication: int


class SetAttributes(Mutating[None], tag="SetAttributes"):
    """Of one file or folder. They are recorded, not enforced."""

    path: str
    owner: str | None = None
    group: str | None = None
    mode: int | None = None
    mtime: float | None = None


class SetTreeAttributes(Mutating[None], tag="SetTreeAttributes"):
    """Of a file, or of a folder and all that is below it, in one step."""

    path: str
    owner: str | None = None
    group: str | None = None
    mode: str | None = None  # As chmod takes it, such as "750" or "u+w,go-rx".


class Splice(Mutating[None], tag="Splice"):
    """Cut a file off before the chunk `cut`, then move the chunks of `sources` to its end."""

    path: str
    sources: list[str]
    cut: int | None = None
    cut_offset: int | None = None  # Where that chunk began when the caller looked.


# Uploads: files gather in a private folder, then appear at once.


class BeginUpload(Mutating[None], tag="BeginUpload"):
    upload_id: str
    vacant: str | None = None  # Refuse now if this path is taken,
    expected_bytes: int = 0  # or if so much, replicas included, cannot fit.


class RenewUpload(Request[None], tag="RenewUpload"):
    upload_id: str


class AllocateChunks(Request[list[Lease]], tag="AllocateChunks"):
    """A retry only allocates again: handles that no file takes up go with their upload."""

    upload_id: str
    sizes: list[int]
    replication: int
    avoid: list[str]
    near: str | None


class WrittenChunk(msgspec.Struct, array_like=True):
    handle: int
    length: int
    servers: list[str]  # Where it was written. The namenode asks them whether they still have it.


class NewFile(msgspec.Struct):
    name: str  # Within the upload's folder.
    replication: int
    chunk_size: int
    chunks: list[WrittenChunk]


class LooseChunk(msgspec.Struct):
    """A chunk whose file is still being written. The namenode keeps it repaired meanwhile."""

    chunk: WrittenChunk
    replication: int


class AddFiles(Mutating[None], tag="AddFiles"):
    upload_id: str
    files: list[NewFile]
    folders: list[str] = []
    loose: list[LooseChunk] = []


class FinishUpload(Mutating[None], tag="FinishUpload"):
    """Move `name` from the upload's folder to `target`, and drop whatever else is there."""

    upload_id: str
    name: str
    target: str
    if_exists: IfExists


class CountConfirmed(Request[int], tag="CountConfirmed"):
    """A number that changes for as long as the finishing of an upload is getting somewhere."""

    upload_id: str


class AbortUpload(Mutating[None], tag="AbortUpload"):
    upload_id: str


# Changing a file in place


class AppendTarget(msgspec.Struct, frozen=True):
    lease: Lease
    offset: int  # Where the chunk begins in its file.
    chunk_size: int


class GetAppendLease(Request[AppendTarget], tag="GetAppendLease"):
    """The lease on a file's last chunk. Adds a chunk if need be."""

    path: str
    record_bytes: int
    full: int | None  # A chunk that had no room for the record.
    avoid: list[str]


class SealChunk(Request[ChunkLocation], tag="SealChunk"):
    """End this version of a chunk, so that a record is either in it for good or never will be."""

    handle: int
    version: int


class SalvageChunk(Request[None], tag="SalvageChunk"):
    """Close an open chunk with whatever can be reached, though that may lose records."""

    handle: int
    version: int


class WritePlan(msgspec.Struct):
    room: int  # How far the chunk at that offset reaches, or can grow.
    servers: list[Peer]


class PlanWrite(Request[WritePlan], tag="PlanWrite"):
    path: str
    offset: int
    avoid: list[str]


class WriteAt(Mutating[None], tag="WriteAt"):
    """Lay bytes that were pushed to `servers` over one chunk of a file."""

    path: str
    offset: int
    length: int
    push_id: str
    servers: list[str]
