"""All that the operation log adds up to. `apply.py` is the only code that changes it.

Where replicas lie is not here: chunkservers report that (see `namenode/chunkservers/registry.py`).
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Literal

import msgspec

from dfs.protocol import paths
from dfs.protocol.errors import AccessDenied, Failure, NotFound
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import epoch_of
from dfs.protocol.messages.cluster import ClusterSettings, LogPosition
from dfs.protocol.timers import REQUEST_MEMORY_SECONDS
from namenode.metadata.changes import Boot
from namenode.metadata.deferred import DEFAULT_PACE, Deferred, Pace
from namenode.metadata.nodes import Chunk, File, Folder, Node, node_count
from namenode.metadata.packed_chunks import ChunkTable
from namenode.metadata.tree import Tree

Reason = Literal["deleted", "replaced", "rewritten", "abandoned", "set aside", "half purged"]


class Epoch(msgspec.Struct):
    """One run of a namenode."""

    number: int
    id: int  # Random, so that a history that was rolled back and written again is told apart.
    first_position: int
    handles: int = 0  # How many it has minted.


class Hidden(msgspec.Struct, frozen=True):
    """Something that is gone from the namespace but not yet from the disks."""

    id: int
    path: str
    reason: Reason
    size: int
    time: float  # By the wall clock, to be shown.
    position: int
    clock: float = 0.0  # The same moment by the log's clock, from which its retention counts.

    @property
    def hidden_name(self) -> str:
        return f"{paths.HIDDEN}/{self.id}"


class Outcome(msgspec.Struct, frozen=True, array_like=True):
    clock: float  # When it came about, by the log's clock.
    failure: Failure | None


class Metadata:
    def __init__(self, pace: Pace = DEFAULT_PACE) -> None:
        self.position = 0  # Of the last entry applied.
        self.steps = 0  # Entries applied, and nodes made or purged, since it was loaded.
        self.clock = 0.0  # The log's clock at the last entry. See `log/clock.py`.
        self.boot: Boot | None = None
        self.cluster_id = ""
        self.epochs: dict[int, Epoch] = {}  # By id, the current one last.
        self.settings = ClusterSettings()
        self.members: dict[str, bool] = {}  # Chunkservers that have joined, and if they drain.
        self.safe_mode_reason = ""
        self.next_id = Tree.FIRST_FREE_ID
        self.tree = Tree()
        self.deferred = Deferred(pace)
        self.chunks = ChunkTable()
        self.open_chunks: dict[int, Chunk] = {}
        self.appended_on: dict[int, list[str]] = {}  # The servers in each open chunk's lease.
        self.uploads: dict[str, set[int]] = {}  # With the handles that no file has taken up yet.
        self.allocated: set[int] = set()  # All those handles together.
        self.found: set[int] = set()  # Handles that this log did not mint, and has taken over.
        self.hidden: dict[int, Hidden] = {}
        self.outcomes: OrderedDict[str, Outcome] = OrderedDict()
        # Told of each chunk that appears, goes, or wants other replicas than before.
        self.on_chunk: Callable[[int], None] = lambda handle: None
        # For each watcher, a list that gets the path of every file or folder that is put somewhere.
        self.arrivals: dict[object, list[str]] = {}

    @property
    def epoch(self) -> Epoch:
        return next(reversed(self.epochs.values()))

    @property
    def log_position(self) -> LogPosition:
        return LogPosition(self.cluster_id, self.epoch.id, self.position)

    @property
    def is_new(self) -> bool:
        """Whether no file or folder has ever been made."""
        return self.next_id == Tree.FIRST_FREE_ID

    @property
    def hidden_bytes(self) -> int:
        return self.tree.hidden.size

    @property
    def next_handle(self) -> int:
        return self.epoch.id << 32 | self.epoch.handles

    def chunk(self, handle: int) -> Chunk:
        if not (chunk := self.chunks.get(handle)):
            raise NotFound(f"chunk {handle_name(handle)} is no longer part of any file")
        if self.deferred.notes:  # A snapshot may owe it another file, say.
            for file in chunk.files:
                self.deferred.settle(file)
        return chunk

    def upload(self, upload_id: str) -> Folder:
        folder = self.tree.uploads.child(upload_id)
        if not isinstance(folder, Folder):
            raise NotFound("the upload has ended, or was silent for too long; start it again")
        return folder

    def check_writable(self, path: str) -> None:
        """Of the cluster's own folder, users may change only what lies inside a live upload."""
        if paths.is_within(path, paths.UPLOADS) and len(names := paths.split(path)) > 3:
            self.upload(names[2])
        elif paths.is_within(path, paths.SYSTEM):
            raise AccessDenied(f"{path}: {paths.SYSTEM} is the cluster's own folder")

    def has_minted(self, handle: int) -> bool:
        epoch = self.epochs.get(epoch_of(handle))
        return epoch is not None and handle - (epoch.id << 32) < epoch.handles

    def is_garbage(self, handle: int) -> bool:
        """Only a handle that this log made and has let go. Any other is not ours to judge."""
        unused = handle not in self.chunks and handle not in self.allocated
        return unused and (self.has_minted(handle) or handle in self.found)

    def has_passed(self, log_position: LogPosition) -> bool:
        """Whether the point that a chunkserver last saw lies in this log's history."""
        return log_position.position <= self.history().get(log_position.epoch, -1)

    def history(self) -> dict[int, int]:
        """The last position of each epoch, by its id."""
        ends = [epoch.first_position - 1 for epoch in self.epochs.values()][1:]
        return dict(zip(self.epochs, [*ends, self.position], strict=False))

    def forget_outcomes(self, now: float) -> None:
        oldest = now - 1.1 * REQUEST_MEMORY_SECONDS  # A retry spends some time on its way.
        while self.outcomes and next(iter(self.outcomes.values())).clock < oldest:
            self.outcomes.popitem(last=False)

    def check_invariants(self) -> None:
        """It does none of the deferred work, which the simulator wants to stay half done."""
        nodes: list[Node] = [self.tree.root, self.tree.system]
        for node in nodes:
            nodes += node.entries if isinstance(node, Folder) else ()
        files = [node for node in nodes if isinstance(node, File)]
        uses = {(chunk.handle, file.id) for file in files for chunk in file.chunks}
        users = {(chunk.handle, file.id) for chunk in self.chunks.values() for file in chunk.files}
        is_merging = any(note.changes_totals for note in self.deferred.notes)
        assert uses <= users if is_merging else uses == users
        assert all(
            chunk.files and chunk.reserved >= chunk.version for chunk in self.chunks.values()
        )
        assert set(self.open_chunks) == {c.handle for c in self.chunks.values() if c.open}
        for chunk in self.open_chunks.values():
            assert len(chunk.files) == 1, "an open chunk is shared"
            assert chunk.files[0].chunks[-1] is chunk, "an open chunk is not its file's last"
        assert self.allocated == set().union(*self.uploads.values())
        assert self.allocated.isdisjoint(self.chunks)
        assert set(self.uploads) == {node.name for node in self.tree.uploads.entries}
        assert set(map(str, self.hidden)) == {node.name for node in self.tree.hidden.entries}
        for folder in (node for node in nodes if isinstance(node, Folder)):
            assert all(a.name < b.name for a, b in itertools.pairwise(folder.entries))
            assert all(child.parent is folder for child in folder.entries)
            if not folder.pending:
                assert folder.size == sum(child.size for child in folder.entries)
                assert folder.descendants == sum(map(node_count, folder.entries))
