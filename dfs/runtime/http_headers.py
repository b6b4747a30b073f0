"""The parts of HTTP that Cairn's clients and servers must agree on. It needs no library."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, unquote

from dfs.protocol.auth import Credentials

MAX_HEAD_BYTES = 64 << 10  # A request's line and headers.
USER_HEADER = "cairn-user"

# All under this path is between Cairn's own processes, and is understood by every release: a node's
# vitals, and errors as MessagePack, with this media type.
INTERNAL_PREFIX = "/cairn/"
INTERNAL_ERROR_TYPE = "application/vnd.cairn+msgpack"

# These ask a gateway to fetch the vitals of the node at this URL, and to wait so long for them.
RELAY_HEADER = "cairn-relay-to"
RELAY_SECONDS_HEADER = "cairn-relay-seconds"


class Page(NamedTuple):
    """A whole HTTP response."""

    status: int
    body: bytes
    media_type: str = "text/plain; charset=utf-8"


def credential_headers(credentials: Credentials) -> dict[str, str]:
    return {
        "authorization": f"Bearer {quote(credentials.token, errors='replace')}",
        USER_HEADER: quote(credentials.user, errors="replace"),
    }


def header_credentials(header: Callable[[str], str]) -> Credentials:
    """The credentials that a request offers, given a function that looks up its headers."""
    token = re.sub("(?i)^bearer ", "", header("authorization"))
    return Credentials(unquote(token), unquote(header(USER_HEADER)))
