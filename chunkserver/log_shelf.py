"""Copies of the namenode's log: one journal for each epoch, whose records mean nothing here."""

import asyncio
import re
from contextlib import closing

from chunkserver.disk_health import DiskHealth
from chunkserver.reserve import Reserve
from dfs.protocol import journal
from dfs.protocol.channels import Channel
from dfs.protocol.errors import DfsError, Refused
from dfs.protocol.messages.chunks import (
    LOG_PIECE_BYTES,
    DropLogCopies,
    ListLogCopies,
    LogCopyEnd,
    ReadLogCopy,
    ReadLogCopyEnds,
    ResumeLogCopy,
    WriteLogCopy,
)
from dfs.protocol.ports import Disk

FOLDER = "log"
DRAFT = f"{FOLDER}/draft"


def _name(epoch: int) -> str:
    return f"{FOLDER}/{epoch:08x}.log"


class LogShelf:
    def __init__(self, disk: Disk, health: DiskHealth, reserve: Reserve) -> None:
        self._disk = disk
        self._health = health
        self._reserve = reserve
        self._turn = asyncio.Lock()
        self._latest = 0, 0  # The epoch and serial number of the last order carried out.
        disk.make_folder(FOLDER)
        names = (re.fullmatch(r"([0-9a-f]{8})\.log", name) for name in disk.names(FOLDER))
        self.epochs = {int(match[1], 16) for match in names if match}

    async def write(self, request: WriteLogCopy) -> None:
        disk, final = self._disk, _name(request.session_token.epoch)
        name = final if request.step == "extend" else DRAFT

        def write() -> None:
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

        self._health.require_responsive()
        async with self._turn:
            self._check_is_in_order(request)
            try:
                await self._reserve.write(write, leave_half=name == DRAFT)
            except OSError as error:
                if name == DRAFT and not isinstance(error, DfsError):  # It only takes up room now.
                    await self._health.write(disk.remove, DRAFT)
                raise
            if request.step == "finish":
                await self._health.write(self._put_in_place, DRAFT, request.session_token.epoch)

    async def resume(self, request: ResumeLogCopy) -> None:
        self._health.require_responsive()
        async with self._turn:
            self._check_is_in_order(request)
            if request.epoch not in self.epochs:
                raise Refused("its copy of the log has gone")
            await self._health.write(
                self._put_in_place, _name(request.epoch), request.session_token.epoch
            )

    def _put_in_place(self, name: str, epoch: int) -> None:
        if name != _name(epoch):
            self._disk.rename(name, _name(epoch))
            self.epochs = {other for other in self.epochs if _name(other) != name} | {epoch}
        self._disk.sync_folder(FOLDER)

    async def drop(self, request: DropLogCopies) -> None:
        self._health.require_responsive()
        async with self._turn:
            self._check_is_in_order(request)
            for epoch in sorted(self.epochs - {request.keep}):
                await self._health.write(self._disk.remove, _name(epoch))
                self.epochs.remove(epoch)
            if request.keep is None:
                await self._health.write(self._disk.remove, DRAFT)

    def _check_is_in_order(self, request: WriteLogCopy | ResumeLogCopy | DropLogCopies) -> None:
        """An order that arrives late could undo a later one, on which an answer has rested."""
        epoch, serial = self._latest
        if request.session_token.epoch == epoch and request.serial < serial:
            raise Refused("a later order about the log has overtaken this one")
        self._latest = request.session_token.epoch, request.serial

    async def list_all(self, request: ListLogCopies, channel: Channel) -> list[int]:
        return sorted(self.epochs)

    async def ends(self, request: ReadLogCopyEnds, channel: Channel) -> list[LogCopyEnd]:
        def read(epoch: int) -> LogCopyEnd | None:
            with closing(self._disk.open(_name(epoch))) as file:
                last = journal.last_record(file.read, file.size())
                return LogCopyEnd(epoch, file.size(), last) if last else None

        self._health.require_responsive()
        async with self._turn:
            ends = [await self._health.read(read, epoch) for epoch in sorted(self.epochs)]
        return [end for end in ends if end]

    async def read(self, request: ReadLogCopy, channel: Channel) -> bytes:
        def read() -> bytes:
            with closing(self._disk.open(_name(request.epoch))) as file:
                return file.read(max(request.offset, 0), LOG_PIECE_BYTES)

        return await self._health.read(read)
