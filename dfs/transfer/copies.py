"""Copying trees between stores: in parallel, verified, and file by file, so that it can be resumed.

A file that is already there is skipped only if its bytes are the same. What cannot be copied is
named at the end, and does not hold up the rest.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from dfs.client.client import batches
from dfs.client.writes import SMALL_CHUNKS_PER_BATCH
from dfs.protocol import paths
from dfs.protocol.errors import (
    AlreadyExists,
    Conflict,
    Damaged,
    DfsError,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
)
from dfs.protocol.tasks import map_concurrently
from dfs.runtime.threads import in_thread
from dfs.transfer.digests import WHOLE, Digest, likely_part_sizes
from dfs.transfer.progress import Copied, Progress, counting
from dfs.transfer.stores import PIECE_BYTES, Cairn, Entry, Local, Store, joined, part_bytes

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILES_IN_FLIGHT = 16
LARGE_FILES_IN_FLIGHT = 3  # Each from another store can hold two chunks in memory.
BATCHES_IN_FLIGHT = 2
PROBLEMS_SHOWN = 10
MARKER = "_SUCCESS"  # It tells readers that a job's output is whole, so it goes last.


@dataclass
class Source:
    store: Store
    pattern: str
    contents: bool = False  # It was written with a / at its end.


@dataclass
class Item:
    store: Store
    entry: Entry
    place: str
    present: Entry | None = None  # What is at `place` now.
    inside: bool = False  # `place` lies below the target as it was named.


class Copy:
    def __init__(self, fs: "FileSystem", target: Store, overwrite: bool) -> None:
        self._fs = fs
        self._target = target
        self._overwrite = overwrite
        self._problems: list[DfsError] = []
        self._stopped = threading.Event()
        self._advance = counting(None, 0)

    def run(self, tops: list[Item], progress: Progress | None = None) -> Copied:
        """Copy each file or tree to exactly its place."""
        items = [
            item for tree in self._each(tops, self._plan, SMALL_FILES_IN_FLIGHT) for item in tree
        ]
        files = [item for item in items if not item.entry.is_folder]
        self._advance = counting(progress, sum(item.entry.size for item in files))
        folders = {item.place for item in items if item.entry.is_folder and not item.present}
        folders |= {paths.parent(top.place) for top in tops if not top.entry.is_folder}
        for folder in sorted(folders):
            self._target.mkdir(folder)
        sent = self._files([item for item in files if paths.name(item.place) != MARKER])
        if not self._problems:
            sent += self._files([item for item in files if paths.name(item.place) == MARKER])
        self._raise_problems()
        sizes = [size for size in sent if size is not None]
        return Copied(len(sizes), sum(sizes), len(sent) - len(sizes))

    def _each(self, items: list[T], work: Callable[[T], R], limit: int) -> list[R]:
        async def one(item: T) -> R:
            return await in_thread(lambda: work(item), self._stopped.set)

        return self._fs.run(map_concurrently(items, one, limit=limit))

    def _raise_problems(self) -> None:
        if self._problems:
            lines = sorted(map(str, self._problems))
            if len(lines) > PROBLEMS_SHOWN:
                lines[PROBLEMS_SHOWN:] = [f"... and {len(lines) - PROBLEMS_SHOWN} more"]
            raise type(self._problems[0])("\n".join(lines))

    # Planning

    def placed(self, sources: Sequence[Source], place: str, into: bool) -> list[Item]:
        """One folder becomes `place` even if that exists, or a second run would nest it."""
        found = [(source, entry) for source in sources for entry in _matching(source)]
        present = self._target.find(place)
        tops = []
        for source, entry in found:
            inside = into or len(found) > 1 or entry.path != source.pattern
            if not entry.is_folder:
                inside = inside or bool(present and present.is_folder)
            elif source.contents and entry.path == source.pattern:
                inside = False
            if inside and present and not present.is_folder:
                raise NotAFolder(f"{self._target.url(place)}: is a file, not a folder to copy into")
            name = paths.name(entry.path) if inside else ""
            if self._can_name(source.store, entry, name, place):
                tops.append(Item(source.store, entry, joined(place, name), inside=inside))
        for twice, count in Counter(top.place for top in tops).most_common(1):
            if count > 1:
                raise InvalidArgument(f"{self._target.url(twice)}: two sources would go there")
        return tops

    def _plan(self, top: Item) -> list[Item]:
        """`top` and all below it that can go to its place, each folder before its contents."""
        top.present = (self._target.find_inside if top.inside else self._target.find)(top.place)
        if not self._fits(top):
            return []
        if not top.entry.is_folder:
            return [top]
        items = self._tree(top)
        if top.present:
            wanted = [item.place for item in items]
            taken = {entry.path: entry for entry in self._target.existing(top.place, wanted)}
            for item in items:
                item.present = taken.get(item.place)
        blocked: set[str] = set()
        for item in items:
            if paths.parent(item.place) in blocked or not self._fits(item):
                blocked.add(item.place)
        return [top, *(item for item in items if item.place not in blocked)]

    def _tree(self, top: Item) -> list[Item]:
        prefix = paths.join(top.entry.path, "") if top.entry.path else ""
        files: dict[str, Entry] = {}
        folders: dict[str, Entry] = {}
        for entry in top.store.below(top.entry.path):
            name = entry.path.removeprefix(prefix) or ("" if entry.is_folder else "/")
            if name and self._can_name(top.store, entry, name, top.place):
                (folders if entry.is_folder else files)[name] = entry
                while (name := name.rpartition("/")[0]) and name not in folders:
                    folders[name] = Entry(prefix + name, True)
        for entry in (files[name] for name in files.keys() & folders.keys() if files[name].size):
            url = top.store.url(entry.path)
            self._problems.append(IsAFolder(f"{url}: not copied, as a folder has the same name"))
        entries = sorted((files | folders).items())
        return [Item(top.store, entry, joined(top.place, name)) for name, entry in entries]

    def _can_name(self, store: Store, entry: Entry, name: str, place: str) -> bool:
        """A key can be any text, such as `../x`, which must not lead outside the target."""
        try:
            paths.split(f"/{name}")
            store.check(entry.path)
            self._target.check(joined(place, name))
        except InvalidArgument as error:
            url, cause = store.url(entry.path), str(error).rpartition(": ")[2]
            self._problems.append(InvalidArgument(f"{url!r}: not copied: {cause}"))
            return False
        return True

    def _fits(self, item: Item) -> bool:
        if not item.present or item.present.is_folder == item.entry.is_folder:
            return True
        url = self._target.url(item.place)
        self._problems.append(
            IsAFolder(f"{url}: is a folder, which a file cannot replace")
            if item.present.is_folder
            else NotAFolder(f"{url}: is a file or a link, which a folder cannot replace")
        )
        return False

    # Copying. All of it runs in threads.

    def _files(self, items: list[Item]) -> list[int | None]:
        """For each, in any order, how many bytes were sent, or None if it was left."""
        batched = self._target.batched_bytes([item.place for item in items]) if items else -1
        tiny = batches([i for i in items if i.entry.size <= batched], SMALL_CHUNKS_PER_BATCH)
        small = [i for i in items if batched < i.entry.size <= PIECE_BYTES]
        large = [i for i in items if i.entry.size > PIECE_BYTES]
        return [
            *itertools.chain(*self._each(list(tiny), self._batch, BATCHES_IN_FLIGHT)),
            *self._each(small, self._file, SMALL_FILES_IN_FLIGHT),
            *self._each(large, self._file, LARGE_FILES_IN_FLIGHT),
        ]

    def _batch(self, items: list[Item]) -> list[int | None]:
        def load(item: Item) -> bytes | None:
            digest = Digest(likely_part_sizes(item.entry))
            return b"".join(self._verified(item, digest)) if self._wanted(item) else None

        assert isinstance(self._target, Cairn)
        contents = self._each(items, load, SMALL_FILES_IN_FLIGHT // BATCHES_IN_FLIGHT)
        loaded = [(i, data) for i, data in zip(items, contents, strict=True) if data is not None]
        if loaded:
            replacing = any(item.present for item, _ in loaded)
            self._target.write_batch({item.place: data for item, data in loaded}, replacing)
        return [None if data is None else len(data) for data in contents]

    def _file(self, item: Item) -> int | None:
        if not self._wanted(item):
            return None
        if isinstance(item.store, Local) and isinstance(self._target, Cairn):
            source = item.entry.path
            return self._target.write_local(source, item.place, self._overwrite, self._sent)
        part_sizes = likely_part_sizes(item.entry)
        if self._target.has_etags:
            part_sizes += [WHOLE if item.entry.size <= PIECE_BYTES else part_bytes(item.entry.size)]
        digest = Digest(part_sizes)
        pieces = self._verified(item, digest)
        self._target.write(item.place, item.entry.size, pieces, self._overwrite)
        if not self._target.checks_itself:
            written = self._target.find(item.place)
            if not (written and self._holds(self._target, written, digest)):
                url = self._target.url(item.place)
                raise Damaged(f"{url}: is not what was sent; copy it again with -f")
        return digest.size

    def _wanted(self, item: Item) -> bool:
        if item.present and self._same(item, item.present):
            self._advance(item.entry.size)
            return False
        if item.present and not self._overwrite:
            url = self._target.url(item.place)
            self._problems.append(AlreadyExists(f"{url}: exists and differs; use -f to replace it"))
            return False
        return True

    def _verified(self, item: Item, digest: Digest) -> Iterator[bytes]:
        """The source's bytes. If they prove wrong, it raises before they can be published."""
        for piece in self._read(item.store, item.entry, digest):
            yield piece
            self._advance(len(piece))
        if not (item.store.checks_itself or self._holds(item.store, item.entry, digest)):
            source = item.store.url(item.entry.path)
            raise Conflict(f"{source}: changed while it was being read; copy it again")

    def _same(self, item: Item, present: Entry) -> bool:
        if item.entry.is_size_known and item.entry.size != present.size:
            return False
        sides = [(item.store, item.entry), (self._target, present)]
        (store, entry), (far_store, far) = sides[::-1] if item.entry.etag else sides
        return self._holds(far_store, far, self._digest(store, entry, likely_part_sizes(far)))

    def _holds(self, store: Store, entry: Entry, digest: Digest) -> bool:
        if digest.explains(entry.etag):
            return True
        return self._digest(store, entry, []).sha256.digest() == digest.sha256.digest()

    def _digest(self, store: Store, entry: Entry, part_sizes: list[int]) -> Digest:
        digest = Digest(part_sizes)
        for _ in self._read(store, entry, digest):
            pass
        return digest

    def _read(self, store: Store, entry: Entry, digest: Digest) -> Iterator[bytes]:
        for piece in store.read(entry):
            self._check_running()
            digest.update(piece)
            yield piece

    def _sent(self, size: int) -> None:
        self._check_running()
        self._advance(size)

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise DfsError("the copy was stopped")


def _matching(source: Source) -> list[Entry]:
    literal = source.store.find(source.pattern)
    if literal and source.contents and not literal.is_folder:
        raise NotAFolder(f"{source.store.url(literal.path)}: is a file; leave out the / at its end")
    if found := [literal] if literal else source.store.glob(source.pattern):
        return found
    raise NotFound(f"{source.store.url(source.pattern)}: no such file or folder")
