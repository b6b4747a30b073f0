"""What the namenode does while its own disk is full.

Its database has a reserve (`log/reserve.py`), which is spent only on what keeps the files readable
and lets users delete: fences, deletions, garbage collection and an operator's commands. Every other
change is refused. Checkpoints drop the entries that these leave, so the reserve is used again and
again. All returns to normal with the first write that finds room, and the role's renewal is one.
"""

import enum

from dfs.protocol.errors import NoSpace, Unavailable
from dfs.protocol.tasks import result_or_error
from namenode.log.checkpoints import Checkpoints
from namenode.log.store import LogStore


class OnFullDisk(enum.Enum):
    """What becomes of a kind of request while the disk is full."""

    ALLOWED = enum.auto()  # It may use the reserve.
    FREES_ROOM = enum.auto()  # The same, after a checkpoint if that would refill the reserve.
    DELETES = enum.auto()  # As FREES_ROOM, but it has to wait while the reserve is spent.
    REFUSED = enum.auto()


class FullDisk:
    """Decides which requests may still write to the log, and explains the refusal of the rest."""

    def __init__(self, node: str, store: LogStore, checkpoints: Checkpoints) -> None:
        self._node = node
        self._store = store
        self._checkpoints = checkpoints

    def trouble(self) -> str | None:
        """Say that the disk is full, if it is. The caller puts the node's name in front."""
        if not (room := self._store.room):
            return None
        what_works = "reads" if room.is_spent else "reads and deletions"
        return f"its disk is full ({self._store.place}), so only {what_works} work; make room there"

    async def require_room(self, rule: OnFullDisk, *, refusal_is_logged: bool) -> None:
        """Raise if the disk has no room for a request with this rule."""
        if self._store.room and rule in (OnFullDisk.FREES_ROOM, OnFullDisk.DELETES):
            # If the checkpoint fails, the room is as it was, and the checks below go by that.
            await result_or_error(self._checkpoints.take_to_free_room())
        if not (room := self._store.room):
            return
        refusal = f"{self._node}: {self.trouble()}"
        if rule is OnFullDisk.DELETES and room.is_spent:
            raise Unavailable(refusal)
        if rule is OnFullDisk.REFUSED:
            # A final "no" to a change is itself logged, or a late copy of the request could still
            # succeed. So that such entries cannot use up the reserve, it becomes "not now".
            raise Unavailable(refusal) if room.is_low and refusal_is_logged else NoSpace(refusal)
