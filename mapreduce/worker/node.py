"""A worker's side of the conversation with the job master.

A worker decides nothing and remembers nothing across a restart. It says what it holds, does what
the answer tells it, and reports each attempt's end until it is heard.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Protocol

from dfs.client.connection import ClusterConnection
from dfs.protocol.errors import AccessDenied, DfsError
from dfs.protocol.ports import Host
from dfs.protocol.tasks import cancel
from mapreduce.link import MasterLink
from mapreduce.messages import Heartbeat, Orders, Report, WorkerInfo
from mapreduce.spec import JobSpec, Outcome, Progress, TaskAssignment


class Runner(Protocol):
    """What runs attempts: real processes, or the simulator's stand-ins."""

    async def run(self, spec: JobSpec, order: TaskAssignment) -> Outcome:
        """If cancelled, it stops the attempt before it returns."""

    def progress(self, order: TaskAssignment) -> Progress: ...
    async def drop(self, job: str) -> None: ...


class Worker:
    def __init__(self, host: Host, namenode_url: str, info: WorkerInfo, runner: Runner) -> None:
        self._host = host
        self._master = MasterLink(ClusterConnection(host, namenode_url, info.near))
        self._info = info
        self._runner = runner
        self._specs: dict[str, JobSpec] = {}
        self._attempts: dict[str, tuple[TaskAssignment, asyncio.Task[None]]] = {}
        self.joined = asyncio.Event()
        self.heard_at = -math.inf  # When the job master last answered.

    async def run(self) -> None:
        try:
            while True:
                progress = {n: self._runner.progress(o) for n, (o, _) in self._attempts.items()}
                beat = Heartbeat(self._info, progress, list(self._specs))
                try:
                    orders = await self._master.call(beat, math.inf)
                except AccessDenied:
                    raise
                except DfsError as error:
                    self._host.events.emit("heartbeat failed", str(error))
                    await asyncio.sleep(self._host.timers.heartbeat_seconds)
                else:
                    self.joined.set()
                    self.heard_at = self._host.clock.now()
                    await self._obey(orders)
        finally:
            await self._stop(lambda _: True)

    async def _obey(self, orders: Orders) -> None:
        await self._stop(lambda order: order.attempt in orders.stop or order.job in orders.drop)
        for job in orders.drop:
            await self._runner.drop(job)
            del self._specs[job]
            self._host.events.emit("job dropped", task=job)
        self._specs |= orders.specs
        for order in orders.start:
            self._attempts[order.attempt] = order, asyncio.create_task(self._attempt(order))

    async def _stop(self, chosen: Callable[[TaskAssignment], bool]) -> None:
        names = [name for name, (order, _) in self._attempts.items() if chosen(order)]
        await cancel(*(self._attempts.pop(name)[1] for name in names))

    async def _attempt(self, order: TaskAssignment) -> None:
        """It stays on the list until the job master, having had the report, says to stop it."""
        self._host.events.emit("attempt started", task=order.attempt)
        outcome = await self._runner.run(self._specs[order.job], order)
        self._host.events.emit(
            "attempt ended", outcome.error.rpartition("\n")[2], task=order.attempt
        )
        try:
            await self._master.call(Report(outcome), math.inf)
        except DfsError as error:
            failed = Outcome(order.job, order.attempt, error=f"its report was refused: {error}")
            await self._master.call(Report(failed), math.inf)
