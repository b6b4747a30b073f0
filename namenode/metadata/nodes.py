"""Folders, files and chunks, as the namenode holds them.

There can be millions, so they are lean: attributes are shared, a folder is one sorted list, and a
tuple of one is stored as the thing itself. Python's cycle collector is not told of them, as each of
its passes would stop the namenode. So whoever drops a node calls `dismantle`.
"""

import bisect
import functools
import operator
from collections.abc import Iterator

import msgspec

from dfs.wire.messages.chunks import FIRST_VERSION

_NAME = operator.attrgetter("name")


class Attributes(msgspec.Struct, frozen=True, gc=False):
    owner: str
    group: str
    mode: int
    replication: int = 0  # Only of a file,
    chunk_size: int = 0  # like this.

    def changed(self, **changes: object) -> "Attributes":
        return attributes(*msgspec.structs.astuple(msgspec.structs.replace(self, **changes)))


attributes = functools.lru_cache(maxsize=4096)(Attributes)


class Chunk(msgspec.Struct, eq=False, gc=False):
    handle: int
    version: int  # The committed one. A replica below it is stale.
    length: int  # Exact unless the chunk is open.
    reserved: int  # The highest version number that has been tried.
    open: bool = False  # A primary may have appended since `length` was logged.
    users: "File | tuple[File, ...]" = ()

    @property
    def files(self) -> "tuple[File, ...]":
        """More than one after a snapshot."""
        return self.users if isinstance(self.users, tuple) else (self.users,)

    def set_files(self, files: "tuple[File, ...]") -> None:
        self.users = files[0] if len(files) == 1 else files

    @property
    def replication(self) -> int:
        if isinstance(self.users, File):
            return self.users.attributes.replication
        return max((file.replication for file in self.users), default=0)


def new_chunk(handle: int, length: int) -> Chunk:
    return Chunk(handle, FIRST_VERSION, length, reserved=FIRST_VERSION)


class Node(msgspec.Struct, eq=False, gc=False):
    id: int
    name: str
    attributes: Attributes
    mtime: float
    parent: "Folder | None"

    @property
    def size(self) -> int:
        """Of all the files from here down, as far as the log knows."""
        raise NotImplementedError

    @property
    def path(self) -> str:
        names, node = [], self
        while node.parent:
            names.append(node.name)
            node = node.parent
        return "/" + "/".join(filter(None, [node.name, *reversed(names)]))

    def note_growth(self, size: int) -> None:
        folder = self.parent
        while folder and size:
            folder.total += size
            folder = folder.parent

    def detach(self, time: float) -> None:
        if self.parent:
            self.note_growth(-self.size)
            del self.parent.children[self.parent.position(self.name)]
            self.parent.mtime, self.parent = time, None


class File(Node):
    content: Chunk | tuple[Chunk, ...] = ()

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        return self.content if isinstance(self.content, tuple) else (self.content,)

    def set_chunks(self, chunks: tuple[Chunk, ...]) -> None:
        before = self.size
        self.content = chunks[0] if len(chunks) == 1 else chunks
        self.note_growth(self.size - before)

    @property
    def size(self) -> int:
        if isinstance(self.content, Chunk):
            return self.content.length
        return sum(chunk.length for chunk in self.content)

    @property
    def replication(self) -> int:
        return self.attributes.replication

    @property
    def chunk_size(self) -> int:
        return self.attributes.chunk_size


class Folder(Node):
    children: list[Node] = []  # In the order of their names.
    total: int = 0

    @property
    def size(self) -> int:
        return self.total

    def position(self, name: str) -> int:
        """Where a child of this name is, or would be."""
        if not self.children or self.children[-1].name < name:  # Uploads come in order.
            return len(self.children)
        return bisect.bisect_left(self.children, name, key=_NAME)

    def child(self, name: str) -> Node | None:
        at, children = self.position(name), self.children
        return children[at] if at < len(children) and children[at].name == name else None

    def page(self, after: str, count: int) -> list[Node]:
        first = bisect.bisect_right(self.children, after, key=_NAME)
        return self.children[first : first + count]

    def adopt(self, node: Node, name: str, time: float) -> None:
        node.detach(time)
        node.name, node.parent = name, self
        self.children.insert(self.position(name), node)
        node.note_growth(node.size)
        self.mtime = time


def walk(top: Node) -> Iterator[Node]:
    """Every node from `top` down, in order, each folder before its contents."""
    stack = [top]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Folder):
            stack += reversed(node.children)


def files_in(top: Node) -> Iterator[File]:
    return (node for node in walk(top) if isinstance(node, File))


def dismantle(top: Node) -> None:
    """Cut the links that point both ways, so that the memory is freed."""
    stack = [top]
    while stack:
        if isinstance(node := stack.pop(), Folder):
            stack += node.children
            node.children = []
        elif isinstance(node, File):
            node.content = ()
