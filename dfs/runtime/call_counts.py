"""Counting a node's calls, for its metrics and so that it can wait for them before it stops."""

import time
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Total:
    """How many calls of one name have ended in one way, and how long they took in all."""

    count: int = 0
    seconds: float = 0.0


class CallCounts:
    """The calls that are under way, and the totals of those that have ended."""

    def __init__(self) -> None:
        self.under_way = 0
        self.totals: defaultdict[tuple[str, str], Total] = defaultdict(Total)  # By name, outcome.


class CountedCall:
    """Counts one call, as in `with CountedCall(...)`. It is a class only for speed."""

    __slots__ = ("_began", "_counts", "_name")

    def __init__(self, counts: CallCounts, name: str) -> None:
        self._counts = counts
        self._name = name
        self._began = time.monotonic()

    def __enter__(self) -> None:
        self._counts.under_way += 1

    def __exit__(self, error: type[BaseException] | None, _: object, __: object) -> None:
        self._counts.under_way -= 1
        total = self._counts.totals[self._name, error.__name__ if error else "ok"]
        total.count += 1
        total.seconds += time.monotonic() - self._began
