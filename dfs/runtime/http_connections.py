"""HTTP connections: uvicorn's protocol, with bounds on what a caller without the token can hold.

uvicorn alone would wait for ever for a request's head, and keep all of it in memory.
"""

import asyncio
import contextlib
import math
import socket
import ssl
from collections.abc import Awaitable, Callable
from urllib.parse import quote_from_bytes

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from dfs.protocol import frames
from dfs.protocol.tasks import cancel
from dfs.runtime import sockets
from dfs.runtime.network import MAX_HEAD_BYTES
from dfs.runtime.tls import GREETING_SECONDS

KEEP_ALIVE_SECONDS = 60  # Above our client's 5, so that it is the one to close idle connections.
STALL_SECONDS = 3600  # Within a request. Spark leaves its writes open and silent for long.
TOO_LONG = f"A request's line and headers may have at most {MAX_HEAD_BYTES} bytes."

# Takes over a connection that opens with a frame, and is given the bytes read so far.
FrameServer = Callable[[asyncio.Transport, bytes], Awaitable[None]]


class _Connection(HttpToolsProtocol):
    def __init__(self, config: uvicorn.Config, state: ServerState, takes_frames: bool) -> None:
        super().__init__(config, state, {})
        self.left: asyncio.Future[bytes] = (
            self.loop.create_future()
        )  # With a frame's start, if any.
        self._may_be_frame = takes_frames
        self._head_bytes = 0
        self._due = self.loop.time() + GREETING_SECONDS
        self._answering = False
        self._in_body = False
        self._stalled_at = math.inf

    def is_overdue(self) -> bool:
        if self._answering and self.flow.read_paused:  # The wait is of our own making.
            self._due = max(self._due, self.loop.time() + STALL_SECONDS)
        return self.loop.time() > min(self._due, self._stalled_at + STALL_SECONDS)

    def data_received(self, data: bytes) -> None:
        if self._may_be_frame and data.startswith(frames.MAGIC):
            self.transport.pause_reading()
            self.left.set_result(data)
            return
        self._may_be_frame = False
        self._head_bytes += len(data)
        super().data_received(data if self._in_body else _escaped(data))
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(TOO_LONG)

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(n) + len(v) for n, v in self.headers) > MAX_HEAD_BYTES:
            raise ValueError(TOO_LONG)  # The parser stops, and uvicorn answers with a 400.
        self._head_bytes, self._answering, self._in_body = 0, True, True
        self._due = self.loop.time() + STALL_SECONDS
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._answering:
            self._due = self.loop.time() + STALL_SECONDS
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        if self._answering:
            self._due = math.inf
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._answering = bool(self.pipeline)
        self._due = math.inf if self._answering else self.loop.time() + KEEP_ALIVE_SECONDS
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._stalled_at = self.loop.time()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stalled_at = math.inf
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.left.done():
            self.left.set_result(b"")


def _escaped(data: bytes) -> bytes:
    """Hadoop's Java client leaves names that are not ASCII unescaped in the request's line."""
    line, newline, rest = data.partition(b"\n")
    if line.isascii():
        return data
    return quote_from_bytes(line, bytes(range(128))).encode() + newline + rest


def _cancellable(app: ASGIApp) -> ASGIApp:
    """uvicorn would log a call that the server's end cuts short as a crash."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            await app(scope, receive, send)

    return answer


async def serve_app(
    listener: socket.socket,
    app: ASGIApp,
    context: Callable[[], ssl.SSLContext | None] = lambda: None,
    serve_frames: FrameServer | None = None,
    refuse: sockets.Serve | None = None,
) -> None:
    """Answer requests until cancelled."""
    loop, state = asyncio.get_running_loop(), ServerState()
    config = uvicorn.Config(
        _cancellable(app),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )

    async def serve_one(accepted: socket.socket) -> None:
        connection, tls = _Connection(config, state, bool(serve_frames)), context()
        try:
            transport, _ = await loop.connect_accepted_socket(
                lambda: connection,
                accepted,
                ssl=tls,
                ssl_handshake_timeout=GREETING_SECONDS if tls else None,
            )
        except OSError:
            return
        except asyncio.CancelledError:  # uvloop closes it in silence, though a call may have begun.
            connection.connection_lost(ConnectionAbortedError())
            raise
        with contextlib.ExitStack() as ending:
            ending.callback(transport.abort)
            ending.callback(state.connections.discard, connection)
            while not (connection.left.done() or connection.is_overdue()):
                await asyncio.wait([connection.left], timeout=GREETING_SECONDS / 4)
            if serve_frames and connection.left.done() and (start := connection.left.result()):
                await serve_frames(transport, start)

    try:
        await sockets.accept_forever(listener, serve_one, refuse)
    finally:
        if state.tasks:  # Their callers are gone, which most of them notice.
            await asyncio.wait(state.tasks, timeout=0.1)
        await cancel(*state.tasks)
