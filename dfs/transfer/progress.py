"""How far a copy has come, and what it did in the end."""

import threading
from collections.abc import Callable

import msgspec

Progress = Callable[[int, int], None]  # Bytes done, and bytes in all.


class Copied(msgspec.Struct):
    files: int
    size: int
    skipped: int = 0  # Files that were there already, which the other two leave out.


def counting(progress: Progress | None, total: int) -> Callable[[int], None]:
    """A function that any thread can tell of more bytes done."""
    done, lock = 0, threading.Lock()

    def advance(size: int) -> None:
        nonlocal done
        with lock:
            done += size
            if progress:
                progress(done, total)

    advance(0)
    return advance
