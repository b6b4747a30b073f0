"""The client's line to the cluster, and its one policy for passing faults: wait and try again."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from dfs.protocol.channels import Channels
from dfs.protocol.errors import DfsError, OutcomeUnknown, Unavailable, WrongCluster
from dfs.protocol.fetch import Fetcher
from dfs.protocol.messages.files import Mutating, Reading
from dfs.protocol.ports import Host
from dfs.protocol.push import WriteFailed
from dfs.protocol.requests import Request

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.005
MAX_IDLE_CHANNELS = 40  # A user's process may have only 128 descriptors, whatever the cluster.
MIN_TRIES = 3  # So that a process that was itself asleep does not give up on waking.


class ClusterConnection:
    def __init__(self, host: Host, url: str, near: str | None) -> None:
        self.host = host
        self.url = url
        self.near = near
        self.channels = Channels(host, MAX_IDLE_CHANNELS)
        self.fetcher = Fetcher(host, self.channels, near)
        self.excluded = self.fetcher.excluded

    async def call(self, request: Request[T], patience: "RetryBudget | None" = None) -> T:
        """Call the namenode. Every try of a change carries the same id, so one at most counts."""
        stamp = self.stamper(request)
        return await self.call_avoiding(lambda _: stamp(), patience)

    async def call_avoiding(
        self, request: Callable[[list[str]], Request[T]], patience: "RetryBudget | None" = None
    ) -> T:
        """Make each try from the servers that are being shunned by then."""
        patience = patience or RetryBudget(self)
        while True:
            try:
                return await self.host.call(self.url, request(self.excluded.servers()))
            except Unavailable as error:
                await patience.wait(error)

    def stamper(self, request: Request[T]) -> Callable[[], Request[T]]:
        """A function that readies the request for each try: a change gets its id and its age."""
        clock = self.host.clock
        # Too low an age could let a change run twice, so the larger of two clocks counts: the wall
        # clock can step back, and the uptime of a virtual machine can miss a suspension.
        began = clock.uptime(), clock.wall()

        def stamp() -> Request[T]:
            if isinstance(request, Mutating):
                request.request_id = request.request_id or self.host.new_id()
                request.age_seconds = max(clock.uptime() - began[0], clock.wall() - began[1])
            elif isinstance(request, Reading):
                request.may_lag = self.host.may_lag
            return request

        return stamp

    async def change(self, request: Mutating[T], path: str) -> T:
        """Like `call`, for a change that the user can see, and so must be told the truth about."""
        try:
            return await self.call(request)
        # A namenode that waits for a restore cannot log its refusal. So an earlier try may be in
        # the lost log, and a delayed one may reach the restored log.
        except (Unavailable, WrongCluster) as error:
            raise unknown_outcome(path, error) from error


class RetryBudget:
    """One operation's budget for passing faults, counted from the first."""

    def __init__(self, link: ClusterConnection, seconds: float | None = None) -> None:
        self._link = link
        self._seconds = link.host.timers.retry_seconds if seconds is None else seconds
        self._since = 0.0
        self._tries = 0
        self._last_fault = ""

    async def wait(self, error: DfsError) -> None:
        """Pause before the next try, or raise the error if it has gone on for too long."""
        host = self._link.host
        if isinstance(error, WriteFailed):
            self._link.excluded.blame(error.fault)
            self._last_fault = str(error)
        if not self._tries:
            self._since = host.clock.now()
        self._tries += 1
        waited = host.clock.now() - self._since
        if waited >= self._seconds and (self._tries >= MIN_TRIES or not self._seconds):
            if self._last_fault in str(error):
                raise error
            raise Unavailable(f"{error} ({self._last_fault})") from error
        host.events.emit("waiting", str(error), seconds=round(waited, 1))
        pause = min(
            FIRST_PAUSE_SECONDS * 2 ** min(self._tries, 20), host.timers.heartbeat_seconds / 2
        )
        await asyncio.sleep(pause * host.rng.uniform(0.5, 1))


def unknown_outcome(path: str, cause: DfsError) -> OutcomeUnknown:
    return OutcomeUnknown(f"{path}: the change may or may not have been made: {cause}")


@contextlib.contextmanager
def naming_path(path: str) -> Iterator[None]:
    """See that an error says which file it is about."""
    try:
        yield
    except DfsError as error:
        if not str(error).startswith(("/", path)):
            error.args = (f"{path}: {error}",)
        raise
