"""What the gateway's routes share: a client of the cluster, and the way to answer in JSON."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import fastapi
import msgspec

from dfs.client.client import Client
from dfs.protocol.events import handle_name
from dfs.protocol.ports import Host
from dfs.protocol.requests import Request

T = TypeVar("T")

LOOK_SECONDS = 4.0

HANDLE = fastapi.Path(pattern="^[0-9a-f]{16}$")
MAX_NUMBER = 2**63 - 1
Number = Annotated[int, fastapi.Query(ge=0, le=MAX_NUMBER)]


class Core:
    def __init__(self, host: Host, namenode_url: str, folder: Path) -> None:
        self.host = host
        self.folder = folder  # For chunks that are on their way in.
        self.client = Client(host, namenode_url)

    async def look(self, request: Request[T], seconds: float = LOOK_SECONDS) -> T:
        """One try. A page that polls should say that the namenode is away, not wait for it."""
        return await self.client.call_once(request, seconds)


def reply(value: object, status: int = 200) -> fastapi.Response:
    return fastapi.Response(msgspec.json.encode(value), status, media_type="application/json")


def reply_with_handles(value: object) -> fastapi.Response:
    """A handle goes by its name, since JavaScript would round it as a number."""
    return reply(_named(msgspec.to_builtins(value)))


def _named(value: Any) -> Any:
    if isinstance(value, list):
        return [_named(item) for item in value]
    if isinstance(value, dict):
        return {
            key: handle_name(item)
            if key in ("handle", "chunk") and isinstance(item, int)
            else _named(item)
            for key, item in value.items()
        }
    return value
