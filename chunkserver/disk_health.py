"""Noticing that the disk has gone bad, so that work can go round this server.

A process can answer every heartbeat while its disk is read-only, failing or hung. So all disk work
goes through here, where it is timed and its errors are seen, and a quiet disk is tested with a
small write now and then. The heartbeat tells the namenode what is wrong. Reads are always tried.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import ParamSpec, TypeVar

from dfs.protocol.errors import DfsError, DiskFailed, disk_trouble_kind
from dfs.protocol.messages.cluster import DiskTrouble
from dfs.protocol.ports import Disk, Host

P = ParamSpec("P")
T = TypeVar("T")

PROBE_FILE = "probe"
PROBE_HEARTBEATS = 2  # A disk is tested once it has gone this many heartbeats without a write.


class DiskHealth:
    """Runs the server's disk work, and judges from it whether the disk is working."""

    def __init__(self, host: Host, disk: Disk) -> None:
        self._host = host
        self._disk = disk
        self._numbers = itertools.count()
        self._under_way: dict[int, float] = {}  # When each piece of work began, oldest first.
        self._last_write_at = -math.inf  # When a write last succeeded.
        self._failure: DiskTrouble | None = None
        self._last_failure_at = -math.inf

    def trouble(self) -> DiskTrouble | None:
        """What is wrong with the disk just now, if anything."""
        return DiskTrouble("hung") if self.is_hung() else self._failure

    def require_responsive(self) -> None:
        """Raise if the disk hangs, so that the caller does not wait for it."""
        if self.is_hung():
            # Recording a failure has the probe clean up later, after the work that is refused now.
            self._failure = DiskTrouble("hung")
            raise DiskFailed(str(self._failure))

    def is_hung(self) -> bool:
        """Whether the disk has stopped answering.

        A disk that is only slow still finishes other writes while one waits. It counts as hung
        only once that one has waited for as long as a client retries.
        """
        now, timers = self._host.clock.now(), self._host.timers
        waited = now - next(iter(self._under_way.values()), now)
        return (
            min(waited, now - self._last_write_at) > timers.hung_disk_seconds
            or waited > timers.retry_seconds
        )

    async def read(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do disk work that changes nothing."""
        self._under_way[number := next(self._numbers)] = self._host.clock.now()
        try:
            return await self._disk.run(work, *args, **kwargs)
        finally:
            del self._under_way[number]

    async def write(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do disk work that changes something. A hung disk is given no more of it."""
        self.require_responsive()
        try:
            result = await self.read(work, *args, **kwargs)
        except OSError as error:
            self.note_failed_write(error)
            raise
        self._last_write_at = self._host.clock.now()
        return result

    def note_failed_write(self, error: OSError) -> None:
        """Hold an error from the operating system against the disk.

        Cairn's own errors do not count, since they are about one request or one replica.
        """
        if not isinstance(error, DfsError):
            self._failure = DiskTrouble(disk_trouble_kind(error), error.strerror or "")
            self._last_failure_at = self._host.clock.now()

    async def probe_forever(self, recover: Callable[[], Awaitable[None]]) -> None:
        """Test an idle or failed disk with a small write, and call `recover` once it works again.

        Only a probe ends a failure, and only when no write has failed for a while, because small
        writes may succeed while others fail.
        """
        clock, heartbeat = self._host.clock, self._host.timers.heartbeat_seconds
        quiet_seconds = PROBE_HEARTBEATS * heartbeat
        while True:
            if self._failure or clock.now() - self._last_write_at >= quiet_seconds:
                with contextlib.suppress(OSError):  # `write` has taken note of it.
                    await self.write(self._probe)
                    if self._failure and clock.now() - self._last_failure_at >= quiet_seconds:
                        await recover()
                        self._failure = None
            await asyncio.sleep(heartbeat)

    def _probe(self) -> None:
        with closing(self._disk.create(PROBE_FILE)) as file:
            file.write(0, b"Cairn writes this file to test the disk.\n")
            file.sync()
            file.read(0, 1)
