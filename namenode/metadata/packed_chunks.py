"""The chunk table, packed so that millions of chunks fit in memory.

Handles are given out in sequence, so short lists of neighbours hold them more cheaply than a dict.
"""

from collections.abc import Iterator

from namenode.metadata.nodes import Chunk

PAGE_BITS = 5
PAGE_ROWS = 1 << PAGE_BITS
ROW_MASK = PAGE_ROWS - 1
_EMPTY: list[Chunk | None] = [None] * PAGE_ROWS


class ChunkTable:
    """Every chunk that belongs to a file, by handle. It is used like a dict."""

    def __init__(self) -> None:
        self._pages: dict[int, list[Chunk | None]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, handle: int) -> bool:
        return self._pages.get(handle >> PAGE_BITS, _EMPTY)[handle & ROW_MASK] is not None

    def __iter__(self) -> Iterator[int]:
        return (chunk.handle for chunk in self.values())

    def __reversed__(self) -> Iterator[int]:
        return (c.handle for page in reversed(self._pages.values()) for c in page[::-1] if c)

    def values(self) -> Iterator[Chunk]:
        """Every chunk. The table may change while the caller goes through them."""
        return (chunk for page in list(self._pages.values()) for chunk in page if chunk)

    def get(self, handle: int) -> Chunk | None:
        return self._pages.get(handle >> PAGE_BITS, _EMPTY)[handle & ROW_MASK]

    def add(self, chunk: Chunk) -> None:
        key, row = chunk.handle >> PAGE_BITS, chunk.handle & ROW_MASK
        if (page := self._pages.get(key)) is None:
            page = self._pages[key] = _EMPTY.copy()
        self._count += page[row] is None
        page[row] = chunk

    def remove(self, chunk: Chunk) -> None:
        page = self._pages[key := chunk.handle >> PAGE_BITS]
        page[chunk.handle & ROW_MASK] = None
        self._count -= 1
        if not any(page):
            del self._pages[key]
