"""The map from chunks to their replicas, packed so that millions fit in memory.

Nearly always a chunk has up to three replicas, all of one version and length. That is a row of 20
bytes in a page of neighbouring handles. Any other chunk is spelled out in a dict.

A *holder* is a number that stands for one session of one server. When the server registers again,
its old holder is retired, which takes one step however many replicas it had. Rows may still name a
retired holder, but it is ignored.
"""

import itertools
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping

from dfs.protocol.messages.chunks import ReplicaState
from namenode.metadata.packed_chunks import PAGE_BITS, PAGE_ROWS, ROW_MASK

_ROW = struct.Struct("5I")  # Version, length, and three holders or zeros.
_HOLDER = struct.Struct("I")
_EMPTY_PAGE = bytes(PAGE_ROWS * _ROW.size)
_FIRST_HOLDER = 1 << 30  # Unlike any length, so that a page can be searched for one as bytes.


class ReplicaMap:
    """Which holders have a replica of each chunk, and in what state."""

    def __init__(self) -> None:
        self._pages: dict[int, bytearray] = {}
        self._unusual: dict[int, dict[int, ReplicaState]] = {}
        self._numbers = itertools.count(_FIRST_HOLDER)
        self._current: set[int] = set()

    def new_holder(self, retiring: int = 0) -> int:
        self._current.discard(retiring)
        self._current.add(holder := next(self._numbers))
        return holder

    def get(self, handle: int) -> dict[int, ReplicaState]:
        if unusual := self._unusual.get(handle):
            return {holder: state for holder, state in unusual.items() if holder in self._current}
        page = self._pages.get(handle >> PAGE_BITS, _EMPTY_PAGE)
        version, length, *holders = _ROW.unpack_from(page, (handle & ROW_MASK) * _ROW.size)
        state = ReplicaState(handle, version, length)
        return {holder: state for holder in holders if holder in self._current}

    def set(self, handle: int, holder: int, replica: ReplicaState | None) -> ReplicaState | None:
        """Record a holder's replica, or with None that it has none. Return what it had before."""
        if replica and self._add_alike(holder, replica):
            return None
        replicas = self.get(handle)
        old = replicas.pop(holder, None)
        if old != replica:
            self._store(handle, replicas | {holder: replica} if replica else replicas)
        return old

    def tidy(self, handle: int) -> None:
        """Take retired holders out of a chunk's row."""
        self._store(handle, self.get(handle))

    def sweep(self, held: "Iterable[ServerReplicas]", *, tidy: bool) -> Iterator[int]:
        """The handles of all the chunks that any of these holders has, in one pass over the map.

        With `tidy`, retired holders are forgotten on the way. Only re-replication may ask for
        that, because it has to see what a server held before it registered again.
        """
        holders = [replicas.holder for replicas in held if replicas]
        has_retired = tidy and any(holder not in self._current for holder in holders)
        for handle in self.handles(holders) if holders else ():
            if has_retired:
                self.tidy(handle)
            yield handle

    def handles(self, holders: Collection[int], *, newest_first: bool = False) -> Iterator[int]:
        """The handles that any of these holders has, whether it is retired or not.

        If the map changes meanwhile, some can come twice.
        """
        needles, wanted = [_HOLDER.pack(holder) for holder in holders], set(holders)
        order, unusual = -1 if newest_first else 1, dict(self._unusual)
        for key in reversed(self._pages) if newest_first else list(self._pages):
            page = self._pages.get(key, _EMPTY_PAGE)
            if any(needle in page for needle in needles):
                rows = list(enumerate(_ROW.iter_unpack(page), start=key << PAGE_BITS))[::order]
                yield from (handle for handle, row in rows if not wanted.isdisjoint(row[2:]))
        unusual |= self._unusual
        for handle in list(unusual)[::order]:
            if not wanted.isdisjoint(unusual[handle]):
                yield handle

    def _add_alike(self, holder: int, replica: ReplicaState) -> bool:
        """The fast path for a block report: add a replica that is like the chunk's others.

        Return False, having changed nothing, in any other case.
        """
        page = self._pages.get(replica.handle >> PAGE_BITS)
        if not page or replica.damaged or replica.handle in self._unusual:
            return False
        at = (replica.handle & ROW_MASK) * _ROW.size
        version, length, first, second, third = _ROW.unpack_from(page, at)
        if third or holder in (first, second):
            return False
        if first and (version != replica.version or length != replica.length):
            return False
        _ROW.pack_into(page, at, replica.version, replica.length, holder, first, second)
        return True

    def _store(self, handle: int, replicas: dict[int, ReplicaState]) -> None:
        self._unusual.pop(handle, None)
        row, kinds = [0] * 5, set(replicas.values())
        if len(kinds) > 1 or len(replicas) > 3 or any(k.damaged for k in kinds):
            self._unusual[handle] = replicas
        elif kinds:
            alike = kinds.pop()
            row[: 2 + len(replicas)] = alike.version, alike.length, *replicas
        page = self._pages.setdefault(handle >> PAGE_BITS, bytearray(_EMPTY_PAGE))
        _ROW.pack_into(page, (handle & ROW_MASK) * _ROW.size, *row)
        if page == _EMPTY_PAGE:
            del self._pages[handle >> PAGE_BITS]


class ServerReplicas(Mapping[int, ReplicaState]):
    """A view of the map that shows one server's replicas, by handle."""

    def __init__(self, replicas: ReplicaMap, retiring: int = 0) -> None:
        self._map = replicas
        self.holder = replicas.new_holder(retiring)
        self.count = 0

    def __getitem__(self, handle: int) -> ReplicaState:
        return self._map.get(handle)[self.holder]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return self._map.handles([self.holder]) if self.count else iter(())

    def newest_first(self) -> Iterator[int]:
        return self._map.handles([self.holder], newest_first=True) if self.count else iter(())
