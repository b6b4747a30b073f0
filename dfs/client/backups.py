"""The administrator's side of the operation log: checkpoints, backups and restores."""

from typing import TypeVar

from dfs.client.client import Client
from dfs.protocol.errors import Conflict, Unavailable
from dfs.protocol.messages.cluster import (
    PrepareRestore,
    ReadBackup,
    Restore,
    RestorePoint,
    StageBackup,
    TakeCheckpoint,
)
from dfs.protocol.messages.log_copies import LOG_PIECE_BYTES
from dfs.protocol.ports import DiskFile
from dfs.protocol.requests import Request

T = TypeVar("T")

SLOW_CALL_SECONDS = 600.0  # For a call that makes the namenode go through all its metadata.


async def write_backup(client: Client, file: DiskFile) -> int:
    """Copy the operation log into a file, and return the log position that the backup reaches."""
    cursor, retries = None, client.retry_budget()
    while True:
        try:
            piece = await client.call(ReadBackup(cursor))
        except Conflict as error:  # The log no longer continues from the cursor, so start again.
            await retries.wait(error)
            file.truncate(0)
            cursor = None
            continue
        file.write(file.size(), piece.data)
        cursor = piece.cursor
        if piece.complete:
            file.sync()
            return cursor.position


async def prepare_restore(
    client: Client, backup: bytes | None = None, *, force: bool = False, branch: int | None = None
) -> RestorePoint:
    """Find out how far a backup reaches or, without one, the log copies on the chunkservers."""
    data = backup or b""
    for offset in range(0, len(data), LOG_PIECE_BYTES):
        await client.call(StageBackup(offset, data[offset : offset + LOG_PIECE_BYTES]))
    size = None if backup is None else len(backup)
    return await _slow_call(client, PrepareRestore(size, force, branch))


async def restore_to(client: Client, point: RestorePoint) -> None:
    """Fill the namenode's empty database with the log that `prepare_restore` found."""
    await client.call(Restore(point.log_position), client.retry_budget(SLOW_CALL_SECONDS))


async def take_checkpoint(client: Client) -> int:
    """Have the namenode write a checkpoint, and return the log position that it covers."""
    return await _slow_call(client, TakeCheckpoint())


async def _slow_call(client: Client, request: Request[T]) -> T:
    """Call with a long timeout. A retry after the usual one would only queue behind the first."""
    retries = client.retry_budget()
    while True:
        try:
            return await client.call_once(request, SLOW_CALL_SECONDS)
        except Unavailable as error:
            await retries.wait(error)
