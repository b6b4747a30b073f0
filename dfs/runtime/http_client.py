"""The calling side of HTTP: one request at a time on each stream, and streams kept for the next.

httptools parses the replies. A general client such as httpx takes longer to import than the rest of
`dfs ls` takes to run, and several times as long over a call as the namenode that answers it.
"""

import asyncio
import contextlib
import functools
import time
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import httptools

from dfs.protocol.errors import InvalidArgument, Unreachable
from dfs.runtime import sockets, tls
from dfs.runtime.streams import SocketStream

IDLE_SECONDS = 5.0  # Any longer, and a firewall might have forgotten the connection.
MAX_IDLE_STREAMS = 64
RECEIVE_BYTES = 64 << 10


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def address(self) -> str:
        return sockets.join_address(self.host, self.port)


@functools.lru_cache
def parse_url(url: str) -> Url:
    """A node's URL, if the token may be sent there."""
    try:
        parts = urlsplit(url)
        usual_port = {"http": 80, "https": 443}[parts.scheme]
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or usual_port
    except (KeyError, ValueError):
        host = ""
    if not host or not host.isprintable():
        raise InvalidArgument(f"{url!r} is not a URL like http://127.0.0.1:7870")
    if parts.scheme == "http":
        tls.check_may_be_clear(host)
    return Url(parts.scheme, host, port, parts.path)


class Reply:
    """Its `on_` methods are the parser's to call."""

    def __init__(self) -> None:
        self.status = 0
        self.media_type = ""
        self.body = b""
        self.keep_alive = False
        self._pieces: list[bytes] = []

    async def read(self, stream: SocketStream, buffer: memoryview) -> None:
        self._parser = httptools.HttpResponseParser(self)
        try:
            while not self.status:
                self._parser.feed_data(buffer[: await stream.receive_some(buffer)])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise Unreachable(f"cannot reach {stream.address}: it does not speak HTTP") from None
        finally:
            del self._parser, self._pieces  # Or the body would wait for the cycle collector.

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.media_type = value.decode("latin-1")

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self.body, self.keep_alive = b"".join(self._pieces), self._parser.should_keep_alive()
        self.status = self._parser.get_status_code()


class HttpClient:
    def __init__(self, ca: str) -> None:
        tls.client_context(ca)  # A bad CA is refused at once.
        self._ca = ca
        self._idle: list[tuple[Url, SocketStream, float]] = []  # The latest used is the last.
        self._buffer = memoryview(bytearray(RECEIVE_BYTES))  # Parsed with no `await` between.

    async def request(
        self, url: str, path: str, body: bytes, headers: dict[str, str], timeout_seconds: float
    ) -> Reply:
        """POST the body or, if it is empty, GET. The headers' values must be quoted already."""
        where, reply = parse_url(url), Reply()
        target = quote(where.path + path, safe="/?&=%+")
        lines = [f"{'POST' if body else 'GET'} {target} HTTP/1.1", f"host: {where.address}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        head = "\r\n".join([*lines, f"content-length: {len(body)}\r\n\r\n"])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                stream = self._reuse(where) or await self._connect(url, timeout_seconds)
                stream.address, stream.silence_seconds = url, timeout_seconds
                try:
                    await stream.send(head.encode() + body)
                    await reply.read(stream, self._buffer)
                finally:
                    if reply.keep_alive:
                        self._idle.append((where, stream, time.monotonic()))
                    else:
                        stream.close()
                return reply
        raise sockets.unreachable(url, TimeoutError())

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _reuse(self, where: Url) -> SocketStream | None:
        idle, too_old = self._idle, time.monotonic() - IDLE_SECONDS
        while idle and (idle[0][2] < too_old or len(idle) > MAX_IDLE_STREAMS):
            idle.pop(0)[1].close()
        for index in reversed(range(len(idle))):
            if idle[index][0] == where:
                if (stream := idle.pop(index)[1]).is_idle():
                    return stream
                stream.close()
        return None

    async def _connect(self, url: str, seconds: float) -> SocketStream:
        where = parse_url(url)
        if where.scheme == "https" and not self._ca:
            raise InvalidArgument(f"no CA to check {url} by; run `dfs connect`, or set DFS_CA_FILE")
        return await tls.connect(
            where.address, seconds, self._ca if where.scheme == "https" else ""
        )
