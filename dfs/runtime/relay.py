"""The gateway's end of a `RelayedNetwork`: calls and streams passed on to the cluster's nodes.

It relays only for a holder of the token, and only to addresses that the cluster itself lists. The
node at the far end checks the caller's token again, and sees the caller's name.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote

import fastapi
from starlette.types import ASGIApp, Receive, Scope, Send

from dfs.protocol import frames
from dfs.protocol.auth import authenticate
from dfs.protocol.channels import IDLE_SECONDS, MAX_HELLO_BYTES
from dfs.protocol.errors import DfsError, ProtocolError, Unreachable
from dfs.protocol.messages.cluster import GetClusterStatus
from dfs.protocol.requests import decode, encode_reply, request_decoder
from dfs.protocol.tasks import cancel, result_or_error
from dfs.runtime import sockets, tls, vitals
from dfs.runtime.http_server import answering, check_version, offered_credentials, read_body
from dfs.runtime.network import (
    RELAY_HEADER,
    RELAY_SECONDS_HEADER,
    RealNetwork,
    Relay,
    credential_headers,
)
from dfs.runtime.streams import PIECE_BYTES

if TYPE_CHECKING:
    from dfs.runtime.host import NodeConfig

PREFIX = "/cairn/"
MAX_CALL_SECONDS = 3600.0
LOOK_UP_SECONDS = 0.2  # The least time between two askings for the cluster's addresses.
KNOWN_SECONDS = 60.0  # After this long they are asked for even if the one wanted is among them.

# Given a path, the answer that its callers understand while the gateway stops, if not a plain 503.
Refusal = Callable[[str, DfsError], fastapi.Response | None]
_Ends = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Relayer:
    def __init__(self, config: "NodeConfig") -> None:
        self._config = config
        self._host = config.host()
        self._scheme = config.namenode_url.partition(":")[0]
        self._urls: set[str] = set()
        self._looked_up_at = -math.inf
        self._looking_up = asyncio.Lock()
        self._relays = request_decoder([Relay])

    def before(self, app: ASGIApp, refuse: Refusal | None) -> ASGIApp:
        """Put the relay in front of the gateway's own application."""
        calls = answering(self._pass_call)

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["path"].startswith(PREFIX):
                return await calls(scope, receive, send)
            with contextlib.ExitStack() as counted:
                try:
                    counted.enter_context(self._config.monitor.call("web"))
                except Unreachable as error:
                    refusal = (refuse and refuse(scope["path"], error)) or _try_later(error)
                    return await refusal(scope, receive, send)
                return await app(scope, receive, send)

        return route

    async def pass_stream(self, transport: asyncio.Transport, start: bytes) -> None:
        near = _adopt(transport, start)
        try:
            far = await self._open(near[0])
        except DfsError as error:
            _reply(near[1], error)
        else:
            _reply(near[1], None)
            with contextlib.ExitStack() as ending:
                ending.callback(far[1].transport.abort)
                await _join(near, far)
        near[1].close()  # What is buffered goes first.
        with contextlib.suppress(OSError):
            await asyncio.wait_for(near[1].wait_closed(), tls.GREETING_SECONDS)

    async def _pass_call(self, http: fastapi.Request) -> fastapi.Response:
        credentials, path = offered_credentials(http), http.scope["path"]
        authenticate(credentials, self._host.credentials.token)
        try:
            url = unquote(http.headers[RELAY_HEADER])
            seconds = min(MAX_CALL_SECONDS, float(http.headers[RELAY_SECONDS_HEADER]))
        except (KeyError, ValueError):
            raise ProtocolError(
                "that is the gateway; give it as --gateway or DFS_GATEWAY"
            ) from None
        if path == vitals.VITALS_PATH:
            path, body = f"{path}?{http.url.query}", b""
        else:
            check_version(path)
            if not path.split("/", 3)[3].isidentifier():
                raise ProtocolError("no such call")
            body = await read_body(http)
        network = cast(RealNetwork, self._host.network)
        with self._config.monitor.call("relay"):
            await self._check_is_ours(url)
            reply = await network.exchange(
                url, path, body, credential_headers(credentials), seconds
            )
        return fastapi.Response(reply.body, reply.status, media_type=reply.media_type or None)

    async def _open(self, reader: asyncio.StreamReader) -> _Ends:
        try:
            async with asyncio.timeout(tls.GREETING_SECONDS):
                header = await reader.readexactly(frames.HEADER.size)
                length, checksum = frames.parse_header(header, MAX_HELLO_BYTES)
                body = frames.check_body(await reader.readexactly(length), checksum)
        except DfsError:
            raise
        except (OSError, EOFError):
            raise ProtocolError("malformed frame: it was cut short") from None
        request = decode(body, self._relays)
        assert isinstance(request, Relay)
        authenticate(request.credentials, self._host.credentials.token)
        await self._check_is_ours(f"{self._scheme}://{request.address}")
        (host, port), ca = sockets.split_address(request.address), self._config.keys.ca
        if not ca:
            tls.check_may_be_clear(host)
        try:
            async with asyncio.timeout(self._host.timers.suspect_after_seconds):
                return await asyncio.open_connection(
                    host,
                    port,
                    ssl=tls.client_context(ca) if ca else None,
                    limit=PIECE_BYTES,
                )
        except OSError as error:
            raise sockets.unreachable(request.address, error) from None

    async def _check_is_ours(self, url: str) -> None:
        """While no namenode answers, what was last heard stands."""
        host, namenodes = self._host, self._config.namenode_url
        if url in namenodes.split(","):
            return
        if url not in self._urls or host.clock.now() - self._looked_up_at > KNOWN_SECONDS:
            async with self._looking_up:
                if host.clock.now() - self._looked_up_at > LOOK_UP_SECONDS:
                    status = await result_or_error(
                        host.call(namenodes, GetClusterStatus(), vitals.ASK_SECONDS)
                    )
                    if not isinstance(status, DfsError):
                        self._urls = set(await vitals.directory(host, namenodes, status))
                    self._looked_up_at = host.clock.now()
        if url not in self._urls:
            raise Unreachable(f"the gateway does not relay to {url}: it is no node of this cluster")


def _try_later(error: DfsError) -> fastapi.Response:
    return fastapi.Response(f"{error}\n", 503, {"retry-after": "1"}, "text/plain")


def _reply(writer: asyncio.StreamWriter, result_or_error: DfsError | None) -> None:
    if not writer.is_closing():
        writer.write(frames.frame(encode_reply(result_or_error)))


def _adopt(transport: asyncio.Transport, start: bytes) -> _Ends:
    reader = asyncio.StreamReader(PIECE_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    reader.feed_data(start)
    if transport.is_closing():
        protocol.connection_lost(None)
    else:
        transport.resume_reading()
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def _join(near: _Ends, far: _Ends) -> None:
    """Copy both ways until one end leaves, or both have long been silent."""
    loop = asyncio.get_running_loop()
    moved_at = loop.time()

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal moved_at
        with contextlib.suppress(OSError):
            while (data := await reader.read(PIECE_BYTES)) and not writer.is_closing():
                moved_at = loop.time()
                writer.write(data)
                await writer.drain()

    pumps = [loop.create_task(pump(a[0], b[1])) for a, b in ((near, far), (far, near))]
    try:
        while (left := moved_at + IDLE_SECONDS - loop.time()) > 0:
            done, _ = await asyncio.wait(pumps, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return
    finally:
        await cancel(*pumps)
