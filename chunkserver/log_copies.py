"""Keeping copies of the namenode's operation log (GFS 2.6.3).

There is one file for each epoch, in the format of `dfs/protocol/journal.py`. The namenode says what
to write where, and a chunkserver never looks inside the records. A new copy is built up as a draft,
over many requests, and then renamed over the old one.
"""

import asyncio
import re
from contextlib import closing

from chunkserver.log_position import SeenLogPosition
from chunkserver.session import NamenodeSession
from chunkserver.store import ReplicaStore
from dfs.protocol import journal
from dfs.protocol.channels import Channel
from dfs.protocol.errors import DfsError, Refused
from dfs.protocol.messages.cluster import LogPosition
from dfs.protocol.messages.log_copies import (
    LOG_PIECE_BYTES,
    DropLogCopies,
    ListLogCopies,
    LogCopyEnd,
    ReadLogCopy,
    ReadLogCopyEnds,
    ResumeLogCopy,
    WriteLogCopy,
)

FOLDER = "log"
DRAFT = f"{FOLDER}/draft"


def _copy_file(epoch: int) -> str:
    return f"{FOLDER}/{epoch:08x}.log"


class LogCopyStore:
    """This server's copies of the operation log. They are changed by one request at a time."""

    def __init__(
        self, store: ReplicaStore, session: NamenodeSession, seen: SeenLogPosition
    ) -> None:
        self._disk = disk = store.disk
        self._health = store.health
        self._reserve = store.reserve
        self._session = session
        self._seen = seen
        self._lock = asyncio.Lock()
        self._last_change = 0, 0  # The epoch and serial number of the last request carried out.
        disk.make_folder(FOLDER)
        names = (re.fullmatch(r"([0-9a-f]{8})\.log", name) for name in disk.names(FOLDER))
        self.epochs = {int(match[1], 16) for match in names if match}  # Those that have a copy.

    async def write(self, request: WriteLogCopy, channel: Channel) -> None:
        """Add bytes to the draft or to the epoch's copy, and put a finished draft in its place."""
        token = request.session_token
        self._session.require_current(token)
        name = _copy_file(token.epoch) if request.step == "extend" else DRAFT
        self._health.require_responsive()
        async with self._lock:
            self._require_not_overtaken(request)
            try:
                await self._reserve.write(
                    lambda: self._write_piece(name, request), leave_half=name == DRAFT
                )
            except OSError as error:
                if name == DRAFT and not isinstance(error, DfsError):  # It only takes up room now.
                    await self._health.write(self._disk.remove, DRAFT)
                raise
            if request.step == "finish":
                await self._health.write(self._rename_to_copy, DRAFT, token.epoch)
        if request.log_position:
            self._session.require_current(token)  # The session may have ended during the write.
            self._seen.advance(LogPosition(token.cluster_id, token.epoch, request.log_position))

    def _write_piece(self, name: str, request: WriteLogCopy) -> None:
        disk = self._disk
        try:
            file = disk.open(name, writable=True) if request.offset else disk.create(name)
        except FileNotFoundError:
            raise Refused("its copy of the log has vanished") from None
        with closing(file):
            if file.size() != request.offset:
                raise Refused("its copy of the log is not as the namenode left it")
            try:
                file.write(request.offset, request.data)
                if request.step != "draft":
                    file.sync()
            except OSError:
                file.truncate(request.offset)
                raise

    async def resume(self, request: ResumeLogCopy, channel: Channel) -> None:
        """Make an earlier epoch's copy that of the present epoch."""
        self._session.require_current(request.session_token)
        self._health.require_responsive()
        async with self._lock:
            self._require_not_overtaken(request)
            if request.epoch not in self.epochs:
                raise Refused("its copy of the log has gone")
            await self._health.write(
                self._rename_to_copy, _copy_file(request.epoch), request.session_token.epoch
            )

    def _rename_to_copy(self, name: str, epoch: int) -> None:
        if name != _copy_file(epoch):
            self._disk.rename(name, _copy_file(epoch))
            self.epochs = {other for other in self.epochs if _copy_file(other) != name} | {epoch}
        self._disk.sync_folder(FOLDER)

    async def drop(self, request: DropLogCopies, channel: Channel) -> None:
        self._session.require_current(request.session_token)
        self._health.require_responsive()
        async with self._lock:
            self._require_not_overtaken(request)
            for epoch in sorted(self.epochs - {request.keep}):
                await self._health.write(self._disk.remove, _copy_file(epoch))
                self.epochs.remove(epoch)
            if request.keep is None:
                await self._health.write(self._disk.remove, DRAFT)

    def _require_not_overtaken(self, request: WriteLogCopy | ResumeLogCopy | DropLogCopies) -> None:
        """Refuse a request that arrives after a later one.

        It could undo the later one, on the strength of which a client has been answered.
        """
        epoch, serial = self._last_change
        if request.session_token.epoch == epoch and request.serial < serial:
            raise Refused("a later request about the log has overtaken this one")
        self._last_change = request.session_token.epoch, request.serial

    async def list_epochs(self, request: ListLogCopies, channel: Channel) -> list[int]:
        return sorted(self.epochs)

    async def read_ends(self, request: ReadLogCopyEnds, channel: Channel) -> list[LogCopyEnd]:
        """The last record of each copy. A copy that is cut off or damaged anywhere is left out."""

        def read_end(epoch: int) -> LogCopyEnd | None:
            with closing(self._disk.open(_copy_file(epoch))) as file:
                last = journal.last_record(file.read, file.size())
                return LogCopyEnd(epoch, file.size(), last) if last else None

        self._health.require_responsive()
        async with self._lock:
            ends = [await self._health.read(read_end, epoch) for epoch in sorted(self.epochs)]
        return [end for end in ends if end]

    async def read(self, request: ReadLogCopy, channel: Channel) -> bytes:
        def read_piece() -> bytes:
            with closing(self._disk.open(_copy_file(request.epoch))) as file:
                return file.read(max(request.offset, 0), LOG_PIECE_BYTES)

        return await self._health.read(read_piece)
