"""The line to the job master, whose address changes whenever it restarts."""

from typing import TypeVar

from dfs.client.client import Client
from dfs.protocol.errors import ProtocolError, Unavailable
from dfs.protocol.messages.cluster import GetClusterInfo
from dfs.protocol.requests import Request
from mapreduce.protocol.messages import SERVICE

T = TypeVar("T")


class JobMasterLink:
    def __init__(self, client: Client, url: str | None = None) -> None:
        self._client = client
        self._url = url

    async def call(self, request: Request[T], patience_seconds: float | None = None) -> T:
        """Every call to the job master is safe to repeat, so this waits out a restart."""
        host, patience = self._client.host, self._client.retry_budget(patience_seconds)
        while True:
            try:
                if not self._url:
                    self._url = (await self._client.call_once(GetClusterInfo())).services.get(
                        SERVICE
                    )
                if not self._url:
                    raise Unavailable("none has announced itself")
                return await host.call(self._url, request)
            except (Unavailable, ProtocolError) as error:  # Its old port may be another's by now.
                self._url = None
                advice = "see `dfs cluster status`"
                await patience.wait(Unavailable(f"no job master answers ({error}); {advice}"))
