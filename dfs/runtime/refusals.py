"""Telling a caller that this node is out of file descriptors, in whichever protocol it speaks.

The connection has one of the node's few spare descriptors, so it gets one answer and little time.
The monitor's pages are still served, which is how `doctor` and /readyz learn the cause.
"""

import asyncio
import contextlib
import socket

from dfs.protocol import frames
from dfs.protocol.errors import DfsError
from dfs.protocol.framed_stream import FramedStream
from dfs.protocol.requests import encode_reply
from dfs.runtime import descriptors, small_http, tls
from dfs.runtime.http_headers import (
    INTERNAL_ERROR_TYPE,
    INTERNAL_PREFIX,
    RELAY_HEADER,
    Page,
    header_credentials,
)
from dfs.runtime.keys import Keys
from dfs.runtime.monitor import PATHS, Monitor
from dfs.runtime.streams import SocketStream

FIRST_BYTE_SECONDS = 0.1
ANSWER_SECONDS = 2.0


async def refuse(
    connection: socket.socket, keys: Keys, monitor: Monitor, kind: type[DfsError]
) -> None:
    """Answer one caller with an error of this kind, or with a page, and close the connection."""
    error = kind(descriptors.explanation())

    async def answer(stream: SocketStream) -> None:
        if (await stream.peek(4)).startswith(frames.MAGIC):
            await FramedStream(stream).reply(error)
        else:
            await stream.send(small_http.page_bytes(await _page(stream, monitor, error)))
        # Closing with bytes unread would reset the connection, and could lose the answer.
        buffer = memoryview(bytearray(1 << 16))
        while True:
            await stream.receive_some(buffer)

    with connection, contextlib.suppress(OSError):  # The caller's leaving, and timeouts.
        async with asyncio.timeout(ANSWER_SECONDS):
            while not await _has_spoken(connection):
                if not descriptors.has_spare():  # An idle caller must not keep others waiting.
                    return
            await tls.serve_stream(connection, answer, keys.context)


async def _page(stream: SocketStream, monitor: Monitor, error: DfsError) -> Page:
    if not (head := await small_http.read_head(stream)):
        return small_http.TOO_LONG
    if head.path in PATHS and not head.header(RELAY_HEADER):
        # Without the query, which would have it try to reach the other nodes.
        return await monitor.page(head.path, "", header_credentials(head.header))
    if head.path.startswith(INTERNAL_PREFIX):
        return Page(503, encode_reply(error), INTERNAL_ERROR_TYPE)
    return Page(503, f"{error}\n".encode())


async def _has_spoken(connection: socket.socket) -> bool:
    """Wait a moment for the caller's first bytes, and return whether they have come."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), FIRST_BYTE_SECONDS)
    finally:
        loop.remove_reader(connection.fileno())
    return ready.is_set()
