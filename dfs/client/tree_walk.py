"""The one walk through a tree of folders, whether in the cluster, on a local disk or elsewhere."""

from collections.abc import Iterable
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class TreeWalk(Generic[T]):
    """Visits a tree depth first, with each folder before its contents.

    The caller lists the folders, so it can wait for a listing in its own way, or skip a folder:

        walk = TreeWalk([top])
        for entry in walk:
            if entry.is_folder:
                walk.visit_next(children_of(entry))
    """

    def __init__(self, tops: Iterable[T]) -> None:
        self._waiting: list[T] = []  # A stack: the next entry to visit is the last.
        self.visit_next(tops)

    def visit_next(self, entries: Iterable[T]) -> None:
        """Visit these entries, in their order, before any others that are waiting."""
        self._waiting += reversed(list(entries))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._waiting:
            raise StopIteration
        return self._waiting.pop()
