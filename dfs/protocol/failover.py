"""Finding the active namenode among several (GFS 5.1.3, which repoints a DNS name instead).

A call goes to the one that answered last. If that fails or is slow, the others are asked as well,
again and again, so a namenode that hangs costs no more time than one that refuses. Asking several
is harmless: one at most is active, and a change carries its request id.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from dfs.protocol.errors import (
    DfsError,
    NotActive,
    ProtocolError,
    Unreachable,
    Untrusted,
    WrongCluster,
)
from dfs.protocol.tasks import cancel, wait_for_event

T = TypeVar("T")

# When all have failed, the error is of the first of these kinds that any of them gave.
_ASK_ANOTHER = (WrongCluster, NotActive, Unreachable, ProtocolError)


def split_urls(urls: str) -> list[str]:
    """The URLs in a text that has commas between them, each once and without a final slash."""
    return list(dict.fromkeys(filter(None, (url.strip().rstrip("/") for url in urls.split(",")))))


class ActiveNamenodeFinder:
    """Sends a call to whichever namenode will answer it, and remembers which one did."""

    def __init__(self) -> None:
        self._last = ""

    async def call(self, urls: list[str], send: Callable[[str], Awaitable[T]], pause: float) -> T:
        """Return the first answer. Raise once every URL has failed: the caller may try again."""
        first = self._last if self._last in urls else urls[0]
        failures: dict[str, DfsError] = {}
        ask_the_others = asyncio.Event()

        async def ask(url: str) -> T:
            if url != first:
                await wait_for_event(ask_the_others, pause)
            while True:
                try:
                    reply = await send(url)
                except _ASK_ANOTHER as error:
                    failures[url] = error
                    if len(failures) == len(urls):
                        raise _combined([failures[url] for url in urls]) from None
                    ask_the_others.set()
                    await asyncio.sleep(pause)
                else:
                    self._last = url
                    return reply

        tasks = [asyncio.ensure_future(ask(url)) for url in urls]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(task for task in tasks if task.done()).result()
        finally:
            await cancel(*tasks)


def _combined(failures: list[DfsError]) -> DfsError:
    """One error that tells of all the namenodes' errors."""
    message = "; ".join(map(str, failures))
    if all(isinstance(failure, Untrusted) for failure in failures):
        return Untrusted(message)
    kind = next(k for k in _ASK_ANOTHER if any(isinstance(failure, k) for failure in failures))
    return kind(message)
