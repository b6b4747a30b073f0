"""Replay: a state that follows the log, for a start, a shadow and a checkpoint alike (GFS 2.6.3).

It loads the checkpoint and applies the entries after it. Anything damaged or missing stops it:
skipping an entry would quietly lose a file, and then have its chunks deleted as garbage.
"""

import asyncio

import msgspec

from dfs.protocol.errors import Damaged, DfsError
from namenode.log import image
from namenode.log.store import MISSING, RESTORE_ADVICE, CheckpointInfo, LogReader, LogRow
from namenode.metadata.apply import apply
from namenode.metadata.changes import LogEntry
from namenode.metadata.deferred import DEFAULT_PACE, Busy, Pace
from namenode.metadata.state import Metadata

ENTRIES_PER_READ = 1000
STEPS_PER_TURN = 500

_PAGES = msgspec.msgpack.Decoder(list[image.Item])
_ENTRIES = msgspec.msgpack.Decoder(LogEntry)


def decode_entry(row: LogRow, position: int) -> LogEntry:
    return _ENTRIES.decode(row.verified_body(position, f"log entry {position}"))


class Replay:
    """A state that is kept up to date by applying the stored log's entries to it."""

    def __init__(self, state: Metadata, last: LogRow | CheckpointInfo | None) -> None:
        self.state = state
        self.last = last  # What the state ends with, by which a changed history is noticed.

    async def catch_up(self, store: LogReader, through: int | None = None) -> bool:
        """Apply the new entries, up to `through` if that is given.

        Return False if the log no longer continues this state, which is then of no more use.
        """
        pause_at = self.state.steps + STEPS_PER_TURN
        while through is None or self.state.position < through:
            if (rows := await self._next_rows(store)) is None:
                return False
            if not rows:
                break
            for row in rows[: through and through - self.state.position]:
                await self._apply(row)
                if self.state.steps >= pause_at:
                    pause_at = self.state.steps + STEPS_PER_TURN
                    await asyncio.sleep(0)
        return True

    async def _next_rows(self, store: LogReader) -> list[LogRow] | None:
        """The next entries, or None if the log no longer has what this state ends with."""
        if isinstance(self.last, LogRow):
            rows = await store.read(self.last.position - 1, ENTRIES_PER_READ)
            return rows[1:] if rows[:1] == [self.last] else None
        rows = await store.read(self.state.position, ENTRIES_PER_READ)
        return rows if await store.latest_checkpoint() == self.last else None

    async def _apply(self, row: LogRow) -> None:
        entry = decode_entry(row, self.state.position + 1)
        try:
            try:
                apply(self.state, entry)
            except Busy:
                await self.state.deferred.finish()
                apply(self.state, entry)
        except DfsError as error:
            cause = f"the namenode's log entry {row.position} does not fit those before it"
            raise Damaged(f"{cause} ({error}). {RESTORE_ADVICE}") from None
        self.last = row


async def recover(
    store: LogReader, through: int | None = None, pace: Pace = DEFAULT_PACE
) -> Replay:
    """Load the latest checkpoint, and replay the entries after it.

    It starts again if the active namenode replaces the checkpoint meanwhile.
    """
    while True:
        checkpoint = await store.latest_checkpoint()
        try:
            replay = Replay(await _load(store, checkpoint, pace), checkpoint)
        except Damaged:
            if await store.latest_checkpoint() == checkpoint:
                raise
        else:
            if await replay.catch_up(store, through):
                return replay


async def _load(store: LogReader, checkpoint: CheckpointInfo | None, pace: Pace) -> Metadata:
    loader, (position, pages) = image.Loader(pace), checkpoint or (0, 0)
    for index in range(pages):
        page = await store.read_page(position, index) or MISSING
        loader.add(_PAGES.decode(page.verified_body(position, f"checkpoint page {index}")))
        await asyncio.sleep(0)
    return loader.finish()
