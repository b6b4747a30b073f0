"""The block report: telling the namenode which replicas this server has (GFS 2.6.2).

The namenode never logs where replicas lie, because each chunkserver has the last word on its own
disk. After a registration the server reports every replica, which HDFS calls a block report. From
then on it reports only those that change. Both kinds travel in heartbeats, a page at a time.
"""

import itertools
from collections.abc import Iterable

REPLICAS_PER_PAGE = 1000  # Few enough that the namenode's other callers hardly wait.


class ReportQueue:
    """The handles of the replicas that the namenode has yet to hear about, oldest first."""

    def __init__(self) -> None:
        self._waiting: dict[int, None] = {}  # A set that keeps its order.
        self._rest_of_block_report: set[int] = set()

    def start_block_report(self, handles: Iterable[int]) -> None:
        self._waiting = dict.fromkeys(handles)
        self._rest_of_block_report = set(self._waiting)

    def add(self, *handles: int) -> None:
        """Queue replicas that have appeared, changed or gone, or whose page was not delivered."""
        self._waiting.update(dict.fromkeys(handles))

    def take_page(self) -> list[int]:
        """Take the handles for one heartbeat. One that changes meanwhile is queued again."""
        page = list(itertools.islice(self._waiting, REPLICAS_PER_PAGE))
        for handle in page:
            del self._waiting[handle]
        return page

    def completes_block_report(self, page: list[int]) -> bool:
        """Whether the namenode has had the whole block report, once it has this page."""
        return self._rest_of_block_report.issubset(page)

    def note_delivered(self, page: list[int]) -> None:
        self._rest_of_block_report.difference_update(page)

    def has_backlog(self) -> bool:
        """Whether the next page should follow at once, and not wait for the heartbeat's period."""
        return bool(self._rest_of_block_report) or len(self._waiting) >= REPLICAS_PER_PAGE
