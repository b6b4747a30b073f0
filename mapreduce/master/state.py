"""What the job master's request handlers and its jobs share."""

import asyncio
import contextlib
from collections.abc import Callable

from dfs.client.client import Client
from dfs.protocol.ports import Disk, Host
from mapreduce.master.locality import LocalityPolicy
from mapreduce.master.scheduler import Scheduler

MIN_LOST_SECONDS = 3.0


class JobMasterState:
    def __init__(
        self, host: Host, disk: Disk, namenode_url: str, locality_policy: LocalityPolicy
    ) -> None:
        self.host = host
        self.disk = disk
        self.client = Client(host, namenode_url)
        # Giving up a worker too soon only repeats some work, so this is far less than `dead`.
        self.lost_seconds = max(host.timers.suspect_after_seconds, MIN_LOST_SECONDS)
        self.scheduler = Scheduler(host.events, self.lost_seconds, locality_policy)
        self.jobs_by_worker: dict[
            str, list[str]
        ] = {}  # The jobs of which each worker has anything.
        self._change = asyncio.Event()

    def changed(self) -> None:
        """Fill any free slots, and let all who wait look again."""
        self.scheduler.assign(self.host.clock.now())
        self._change.set()
        self._change = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        """Wait for the condition, but no longer than this."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._change.wait()
