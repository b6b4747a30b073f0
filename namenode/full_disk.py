"""What the namenode does while its own disk is full.

Its database has a reserve (`log/reserve.py`), which is spent only on what keeps the files readable
and lets users delete: fences, deletions, garbage collection and an operator's commands. Every other
change is refused. Checkpoints drop the entries that these leave, so the reserve is used again and
again. All returns to normal with the first write that finds room, and the role's renewal is one.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from dfs.protocol.errors import NoSpace, Unavailable
from dfs.protocol.messages import cluster, files
from dfs.protocol.requests import Request
from dfs.protocol.tasks import result_or_error
from namenode.log.checkpoints import Checkpoints
from namenode.log.store import LogStore, Room

Work = Callable[[], Awaitable[object]]

_FREEING = (files.Delete, files.AbortUpload, cluster.CollectGarbage)
_ADDING = (files.Mutating, files.AllocateChunks, files.GetAppendLease, files.PlanWrite)
_OPERATING = (cluster.Configure, cluster.Drain, cluster.LeaveSafeMode)


class FullDisk:
    def __init__(self, node: str, store: LogStore, checkpoints: Checkpoints) -> None:
        self._node = node
        self._store = store
        self._checkpoints = checkpoints

    def trouble(self) -> str | None:
        """For `doctor` and its like, which put the node's name before it."""
        if not (room := self._store.room):
            return None
        what_works = "reads" if room.is_spent else "reads and deletions"
        return f"its disk is full ({self._store.place}), so only {what_works} work; make room there"

    def guard(self, request: Request[Any], work: Work) -> Work:
        """The work for a request, which first refuses it if the disk has no room for its kind.

        The check is part of the work so that the retry of a change that was made is not refused.
        """

        async def guarded() -> object:
            if self._store.room and isinstance(request, _FREEING):
                await result_or_error(
                    self._checkpoints.take_to_free_room()
                )  # The checks below decide.
            if room := self._store.room:
                self._require_room_for(request, room)
            return await work()

        return guarded

    def _require_room_for(self, request: Request[Any], room: Room) -> None:
        refusal = f"{self._node}: {self.trouble()}"
        if isinstance(request, files.Delete) and room.is_spent:
            raise Unavailable(refusal)
        if isinstance(request, _ADDING) and not isinstance(request, _FREEING + _OPERATING):
            # A final "no" to a change is itself logged, or a late copy of the request could still
            # succeed. So that such entries cannot use up the reserve, it becomes "not now".
            is_final = not (room.is_low and isinstance(request, files.Mutating))
            raise NoSpace(refusal) if is_final else Unavailable(refusal)
