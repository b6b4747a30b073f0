"""The ports: all that protocol code may know of the world.

Namenode, chunkserver and client reach clocks, networks and disks only through these, so the same
code runs on `dfs.runtime` and under the simulator. To wait they use `asyncio.sleep`, which
follows whichever event loop they run on.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from dfs.protocol.auth import Credentials, Principal
from dfs.protocol.events import EventLog
from dfs.protocol.failover import ActiveNamenodeFinder, split_urls
from dfs.protocol.requests import Request
from dfs.protocol.timers import Timers

P = ParamSpec("P")
T = TypeVar("T")

Bytes = bytes | bytearray | memoryview

# What an HTTP server offers: for each kind of request, the coroutine that answers it.
Routes = Mapping[type, Callable[[Any, Principal], Awaitable[object]]]


class Clock(Protocol):
    def now(self) -> float:
        """Seconds that only rise, for measuring periods within one process."""

    def wall(self) -> float:
        """Seconds since 1970, for times that are shown. It can step either way at any moment."""

    def uptime(self) -> float:
        """Seconds since the machine started, with those that it has slept. Nobody can set it."""

    def boot_id(self) -> str:
        """Names this run of the machine. Two uptimes can be compared only under the same one."""


class File(Protocol):
    """An open file. These calls block: make them inside `Disk.run`."""

    def read(self, offset: int, length: int) -> bytes:
        """Fewer bytes than asked for means that the file ends there."""

    def write(self, offset: int, data: Bytes) -> None: ...
    def size(self) -> int: ...
    def truncate(self, length: int) -> None: ...
    def sync(self) -> None: ...
    def close(self) -> None: ...


class Space(NamedTuple):
    capacity_bytes: int
    free_bytes: int


class Disk(Protocol):
    """One node's folder. Bytes survive a power cut once the file is synced, and names once their
    folder is. Failures are the usual `OSError`s."""

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do blocking work away from the event loop. Even if cancelled, this outlasts the work."""

    def open(self, name: str, *, writable: bool = False) -> File: ...
    def create(self, name: str) -> File:
        """Open an empty file, in place of any of that name."""

    def rename(self, name: str, new_name: str) -> None: ...
    def remove(self, name: str) -> None:
        """Remove the file, if there is one."""

    def make_folder(self, folder: str) -> None: ...
    def names(self, folder: str) -> list[str]: ...
    def sync_folder(self, folder: str) -> None: ...
    def space(self) -> Space: ...


class Stream(Protocol):
    """One TCP connection. A broken or stalled one raises `Unreachable`."""

    silence_seconds: float  # How long it may stall.

    async def send(self, data: Bytes) -> None: ...
    async def receive_into(self, buffer: memoryview) -> None:
        """Fill the whole buffer."""

    async def send_range(self, file: File, offset: int, length: int) -> None:
        """Send part of a file. Raises `Damaged` if the file is too short or cannot be read."""

    async def receive_range(
        self, file: File, offset: int, length: int, forward: "Stream | None" = None
    ) -> bytes:
        """Receive into a file, passing bytes on as they come. Returns their block checksums.

        If `forward` fails, receiving goes on, and the failure shows when `forward` is next used.
        """

    def is_idle(self) -> bool:
        """Whether it is still open, with nothing waiting to be read."""

    def close(self) -> None: ...


class Network(Protocol):
    async def call(
        self, url: str, request: Request[T], credentials: Credentials, timeout_seconds: float
    ) -> T:
        """Make one control call, over HTTP."""

    async def connect(self, address: str, silence_seconds: float) -> Stream: ...
    async def close(self) -> None: ...


@dataclass
class Host:
    """One process's share of the world."""

    name: str
    credentials: Credentials
    timers: Timers
    clock: Clock
    network: Network
    rng: Random
    events: EventLog
    may_lag: bool = False  # Whether its reads may be answered by a shadow.
    _finder: ActiveNamenodeFinder = field(default_factory=ActiveNamenodeFinder)

    async def call(self, url: str, request: Request[T], timeout_seconds: float | None = None) -> T:
        """`url` can be those of several namenodes, with commas between."""
        urls, seconds = split_urls(url) or [url], timeout_seconds or self.timers.silence_seconds

        def send(to: str) -> Awaitable[T]:
            return self.network.call(to, request.traced(), self.credentials, seconds)

        if len(urls) == 1:
            return await send(urls[0])
        return await self._finder.call(urls, send, self.timers.heartbeat_seconds / 2)

    def new_id(self) -> str:
        return self.rng.randbytes(12).hex()
