"""The operator's side of the namenode's log: checkpoints, backups and restores."""

from typing import TypeVar

from dfs.client.connection import ClusterConnection, RetryBudget
from dfs.protocol.errors import Conflict, Unavailable
from dfs.protocol.messages.chunks import LOG_PIECE_BYTES
from dfs.protocol.messages.cluster import (
    PrepareRestore,
    ReadBackup,
    Restore,
    RestorePoint,
    StageBackup,
    TakeCheckpoint,
)
from dfs.protocol.ports import File
from dfs.protocol.requests import Request

T = TypeVar("T")

WHOLE_STATE_SECONDS = 600.0


async def write_backup(link: ClusterConnection, file: File) -> int:
    """Returns the position that it reaches."""
    bookmark, patience = None, RetryBudget(link)
    while True:
        try:
            piece = await link.call(ReadBackup(bookmark))
        except Conflict as error:
            await patience.wait(error)
            file.truncate(0)
            bookmark = None
            continue
        file.write(file.size(), piece.data)
        bookmark = piece.cursor
        if piece.complete:
            file.sync()
            return bookmark.position


async def prepare_restore(
    link: ClusterConnection,
    backup: bytes | None = None,
    *,
    force: bool = False,
    branch: int | None = None,
) -> RestorePoint:
    data = backup or b""
    for offset in range(0, len(data), LOG_PIECE_BYTES):
        await link.call(StageBackup(offset, data[offset : offset + LOG_PIECE_BYTES]))
    size = None if backup is None else len(backup)
    return await _call_at_length(link, PrepareRestore(size, force, branch))


async def restore_to(link: ClusterConnection, point: RestorePoint) -> None:
    await link.call(Restore(point.log_position), RetryBudget(link, WHOLE_STATE_SECONDS))


async def take_checkpoint(link: ClusterConnection) -> int:
    """Returns its position."""
    return await _call_at_length(link, TakeCheckpoint())


async def _call_at_length(link: ClusterConnection, request: Request[T]) -> T:
    """For work on the whole state. After the usual timeout, a retry would only queue behind it."""
    patience = RetryBudget(link)
    while True:
        try:
            return await link.host.call(link.url, request, WHOLE_STATE_SECONDS)
        except Unavailable as error:
            await patience.wait(error)
