"""Pipes to a program, which end when the program does.

A pipe by itself stays open for as long as any process holds its other end, and that may be a child
that the program has left running in the background.
"""

import array
import fcntl
import os
import selectors
import subprocess
import termios
from collections.abc import Iterable, Iterator
from typing import IO

PIPE_BYTES = 64 << 10
EXIT_CHECK_SECONDS = 0.05


def read_until_exit(process: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> Iterator[bytes]:
    """All that was written to the pipe before the program exited."""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while process.poll() is None:
            if selector.select(EXIT_CHECK_SECONDS):
                if not (data := os.read(pipe.fileno(), PIPE_BYTES)):
                    return
                yield data
    fcntl.ioctl(pipe, termios.FIONREAD, unread := array.array("i", [0]))
    while unread[0] > 0 and (data := os.read(pipe.fileno(), unread[0])):
        unread[0] -= len(data)
        yield data


def write_until_exit(
    process: "subprocess.Popen[bytes]", pipe: IO[bytes], data: Iterable[bytes]
) -> Iterator[None]:
    """Write the data to the pipe, and yield after each write.

    Raises `BrokenPipeError` if the program exits before it has taken all of it.
    """
    os.set_blocking(pipe.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_WRITE)
        for piece in _gathered(data):
            rest = memoryview(piece)
            while rest:
                if process.poll() is not None:
                    raise BrokenPipeError
                if selector.select(EXIT_CHECK_SECONDS):
                    rest = rest[os.write(pipe.fileno(), rest) :]
                    yield


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, since a system call for each of a reducer's keys would be too many."""
    held: list[bytes] = []
    held_bytes = 0
    for piece in pieces:
        held.append(piece)
        if (held_bytes := held_bytes + len(piece)) >= PIPE_BYTES // 4:
            yield b"".join(held)
            held, held_bytes = [], 0
    yield b"".join(held)
