"""The network port: control calls over HTTP, and streams over TCP.

A client that can reach only the gateway has both relayed by it; `relay.py` is the other end.
"""

import contextlib
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote, unquote

from dfs.protocol.auth import Credentials
from dfs.protocol.channels import Channel
from dfs.protocol.errors import ProtocolError
from dfs.protocol.ports import Stream
from dfs.protocol.requests import PROTOCOL_VERSION, Request, decode_reply, encode, tag_of
from dfs.runtime import tls
from dfs.runtime.http_client import HttpClient, Reply, parse_url

T = TypeVar("T")

CALL_PATH = f"/cairn/v{PROTOCOL_VERSION}"
MEDIA_TYPE = "application/vnd.cairn+msgpack"
USER_HEADER = "cairn-user"
MAX_HEAD_BYTES = 64 << 10  # A request's line and headers.
RELAY_HEADER = "cairn-relay-to"
RELAY_SECONDS_HEADER = "cairn-relay-seconds"


class Relay(Request[None], tag="Relay"):
    """The first frame to a gateway. Once it is answered, the connection leads to `address`."""

    credentials: Credentials
    address: str


def credential_headers(credentials: Credentials) -> dict[str, str]:
    return {
        "authorization": f"Bearer {quote(credentials.token, errors='replace')}",
        USER_HEADER: quote(credentials.user, errors="replace"),
    }


def header_credentials(header: Callable[[str], str]) -> Credentials:
    token = header("authorization").removeprefix("Bearer ")
    return Credentials(unquote(token), unquote(header(USER_HEADER)))


class RealNetwork:
    def __init__(self, ca: str = "") -> None:
        self.ca = ca
        self._http = HttpClient(ca)

    async def call(
        self, url: str, request: Request[T], credentials: Credentials, timeout_seconds: float
    ) -> T:
        path, headers = f"{CALL_PATH}/{tag_of(request)}", credential_headers(credentials)
        reply = await self.exchange(url, path, encode(request), headers, timeout_seconds)
        if reply.media_type != MEDIA_TYPE:
            raise ProtocolError(
                f"{url} answered with HTTP {reply.status}, not as this release of Cairn"
            )
        return decode_reply(request, reply.body)

    async def exchange(
        self, url: str, path: str, body: bytes, headers: dict[str, str], timeout_seconds: float
    ) -> Reply:
        """POST the body or, if it is empty, GET."""
        headers = headers | {"content-type": MEDIA_TYPE}
        return await self._http.request(url, path, body, headers, timeout_seconds)

    async def connect(self, address: str, silence_seconds: float) -> Stream:
        return await tls.connect(address, silence_seconds, self.ca)

    async def close(self) -> None:
        self._http.close()


class RelayedNetwork(RealNetwork):
    """Everything goes to the gateway, which passes it on."""

    def __init__(self, ca: str, gateway_url: str, credentials: Credentials) -> None:
        super().__init__(ca)
        self._url = gateway_url
        self._credentials = credentials

    async def exchange(
        self, url: str, path: str, body: bytes, headers: dict[str, str], timeout_seconds: float
    ) -> Reply:
        onward = {RELAY_HEADER: quote(url), RELAY_SECONDS_HEADER: str(timeout_seconds)}
        # A little longer than the gateway waits, so that the error names the node at fault.
        return await super().exchange(self._url, path, body, headers | onward, timeout_seconds + 1)

    async def connect(self, address: str, silence_seconds: float) -> Stream:
        url = parse_url(self._url)
        ca = self.ca if url.scheme == "https" else ""
        stream = await tls.connect(url.address, silence_seconds, ca)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(stream.close)
            await Channel(stream).call(Relay(self._credentials, address))
            on_failure.pop_all()
        stream.address = f"{address} (through the gateway)"
        return stream
