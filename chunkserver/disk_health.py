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
PROBE_HEARTBEATS = 2  # How long a disk may go without a write before it is tested.


class DiskHealth:
    def __init__(self, host: Host, disk: Disk) -> None:
        self._host = host
        self._disk = disk
        self._numbers = itertools.count()
        self._under_way: dict[int, float] = {}  # When each piece of work began, oldest first.
        self._wrote_at = -math.inf  # When a write last succeeded.
        self._failure: DiskTrouble | None = None
        self._failed_at = -math.inf

    def trouble(self) -> DiskTrouble | None:
        """What is wrong with the disk just now, if anything."""
        return DiskTrouble("hung") if self.is_hung() else self._failure

    def require_responsive(self) -> None:
        if self.is_hung():
            self._failure = DiskTrouble("hung")  # What is refused now is cleared up afterwards.
            raise DiskFailed(str(self._failure))

    def is_hung(self) -> bool:
        """A disk that is only slow still finishes other writes while one waits."""
        now, timers = self._host.clock.now(), self._host.timers
        waited = now - next(iter(self._under_way.values()), now)
        return (
            min(waited, now - self._wrote_at) > timers.hung_disk_seconds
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
        """Do disk work that changes something. None is added to what a hung disk already holds."""
        self.require_responsive()
        try:
            result = await self.read(work, *args, **kwargs)
        except OSError as error:
            self.note_failed_write(error)
            raise
        self._wrote_at = self._host.clock.now()
        return result

    def note_failed_write(self, error: OSError) -> None:
        """Errors of Cairn's own are about one request or one replica, and not about the disk."""
        if not isinstance(error, DfsError):
            self._failure = DiskTrouble(disk_trouble_kind(error), error.strerror or "")
            self._failed_at = self._host.clock.now()

    async def probe_forever(self, recover: Callable[[], Awaitable[None]]) -> None:
        """Only a probe ends a failure, and not at once: small writes may work while others fail."""
        clock, heartbeat = self._host.clock, self._host.timers.heartbeat_seconds
        quiet_seconds = PROBE_HEARTBEATS * heartbeat
        while True:
            if self._failure or clock.now() - self._wrote_at >= quiet_seconds:
                with contextlib.suppress(OSError):  # `write` has taken note of it.
                    await self.write(self._probe)
                    if self._failure and clock.now() - self._failed_at >= quiet_seconds:
                        await recover()
                        self._failure = None
            await asyncio.sleep(heartbeat)

    def _probe(self) -> None:
        with closing(self._disk.create(PROBE_FILE)) as file:
            file.write(0, b"Cairn writes this file to test the disk.\n")
            file.sync()
            file.read(0, 1)
