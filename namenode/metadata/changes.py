"""The records of the operation log: every change that can be made to the metadata.

These are stored. Class and field names are part of the format; see docs/formats.md.
"""

import msgspec

from dfs.wire.errors import Failure
from dfs.wire.messages.cluster import Settings
from dfs.wire.messages.files import IfExists, NewFile


class _Change(msgspec.Struct, tag=True, tag_field="change"):
    pass


# The cluster


class Boot(msgspec.Struct, frozen=True):
    """Ties the log's clock to the uptime of a namenode's machine. See `log/clock.py`."""

    id: str
    clock: float  # What the log's clock would have read at an uptime of zero.


class EpochStarted(_Change):
    cluster_id: str
    number: int
    id: int
    boot: Boot | None = None  # None in format 1.


class TimePassed(_Change):
    """Logged by an idle namenode, so that a reboot does not lose the time that it has counted."""


class Configured(_Change):
    settings: Settings


class MemberSet(_Change):
    server: str
    draining: bool


class DeletionHeld(_Change):
    cause: str  # Empty once an operator has released it.


class RequestRefused(_Change):
    """Logged so that a late copy of a request cannot succeed after its sender was told no."""

    failure: Failure


# The namespace


class FolderMade(_Change):
    path: str
    owner: str
    parents: bool


class FoldersMade(_Change):
    """With their parents, unless they are there."""

    paths: list[str]
    owner: str


class FileMade(_Change):
    path: str
    owner: str
    replication: int
    chunk_size: int


class Renamed(_Change):
    path: str
    target: str
    replace: bool = False


class AttributesSet(_Change):
    path: str
    owner: str | None
    group: str | None
    mode: int | None
    mtime: float | None


class TreeAttributesSet(_Change):
    """Of a file, or of a folder and all that is below it."""

    path: str
    owner: str | None
    group: str | None
    mode: str | None  # As chmod takes it.


class Spliced(_Change):
    path: str
    sources: list[str]
    cut: int | None


class Snapshotted(_Change):
    path: str
    target: str


class ReplicationSet(_Change):
    path: str
    replication: int


class Deleted(_Change):
    path: str
    recursive: bool


class Undeleted(_Change):
    hidden_id: int
    path: str


class Purged(_Change):
    hidden_id: int
    limit: int | None = None  # The most files and folders to drop in this step.


# Uploads


class UploadBegun(_Change):
    upload_id: str
    owner: str


class HandlesMinted(_Change):
    count: int
    upload_id: str | None


class FilesAdded(_Change):
    upload_id: str
    files: list[NewFile]
    folders: list[str]


class UploadFinished(_Change):
    upload_id: str
    name: str
    path: str
    if_exists: IfExists
    checked: bool = False  # A large merge of two folders, in which the namenode has found no clash.


class UploadAbandoned(_Change):
    upload_id: str


# Chunks


class ChunkAdded(_Change):
    """An empty chunk at the end of a file."""

    path: str
    handle: int


class VersionReserved(_Change):
    handle: int
    version: int


class ChunkClosed(_Change):
    handle: int
    version: int
    length: int


class ChunkOpened(_Change):
    handle: int
    servers: list[str] = []  # Those in its lease, which are the ones to ask how far it got.


class ChunkRewritten(_Change):
    """`handle` takes the place of the file's chunk at `index`, or follows its last."""

    path: str
    index: int
    handle: int
    length: int


class ChunkFound(_Change):
    """A file is made of a chunk that a rollback has left unclaimed."""

    path: str
    owner: str
    handle: int
    version: int
    length: int


class ReplicaSetAside(_Change):
    """A stale replica with records that its chunk lacks is hidden, under a handle of its own."""

    handle: int
    new_handle: int
    length: int


Change = (
    EpochStarted
    | TimePassed
    | Configured
    | MemberSet
    | DeletionHeld
    | RequestRefused
    | FolderMade
    | FoldersMade
    | FileMade
    | Renamed
    | AttributesSet
    | TreeAttributesSet
    | Spliced
    | Snapshotted
    | ReplicationSet
    | Deleted
    | Undeleted
    | Purged
    | UploadBegun
    | HandlesMinted
    | FilesAdded
    | UploadFinished
    | UploadAbandoned
    | ChunkAdded
    | VersionReserved
    | ChunkClosed
    | ChunkOpened
    | ChunkRewritten
    | ChunkFound
    | ReplicaSetAside
)


class Entry(msgspec.Struct, array_like=True):
    time: float  # By the wall clock. It is only shown.
    request_id: str  # Empty when the namenode acts on its own.
    change: Change
    clock: float | None = None  # By the log's clock. None in format 1, which went by `time`.
