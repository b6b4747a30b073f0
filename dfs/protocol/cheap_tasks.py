"""Cheaper forms of asyncio's events and tasks, for the path that every call to a namenode takes.

This file is only for speed: with asyncio's own, the waking and starting cost more than a `Stat`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from dfs.protocol.tasks import cancel

T = TypeVar("T")


class Wakeup:
    """Like an `asyncio.Event` for one waiter, which checks its own condition before each wait."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> "asyncio.Future[None]":
        self._waiter = self._loop.create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class TaskPool(Generic[T]):
    """Runs `work` on each item at once, as if in a new task. A task that is done takes the next."""

    def __init__(self, work: Callable[[T], Awaitable[None]]) -> None:
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._idle: list[asyncio.Future[T]] = []
        self._one_ended = Wakeup()
        self.running = 0

    def start(self, item: T) -> None:
        self.running += 1
        if self._idle:
            self._idle.pop().set_result(item)
        else:
            task = self._loop.create_task(self._work_forever(item))
            self._tasks[task] = None
            task.add_done_callback(self._tasks.pop)

    async def wait_until_at_most(self, running: int) -> None:
        while self.running > running:
            await self._one_ended.wait()

    async def cancel(self) -> None:
        await cancel(*self._tasks)

    async def _work_forever(self, item: T) -> None:
        while True:
            try:
                await self._work(item)
            finally:
                self.running -= 1
                self._one_ended.wake()
            del item  # It can be large, and the next can be long in coming.
            self._idle.append(self._loop.create_future())
            item = await self._idle[-1]
