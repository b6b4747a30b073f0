"""Running out of file descriptors, and still being able to say so.

A process that has none left cannot accept a connection, so from outside it would look dead. A node
therefore holds a few spare ones. It gives one up to accept a caller, and tells that caller why it
cannot be served.
"""

import contextlib
import errno
import os
import resource
import time
from collections.abc import Iterator

SPARE_DESCRIPTORS = 10
KEPT_FOR_PAGES = 2  # Of those, what no connection gets, since /metrics has to open files.
SHORTAGE_SECONDS = 2.0  # How long after a failure the node still counts as short of them.
MAX_LIMIT = 1 << 20  # Linux's usual most. Some programs walk through every possible descriptor.
MACOS_LIMIT = 10240  # There, the hard limit is infinite, and a soft one above this may be refused.

_spares: list[int] = []
_short_until = 0.0
_process = "this process"


def prepare_node(name: str) -> None:
    """Raise this process's limit as far as it may be raised, and put the spares aside."""
    global _process
    _process = name
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (MAX_LIMIT, MACOS_LIMIT):
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < limit:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            break
    restock()


def is_shortage(error: OSError) -> bool:
    return error.errno in (errno.EMFILE, errno.ENFILE)


def note_shortage() -> None:
    """Record that a descriptor could not be had, so that /readyz says so for a moment."""
    global _short_until
    _short_until = time.monotonic() + SHORTAGE_SECONDS


def explanation(subject: str = "") -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (
        f"{subject or _process} is out of file descriptors (its limit is {limit}); "
        "raise the limit, with `ulimit -n` or LimitNOFILE"
    )


def obstacle() -> str | None:
    """The reason for /readyz, if a descriptor cannot be had, or could not a moment ago."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if is_shortage(error):
            note_shortage()
    return explanation("it") if time.monotonic() < _short_until else None


def has_spare() -> bool:
    return len(_spares) > KEPT_FOR_PAGES


def give_up_spare() -> None:
    """Free one descriptor. Call `restock` when it is no longer needed."""
    os.close(_spares.pop())


def restock() -> None:
    """Take back as many of the spares as can be had."""
    with contextlib.suppress(OSError):
        while len(_spares) < SPARE_DESCRIPTORS:
            _spares.append(os.open(os.devnull, os.O_RDONLY))


@contextlib.contextmanager
def spares_lent() -> Iterator[None]:
    """Free all the spares, for work that opens a few files and does not wait in between."""
    while _spares:
        give_up_spare()
    try:
        yield
    finally:
        restock()
