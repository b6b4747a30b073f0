"""The event stream: each state change says who did what, to which thing, and why.

Logs, `dfs events` and simulator traces all render these same events.
"""

import itertools
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar

import msgspec

RING_EVENTS = 10_000


class Trace(msgspec.Struct, frozen=True, array_like=True):
    """An operation that is being followed, and the node it has reached. See `tracing.py`."""

    id: str
    node: str


TRACE = ContextVar[Trace | None]("trace", default=None)


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    time: float
    node: str
    what: str
    why: str = ""
    path: str | None = None
    chunk: int | None = None
    task: str | None = None
    details: dict[str, str | bool | int | float] = {}
    trace: str = ""  # The followed operation that caused it.

    def __str__(self) -> str:
        chunk = None if self.chunk is None else f"chunk {handle_name(self.chunk)}"
        details = (f"{name}={value}" for name, value in self.details.items())
        why = f"({self.why})" if self.why else None
        words = [self.node, self.what, chunk, self.path, self.task, *details, why]
        return " ".join(word for word in words if word)


class EventLog:
    """A node's latest events. Positions count from the node's start."""

    def __init__(self, node: str, wall_time: Callable[[], float]) -> None:
        self._node = node
        self._wall_time = wall_time
        self._ring: deque[Event] = deque(maxlen=RING_EVENTS)
        self._last_collected: dict[str, Event] = {}  # By sender.
        self.position = 0
        self.listeners: list[Callable[[Event], None]] = []

    def emit(
        self,
        what: str,
        why: str = "",
        *,
        path: str | None = None,
        chunk: int | None = None,
        task: str | None = None,
        **details: str | int | float,
    ) -> None:
        cause = trace.id if (trace := TRACE.get()) else ""
        event = Event(self._wall_time(), self._node, what, why, path, chunk, task, details, cause)
        self.collect(event)
        for listener in self.listeners:
            listener(event)

    def collect(self, event: Event) -> None:
        """Keep an event, this node's or another's."""
        self._ring.append(event)
        self.position += 1

    def collect_from(self, sender: str, events: list[Event]) -> None:
        """Keep another node's events. One that got no answer sends the same again, and more."""
        last = self._last_collected.get(sender)
        for event in events[events.index(last) + 1 if last and last in events else 0 :]:
            self.collect(event)
            self._last_collected[sender] = event

    def since(self, position: int) -> list[Event]:
        count = max(0, self.position - position)
        return list(itertools.islice(reversed(self._ring), count))[::-1]


def handle_name(handle: int) -> str:
    return f"{handle:016x}"


def short_name(handle: int) -> str:
    """Enough of a handle to tell apart the chunks of one story."""
    return f"..{handle_name(handle)[-4:]}"
