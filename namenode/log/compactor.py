"""Making a checkpoint's pages in a child process.

That takes a second copy of the metadata, and seconds of work. So the namenode is spared both, and
the memory goes back to the system afterwards. The child only reads.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import AsyncGenerator

import msgspec

from dfs.protocol.errors import Damaged, DfsError, Failure
from dfs.protocol.records import read_record, record_header
from dfs.protocol.requests import encode
from dfs.runtime.threads import in_thread
from namenode.log.checkpoints import compact
from namenode.log.databases import database_at
from namenode.log.sql import SqlLogStore

_Message = bytes | Failure | None  # A page, an error, or the end.


async def compact_apart(url: str, role_seconds: float, through: int) -> AsyncGenerator[bytes, None]:
    """Run `compact` in a child process, and give the pages that it sends back."""
    command = [sys.executable, "-P", "-m", __name__]

    def start() -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise DfsError(f"no process can be started to make a checkpoint: {error}") from None

    with await in_thread(start) as child:
        output = child.stdout
        assert child.stdin and output

        def receive() -> _Message:
            body = None
            with contextlib.suppress(Damaged):  # The child died in the middle of a message.
                body = read_record(output.read)
            if body is None:
                raise DfsError("the process that makes checkpoints has died; is memory short?")
            message: _Message = msgspec.msgpack.decode(body, type=_Message)
            return message

        try:
            with child.stdin:  # The URL may hold a password, so it is no argument.
                child.stdin.write(encode([url, role_seconds, through]))
            while (message := await in_thread(receive, child.kill)) is not None:
                if isinstance(message, Failure):
                    raise message.error()
                yield message
        finally:
            child.kill()
            await in_thread(child.wait)


async def _main(url: str, role_seconds: float, through: int) -> None:
    """The child's side: write each page, or an error, to standard output."""

    def send(message: _Message) -> None:
        sys.stdout.buffer.write(record_header(body := encode(message)) + body)
        sys.stdout.buffer.flush()

    try:
        async for page in compact(SqlLogStore(database_at(url, role_seconds)), through):
            send(page)
    except DfsError as error:
        send(error.failure())
    send(None)


if __name__ == "__main__":
    os.nice(10)
    for quiet_end in (signal.SIGPIPE, signal.SIGINT):
        signal.signal(quiet_end, signal.SIG_DFL)
    asyncio.run(_main(*msgspec.msgpack.decode(sys.stdin.buffer.read())))
