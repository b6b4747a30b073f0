"""A node's URL, which is the same for its two doors: frames and HTTP."""

import functools
from typing import NamedTuple
from urllib.parse import urlsplit

from dfs.protocol.errors import InvalidArgument
from dfs.runtime import sockets, tls


class Url(NamedTuple):
    """Where a node listens. The scheme says only whether it uses TLS."""

    scheme: str
    host: str
    port: int

    @property
    def address(self) -> str:
        return sockets.join_address(self.host, self.port)


@functools.lru_cache
def parse_url(url: str) -> Url:
    """Take a node's URL apart. Raises if it is none, or if the token may not be sent there."""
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
    return Url(parts.scheme, host, port)


def ca_for(url: str, ca: str) -> str:
    """The CA by which to check the node at this URL, or nothing if it is reached in clear."""
    if parse_url(url).scheme == "http":
        return ""
    if not ca:
        raise InvalidArgument(f"no CA to check {url} by; run `dfs connect`, or set DFS_CA_FILE")
    return ca
