"""Reporting the errors of background work, which has no caller to raise them to."""

from collections.abc import Awaitable

from chunkserver.space import DiskSpace
from dfs.protocol.ports import Host


class Complaints:
    """Turns errors into events, with one event for an error that keeps repeating."""

    def __init__(self, host: Host, space: DiskSpace) -> None:
        self._host = host
        self._space = space
        self.latest = ""  # Cleared whenever the namenode answers a heartbeat.

    def report(self, error: OSError) -> None:
        if str(error) != self.latest:
            self.latest = str(error)
            self._host.events.emit("trouble", self.latest)

    async def attempt(self, disk_work: Awaitable[None]) -> None:
        """Do disk work that will be tried again later if it fails.

        A failure is not reported while the heartbeats already say what is wrong with the disk.
        """
        try:
            await disk_work
        except OSError as error:
            if not self._space.trouble():
                self.report(error)
