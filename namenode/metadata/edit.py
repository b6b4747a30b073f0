"""The steps that changes to the metadata are made of. Only the rules take them."""

import functools

from dfs.protocol import paths
from dfs.protocol.messages.files import DEFAULT_GROUP, IfExists
from namenode.metadata.changes import LogEntry
from namenode.metadata.deferred import Busy
from namenode.metadata.nodes import Chunk, File, Folder, Node, attributes, dismantle, files_in
from namenode.metadata.state import Hidden, Metadata, Reason
from namenode.metadata.tree import Tree, plan_merge, require_paths_fit

MAX_NODES_DROPPED_AT_ONCE = 1000  # Replay depends on this number, so it is part of the format.


class Edit:
    """The metadata as a rule sees it, while one log entry is being applied."""

    def __init__(self, state: Metadata, entry: LogEntry) -> None:
        self.state = state
        self.tree = state.tree
        self.time = entry.time
        self.clock = entry.time if entry.clock is None else entry.clock
        self._is_format_1 = entry.clock is None

    def new_id(self) -> int:
        return self.new_ids(1)

    def new_ids(self, count: int) -> int:
        """Set aside ids in a row, and return the first."""
        self.state.steps += count
        self.state.next_id += count
        return self.state.next_id - count

    def new_folder(self, owner: str) -> Folder:
        return Folder(self.new_id(), "", attributes(owner, DEFAULT_GROUP, 0o755), self.time, None)

    def new_file(self, owner: str, replication: int, chunk_size: int) -> File:
        shared = attributes(owner, DEFAULT_GROUP, 0o644, replication, chunk_size)
        return File(self.new_id(), "", shared, self.time, None)

    def place(self, node: Node, path: str, tree: Tree | None = None) -> None:
        """Put a node at a vacant path, making the folders above it."""
        folder, missing = (tree or self.tree).vacancy(path)
        self.state.deferred.require_true_totals(node)
        require_paths_fit(node, path)
        for name in missing[:-1]:
            self.adopt(folder, made := self.new_folder(node.attributes.owner), name)
            folder = made
        self.adopt(folder, node, missing[-1])

    def adopt(self, folder: Folder, node: Node, name: str) -> None:
        """Move a node into a folder, under this name."""
        folder.adopt(node, name, self.time)
        self.note_arrival(node)

    def note_arrival(self, node: Node) -> None:
        """Tell the merge checks that are under way that this path is new. See `files/merges.py`."""
        for arrivals in self.state.arrivals.values():
            arrivals.append(node.path)

    def merge(self, node: Node, path: str, if_exists: IfExists) -> None:
        """Put a node at a path that may be taken: merge folders, and hide replaced files."""
        target = self.tree.find(path)
        if target is None:
            return self.place(node, path)
        self.require_may_merge(node, path)
        for moved, folder, name in plan_merge(node, target, if_exists):
            if old := folder.child(name):
                self.hide(old, "replaced")
            self.adopt(folder, moved, name)
        return None

    def require_may_merge(self, node: Node, path: str) -> None:
        """Raise for anything that stands in the way of a merge, apart from a clash of two names."""
        require_paths_fit(node, path)
        if path == "/" and isinstance(node, Folder) and node.child(self.tree.system.name):
            self.state.require_writable(paths.SYSTEM)

    def hide(self, node: Node, reason: Reason, path: str | None = None) -> None:
        """Take a node out of the namespace, and keep it until garbage collection purges it."""
        self.state.deferred.require_true_totals(node)
        path = path or node.path
        if paths.is_within(path, paths.UPLOADS):
            reason = "abandoned"  # It was never published, so nobody can want it back.
        position = self.state.position + 1
        hidden = Hidden(self.new_id(), path, reason, node.size, self.time, position, self.clock)
        self.state.hidden[hidden.id] = hidden
        self.tree.hidden.adopt(node, str(hidden.id), self.time)

    def hide_chunks(self, file: File, chunks: tuple[Chunk, ...], reason: Reason) -> None:
        """Hide chunks that a file is about to lose, as a file of their own."""
        hidden_file = self.new_file(file.attributes.owner, file.replication, file.chunk_size)
        self.set_chunks(hidden_file, chunks)
        self.hide(hidden_file, reason, file.path)

    def hidden_node(self, hidden_id: int) -> Node:
        if hidden_id not in self.state.hidden and self.state.deferred.notes:
            raise Busy("a merge may have yet to hide the file")  # Only a replay can be so early.
        return self.tree.get(f"{paths.HIDDEN}/{hidden_id}")

    def set_chunks(self, file: File, chunks: tuple[Chunk, ...]) -> None:
        """Change what a file is made of. A chunk that no file has any more is forgotten."""
        before, after = set(file.chunks), set(chunks)
        for chunk in chunks:
            if chunk not in before:
                chunk.set_files((*chunk.files, file))
                self.state.chunks.add(chunk)
                self.state.on_chunk(chunk.handle)
        for chunk in file.chunks:
            if chunk not in after:
                chunk.set_files(tuple(other for other in chunk.files if other is not file))
                if not chunk.files:
                    self.state.chunks.remove(chunk)
                    self.state.open_chunks.pop(chunk.handle, None)
                    self.state.appended_on.pop(chunk.handle, None)
                self.state.on_chunk(chunk.handle)
        file.set_chunks(chunks)

    def end_upload(self, upload_id: str) -> None:
        """Drop what is left in an upload's folder.

        Replicas of its unused handles become orphans.
        """
        folder = self.state.upload(upload_id)
        # The garbage collector takes a large tree apart in steps. Format 1 did it here, at once.
        is_large = folder.descendants > MAX_NODES_DROPPED_AT_ONCE and not self._is_format_1
        if is_large or any(file.chunks for file in files_in(folder)):
            self.hide(folder, "abandoned")
        else:
            folder.detach(self.time)
            dismantle(folder)
        for handle in sorted(self.state.uploads.pop(upload_id)):
            self.state.allocated.remove(handle)
            self.state.on_chunk(handle)


@functools.singledispatch
def rule(change: object, edit: Edit) -> None:
    """Make a change, by the function that is registered for its class."""
    raise NotImplementedError(change)
