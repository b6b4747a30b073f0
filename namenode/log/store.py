"""The log store port: numbered, checksummed rows that are durable once a write returns."""

import bisect
import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from crc32c import crc32c

from dfs.protocol.errors import Damaged

FORMAT = 2  # What this release writes. It reads every earlier format too.
READ_BYTES = 1 << 19
ROW_OVERHEAD_BYTES = 32
DATABASE_FILE = "namenode.db"
RESTORE_ADVICE = (
    "Nothing has been changed. Give it an empty folder or database, and run `dfs admin restore`."
)


class Row(NamedTuple):
    """A log entry, numbered by position and epoch, or a checkpoint's page, by position and page."""

    position: int
    part: int
    body: bytes
    checksum: int

    @classmethod
    def sealed(cls, position: int, part: int, body: bytes) -> "Row":
        return cls(position, part, body, _checksum(position, part, body))

    def opened(self, position: int, what: str) -> bytes:
        """The body, if this is the row that should come next and it is whole."""
        sound = isinstance(self.body, bytes) and isinstance(self.part, int)
        if not sound or self.checksum != _checksum(position, self.part, self.body):
            raise Damaged(f"the namenode's {what} is damaged or missing. {RESTORE_ADVICE}")
        return self.body


MISSING = Row(0, 0, b"", -1)  # It fails to open.


def _checksum(position: int, part: int, body: bytes) -> int:
    return crc32c(body, crc32c(struct.pack(">qq", position, part)))


class CheckpointInfo(NamedTuple):
    position: int
    pages: int


class RoleRow(NamedTuple):
    """Who is the active namenode. See `namenode/log/role.py`."""

    holder: str = ""
    url: str = ""
    beat: int = 0  # Rises with every write.


class Write(NamedTuple):
    """One transaction."""

    entries: Sequence[Row] = ()
    page: Row | None = None
    checkpoint: CheckpointInfo | None = None  # Its pages are all there.
    drop_pages: int = 0  # Up to so many that are not the checkpoint's.
    drop_through: int = 0  # The entries up to this one.
    upgrade_format: bool = False  # Mark the log as of our FORMAT, which earlier releases refuse.

    @property
    def added_bytes(self) -> int:
        rows = [*self.entries, self.page] if self.page else self.entries
        return sum(len(row.body) + ROW_OVERHEAD_BYTES for row in rows)


class Room(NamedTuple):
    """What is left of the database's reserve while its disk is full."""

    left_bytes: int
    reserve_bytes: int  # The whole reserve, besides the room that it has for a new checkpoint.
    checkpoint_bytes: int  # The present checkpoint's size.

    @property
    def is_low(self) -> bool:
        """It is time for a checkpoint, which drops the entries that have used the reserve."""
        return self.left_bytes < self.reserve_bytes * 5 / 8 + self.checkpoint_bytes

    @property
    def is_spent(self) -> bool:
        """What is left is needed for reads, and for the next checkpoint."""
        return self.left_bytes < self.reserve_bytes * 2 / 8 + self.checkpoint_bytes

    def fits(self, write: Write, size_bytes: int) -> bool:
        """A checkpoint must leave some room for entries, since reads need those."""
        kept_bytes = self.reserve_bytes / 8 if write.page else 0
        return not size_bytes or size_bytes + kept_bytes <= self.left_bytes


def rows_that_fit(sizes: Iterable[int]) -> int:
    """How many rows of these sizes one read returns: two, and more until it is large."""
    totals = list(itertools.accumulate(sizes))
    return min(len(totals), max(2, bisect.bisect(totals, READ_BYTES)))


class LogReader(Protocol):
    async def read(self, after: int, limit: int) -> list[Row]:
        """The next entries, as far as `rows_that_fit`."""

    async def read_page(self, position: int, index: int) -> Row | None: ...
    async def latest_checkpoint(self) -> CheckpointInfo | None: ...


class LogStore(LogReader, Protocol):
    """Failures are `DfsError`s. After one, a write may or may not have happened."""

    @property
    def place(self) -> str:
        """Where the log is kept, for messages."""

    @property
    def room(self) -> Room | None:
        """None unless the last write found the disk full."""

    @property
    def stall_cause(self) -> str:
        """What it means if a write takes longer than the role's term."""

    async def read_role(self) -> RoleRow: ...
    async def write(self, expected: RoleRow, role: RoleRow, write: Write) -> bool:
        """If the role is as expected, set it and write, in one step. Otherwise return False."""
