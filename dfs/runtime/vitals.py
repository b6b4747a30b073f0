"""Finding a cluster's nodes, and asking each how it is.

The question is a plain GET and the answer JSON, so that they outlive any protocol version.
"""

from collections.abc import Sequence
from typing import cast
from urllib.parse import urlencode

import msgspec

from dfs.protocol.errors import AccessDenied, DfsError, ProtocolError
from dfs.protocol.messages.cluster import ClusterStatus, ServerStatus
from dfs.protocol.ports import Host
from dfs.protocol.requests import Request, decode_reply
from dfs.protocol.tasks import map_concurrently, result_or_error
from dfs.runtime.network import MEDIA_TYPE, RealNetwork, credential_headers

VITALS_PATH = "/cairn/vitals"
ASK_SECONDS = 4.0
MAX_ASKED_AT_ONCE = 64


class Vitals(msgspec.Struct, kw_only=True):
    id: str
    role: str
    release: str
    protocol: int
    time: float
    obstacle: str | None  # Why it is not ready.
    folder: str
    disk: str  # The same for nodes whose folders are on one file system.
    capacity_bytes: int
    free_bytes: int
    certificate_expires: float | None
    tokens: int  # Two during a rotation.
    members: dict[str, str]  # The addresses of the nodes that report to it alone, by id.
    beside: str | None = None  # For a worker, the id of the chunkserver on its machine.
    unreachable: dict[str, str] = {}  # Of the URLs that it was asked to try, with the cause.


class _Brief(Request[None], tag="_Brief"):
    """Stands for the request when a gateway answers in a node's place, with an error."""


async def ask(host: Host, url: str, reach: Sequence[str] = ()) -> Vitals:
    """`reach` are the URLs of other nodes, which this one is to try in its turn."""
    path = f"{VITALS_PATH}?{urlencode({'reach': reach}, doseq=True)}"
    seconds = ASK_SECONDS * (2 + len(reach) // MAX_ASKED_AT_ONCE if reach else 1)
    headers = credential_headers(host.credentials)
    reply = await cast(RealNetwork, host.network).exchange(url, path, b"", headers, seconds)
    if reply.media_type == MEDIA_TYPE:
        decode_reply(_Brief(), reply.body)
    if reply.status == 403:
        raise AccessDenied(f"{url} refused the token")
    try:
        return msgspec.json.decode(reply.body, type=Vitals)
    except ValueError:
        raise ProtocolError(f"{url} does not answer as this release of Cairn") from None


async def ask_all(
    host: Host, urls: Sequence[str], reach: Sequence[str] = ()
) -> dict[str, Vitals | DfsError]:
    answers = await map_concurrently(
        urls, lambda url: result_or_error(ask(host, url, reach)), limit=MAX_ASKED_AT_ONCE
    )
    return dict(zip(urls, answers, strict=True))


def members(status: ClusterStatus) -> list[ServerStatus]:
    """The chunkservers, less those that were drained and then stopped."""
    return [s for s in status.servers if s.state == "live" or not s.draining or s.in_use]


async def directory(host: Host, namenode_url: str, status: ClusterStatus | None) -> dict[str, str]:
    """What to call each node, by its URL. Without a `status`, only the namenodes are known."""
    names = dict.fromkeys(namenode_url.split(","), "namenode")
    if not status:
        return names
    scheme = namenode_url.partition(":")[0]
    # A namenode learns a server's address from its report.
    names |= {f"{scheme}://{s.peer.address}": s.peer.id for s in members(status) if s.peer.address}
    services = {url: name for name, url in status.services.items() if url.startswith(f"{scheme}:")}
    names = names | services | names
    for answer in (await ask_all(host, list(services))).values():
        if isinstance(answer, Vitals):
            names |= {f"{scheme}://{address}": name for name, address in answer.members.items()}
    return names
