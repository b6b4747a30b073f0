"""Just enough HTTP for a port that has no web server behind it: one request a connection."""

import asyncio
import http.client
import io
from typing import NamedTuple

from dfs.runtime import tls
from dfs.runtime.monitor import Monitor, Page
from dfs.runtime.network import MAX_HEAD_BYTES, header_credentials
from dfs.runtime.streams import SocketStream

TOO_LONG = Page(400, b"the request's headers are too long or too many\n")


class Head(NamedTuple):
    """A request's line and headers."""

    path: str
    query: str
    headers: http.client.HTTPMessage

    def header(self, name: str) -> str:
        return self.headers.get(name, "")


async def answer_get(stream: SocketStream, monitor: Monitor) -> None:
    """Answer a request for one of the monitor's pages."""
    page = TOO_LONG
    if head := await read_head(stream):
        page = await monitor.page(head.path, head.query, header_credentials(head.header))
    await send_page(stream, page)


async def read_head(stream: SocketStream) -> Head | None:
    """The stream's first four bytes have been peeked at, and are not read again."""
    head, buffer = b"", memoryview(bytearray(4096))
    async with asyncio.timeout(tls.GREETING_SECONDS):
        while b"\r\n\r\n" not in head and len(head) <= MAX_HEAD_BYTES:
            head += buffer[: await stream.receive_some(buffer)]
    line, _, rest = head.decode("latin-1").partition("\r\n")
    target = line.rpartition(" ")[0].rpartition(" ")[2]  # Between the method and the version.
    path, _, query = target.partition("?")
    try:
        headers = http.client.parse_headers(io.BytesIO(rest.encode("latin-1")))
    except http.client.HTTPException:
        return None
    return Head(path, query, headers) if len(head) <= MAX_HEAD_BYTES else None


async def send_page(stream: SocketStream, page: Page) -> None:
    await stream.send(
        f"HTTP/1.1 {page.status} {http.client.responses[page.status]}\r\nconnection: close\r\n"
        f"content-type: {page.media_type}\r\ncontent-length: {len(page.body)}\r\n\r\n".encode()
        + page.body
    )
