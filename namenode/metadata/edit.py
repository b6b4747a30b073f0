"""The steps that changes to the metadata are made of. Only the rules take them."""

import functools

from dfs.wire import paths
from dfs.wire.messages.files import DEFAULT_GROUP, IfExists
from namenode.metadata.changes import Entry
from namenode.metadata.nodes import Chunk, File, Folder, Node, attributes, dismantle, files_in
from namenode.metadata.state import Hidden, Reason, State
from namenode.metadata.tree import Tree, check_fits, plan_merge


class Edit:
    def __init__(self, state: State, entry: Entry) -> None:
        self.state = state
        self.tree = state.tree
        self.time = entry.time
        self.clock = entry.time if entry.clock is None else entry.clock

    def new_id(self) -> int:
        self.state.steps += 1
        self.state.next_id += 1
        return self.state.next_id - 1

    def new_folder(self, owner: str) -> Folder:
        return Folder(self.new_id(), "", attributes(owner, DEFAULT_GROUP, 0o755), self.time, None)

    def new_file(self, owner: str, replication: int, chunk_size: int) -> File:
        shared = attributes(owner, DEFAULT_GROUP, 0o644, replication, chunk_size)
        return File(self.new_id(), "", shared, self.time, None)

    def place(self, node: Node, path: str, tree: Tree | None = None) -> None:
        """Put a node at a vacant path, making the folders above it."""
        folder, missing = (tree or self.tree).vacancy(path)
        check_fits(node, path)
        for name in missing[:-1]:
            folder.adopt(made := self.new_folder(node.attributes.owner), name, self.time)
            folder = made
        folder.adopt(node, missing[-1], self.time)

    def merge(self, node: Node, path: str, if_exists: IfExists) -> None:
        target = self.tree.find(path)
        if target is None:
            return self.place(node, path)
        check_fits(node, path)
        if target is self.tree.root and isinstance(node, Folder):
            for child in node.children:
                self.state.check_writable(f"/{child.name}")
        for moved, folder, name in plan_merge(node, target, if_exists):
            if old := folder.child(name):
                self.hide(old, "replaced")
            folder.adopt(moved, name, self.time)
        return None

    def hide(self, node: Node, reason: Reason, path: str | None = None) -> None:
        path = path or node.path
        if paths.is_within(path, paths.UPLOADS):
            reason = "abandoned"  # It was never published, so nobody can want it back.
        position = self.state.position + 1
        hidden = Hidden(self.new_id(), path, reason, node.size, self.time, position, self.clock)
        self.state.hidden[hidden.id] = hidden
        self.tree.hidden.adopt(node, str(hidden.id), self.time)

    def keep(self, file: File, chunks: tuple[Chunk, ...], reason: Reason) -> None:
        """Hide chunks that a file is about to lose, as a file of their own."""
        keeper = self.new_file(file.attributes.owner, file.replication, file.chunk_size)
        self.set_chunks(keeper, chunks)
        self.hide(keeper, reason, file.path)

    def hidden_node(self, hidden_id: int) -> Node:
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
                self.state.on_chunk(chunk.handle)
        file.set_chunks(chunks)

    def end_upload(self, upload_id: str) -> None:
        folder = self.state.upload(upload_id)
        if any(file.chunks for file in files_in(folder)):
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
