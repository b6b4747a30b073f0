"""How far a copy has come, and what it did in the end."""

from collections.abc import Callable

import msgspec

Progress = Callable[[int, int], None]  # Called with the bytes done, and the bytes in all.


class Copied(msgspec.Struct):
    """The result of a copy: how many files it copied, and their size in bytes."""

    files: int
    size: int
    skipped: int = 0  # Files that were there already. They do not count in `files` or `size`.


class ProgressCounter:
    """Adds up the bytes that a copy has dealt with, and reports each new sum to `progress`."""

    def __init__(self, progress: Progress | None, total_bytes: int) -> None:
        self._progress = progress
        self._total_bytes = total_bytes
        self._done_bytes = 0
        self.add(0)

    def add(self, more_bytes: int) -> None:
        self._done_bytes += more_bytes
        if self._progress:
            self._progress(self._done_bytes, self._total_bytes)
