"""Telling a caller that this node is out of file descriptors, in whichever protocol it speaks.

The connection has one of the node's few spare descriptors, so it gets one answer and little time.
The monitor's pages are still served, which is how `doctor` and /readyz learn the cause.
"""

import asyncio
import contextlib
import socket
from typing import TYPE_CHECKING

from dfs.protocol import frames
from dfs.protocol.channels import Channel
from dfs.protocol.errors import NotActive, Unreachable
from dfs.protocol.requests import encode_reply
from dfs.runtime import descriptors, monitor, small_http, tls
from dfs.runtime.network import CALL_PATH, MEDIA_TYPE, RELAY_HEADER, header_credentials
from dfs.runtime.streams import SocketStream

if TYPE_CHECKING:
    from dfs.runtime.host import NodeConfig

FIRST_BYTE_SECONDS = 0.1
ANSWER_SECONDS = 2.0


async def refuse(connection: socket.socket, config: "NodeConfig") -> None:
    async def answer(stream: SocketStream) -> None:
        if (await stream.peek(4)).startswith(frames.MAGIC):
            await Channel(stream).reply(Unreachable(descriptors.explanation()))
        else:
            await small_http.send_page(stream, await _page(stream, config))
        # Closing with bytes unread would reset the connection, and could lose the answer.
        buffer = memoryview(bytearray(1 << 16))
        while True:
            await stream.receive_some(buffer)

    with connection, contextlib.suppress(OSError):  # The caller's leaving, and timeouts.
        async with asyncio.timeout(ANSWER_SECONDS):
            while not await _has_spoken(connection):
                if not descriptors.has_spare():  # An idle caller must not keep others waiting.
                    return
            await tls.serve_stream(connection, answer, config.keys.context)


async def _page(stream: SocketStream, config: "NodeConfig") -> monitor.Page:
    if not (head := await small_http.read_head(stream)):
        return small_http.TOO_LONG
    if head.path in monitor.PATHS and not head.header(RELAY_HEADER):
        # Without the query, which would have it try to reach the other nodes.
        return await config.monitor.page(head.path, "", header_credentials(head.header))
    cause = descriptors.explanation()
    if not (head.path.startswith(CALL_PATH) or head.header(RELAY_HEADER)):
        return monitor.Page(503, f"{cause}\n".encode())
    # Callers try the other namenodes on this kind, and do not take it for "no cluster answers".
    return monitor.Page(503, encode_reply(NotActive(cause)), MEDIA_TYPE)


async def _has_spoken(connection: socket.socket) -> bool:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), FIRST_BYTE_SECONDS)
    finally:
        loop.remove_reader(connection.fileno())
    return ready.is_set()
