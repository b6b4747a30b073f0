"""What all of the gateway's routes share."""

from pathlib import Path
from typing import TypeVar

from dfs.client.client import Client
from dfs.protocol.ports import Host
from dfs.protocol.requests import Request

T = TypeVar("T")

POLL_TIMEOUT_SECONDS = 4.0

MAX_NUMBER = 2**63 - 1  # The largest that a message can carry.


class GatewayContext:
    """The gateway's way to the cluster: a client, and a folder for data in transit."""

    def __init__(self, host: Host, namenode_url: str, folder: Path) -> None:
        self.host = host
        self.folder = folder  # Where the chunks of uploads wait until they are stored.
        self.client = Client(host, namenode_url)

    async def ask_once(self, request: Request[T], seconds: float = POLL_TIMEOUT_SECONDS) -> T:
        """Ask the namenode without retrying.

        A page that polls should say that the namenode is away, and not wait for it.
        """
        return await self.client.call_once(request, seconds)
