"""Disk space that SQLite holds in reserve, so that the log can be written when the disk is full.

A spare file that is deleted in an emergency would not do: the program that filled the disk would
take that space too. So the reserve lies inside SQLite's own files, which it writes over in place.

- The database has a table of zeros. Deleting its rows frees pages, and the file keeps its size.
- The write-ahead log (WAL) is allocated in advance. SQLite starts again at its beginning whenever
  all of it has been copied to the database.
- The database's file is extended before a transaction needs that. Otherwise the commit would
  succeed in the WAL and could never be copied, and the WAL would then grow until it failed.

`namenode/full_disk.py` decides what the reserve is spent on.
"""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sql

from dfs.protocol.errors import is_disk_full
from dfs.runtime.disk import RealFile
from namenode.log.store import Room, Write

RESERVE_BYTES = 8 << 20  # Besides the room for a new checkpoint.
CHECKPOINT_GROWTH = 1.5  # How much larger than the last one a checkpoint may be, and still fit.
WAL_BYTES = 6 << 20  # SQLite copies the WAL to the database once that has 4 MiB.
ROW_BYTES = 256 << 10
ROWS_PER_WRITE = 16
MIN_FREE_BYTES = 1 << 20  # A disk with less is full.
WAL_HEADER_BYTES = 32


class DatabaseReserve:
    """Builds up the reserve in one SQLite database, and draws on it when the disk is full."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._wal = Path(f"{path}-wal")
        self._file: RealFile | None = None
        self._checkpoint_bytes = 0
        self._allocated_bytes = 0  # The size that the database's file was last extended to.
        self._allowance_bytes = 0  # What may be written before it has to be measured again.
        self.room: Room | None = None  # While the disk is full.

    def prepare(self, db: sql.Connection) -> None:
        """Size the reserve for the checkpoint that the database has now."""
        # The file stays open, since closing any descriptor of it would drop SQLite's locks.
        self._file = self._file or RealFile(self._path, os.O_RDWR)
        self._allowance_bytes = 0
        db.exec_driver_sql(
            "CREATE TABLE IF NOT EXISTS reserve (id INTEGER PRIMARY KEY, zeros BLOB NOT NULL)"
        )
        pages = "SELECT total(length(body)) FROM checkpoint_pages JOIN checkpoint USING (position)"
        self._checkpoint_bytes = int(db.exec_driver_sql(pages).scalar_one())

    def make_room(self, db: sql.Connection, write: Write) -> None:
        """See to it, inside a transaction, that the rows which it is about to add have a place.

        While the disk has room this builds the reserve up, and while it is full this draws on it.
        """
        if self._is_within_allowance(write):
            return
        rows, free_pages, pages, page_bytes = db.exec_driver_sql(
            "SELECT (SELECT count(*) FROM reserve), * "
            "FROM pragma_freelist_count, pragma_page_count, pragma_page_size"
        ).one()
        unused_bytes = free_pages * page_bytes
        # Entries can leave pages half empty, and the tables' trees may need a few more.
        needed_bytes = write.added_bytes * (1 if write.page else 2)
        needed_bytes += needed_bytes and needed_bytes // 64 + 16 * page_bytes
        wanted_rows = int(RESERVE_BYTES + CHECKPOINT_GROWTH * self._checkpoint_bytes) // ROW_BYTES
        new_rows = max(0, min(wanted_rows - rows, ROWS_PER_WRITE))
        growth_bytes = max(0, needed_bytes + new_rows * (ROW_BYTES + 2 * page_bytes) - unused_bytes)
        self._allocated_bytes = pages * page_bytes + growth_bytes + MIN_FREE_BYTES
        if self._allocate(self._allocated_bytes):
            self.room = None
            self._allowance_bytes = 0 if new_rows else MIN_FREE_BYTES // 2
            for _ in range(new_rows):
                db.exec_driver_sql(f"INSERT INTO reserve (zeros) VALUES (zeroblob({ROW_BYTES}))")
            return
        self.room = Room(unused_bytes + rows * ROW_BYTES, RESERVE_BYTES, self._checkpoint_bytes)
        if not self.room.fits(write, needed_bytes):
            raise OSError(errno.ENOSPC, "the database's reserve is used up")
        if needed_bytes > unused_bytes:
            count = (needed_bytes - unused_bytes) // ROW_BYTES + 1
            db.exec_driver_sql(
                f"DELETE FROM reserve WHERE id IN (SELECT id FROM reserve LIMIT {count})"
            )

    def _is_within_allowance(self, write: Write) -> bool:
        """Whether the last extension of the file still covers this write, which spares a query."""
        assert self._file
        allowance_bytes, self._allowance_bytes = self._allowance_bytes - 2 * write.added_bytes, 0
        is_extended = self._file.size() >= self._allocated_bytes  # SQLite cuts it back at times.
        if allowance_bytes > 0 and is_extended and self._free_bytes() >= MIN_FREE_BYTES:
            self._allowance_bytes = allowance_bytes
        return self._allowance_bytes > 0

    def _free_bytes(self) -> int:
        assert self._file
        disk = os.fstatvfs(self._file.descriptor)
        return disk.f_bavail * disk.f_frsize

    def _allocate(self, database_bytes: int) -> bool:
        """Extend both files, if the disk has room. SQLite ignores what lies past its last page."""
        assert self._file
        # The extension counts as used, or a full disk would seem to have room whenever SQLite cut
        # the file back to its last page.
        wanted_bytes = MIN_FREE_BYTES + max(0, database_bytes - self._file.size())
        if self._free_bytes() < wanted_bytes and not self._can_write(wanted_bytes):
            return False
        try:
            if self._wal.stat().st_size < WAL_BYTES:
                with contextlib.closing(RealFile(self._wal, os.O_RDWR)) as wal:
                    _extend(wal, WAL_BYTES)
            _extend(self._file, database_bytes)
        except OSError as error:  # A quota, say, which the figures above do not show.
            if is_disk_full(error):
                return False
            raise
        return True

    def _can_write(self, size_bytes: int) -> bool:
        """Find out by trying whether this much can be written.

        Root may use blocks that are not counted as free, and some file systems count none.
        """
        try:
            with tempfile.TemporaryFile(dir=self._path.parent) as trial:
                trial.write(bytes(size_bytes))
        except OSError:
            return False
        return True

    @contextlib.contextmanager
    def kept_while_closing(self) -> Iterator[None]:
        """Keep the space of the WAL and its index, which the last connection to close deletes.

        Each gets a second name beforehand. If SQLite has then deleted the first, the file is marked
        as empty and put back, so it is harmless even beside another copy of the database.
        """
        kept = {}
        for path in (self._wal, Path(f"{self._path}-shm")):
            second_name = Path(f"{path}.{os.getpid()}")
            with contextlib.suppress(OSError):  # Only the reserve is lost by that, and no data.
                second_name.hardlink_to(path)
                kept[path] = second_name
        try:
            yield
        finally:
            for path, second_name in kept.items():
                with contextlib.suppress(OSError):
                    if second_name.stat().st_nlink == 1 and self._path.exists():
                        with contextlib.closing(RealFile(second_name, os.O_RDWR)) as file:
                            file.write(0, bytes(WAL_HEADER_BYTES))
                            file.sync()
                        path.hardlink_to(second_name)  # Unless another process has made a new one.
                with contextlib.suppress(OSError):
                    second_name.unlink()

    def close(self) -> None:
        """Close the file.

        Call this only when SQLite has no connection left, or it would lose its locks.
        """
        if self._file:
            self._file.close()
            self._file = None


def _extend(file: RealFile, size_bytes: int) -> None:
    """Allocate a file's space in advance. Where that cannot be done, as on macOS, do nothing."""
    if (missing_bytes := size_bytes - file.size()) > 0 and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.descriptor, size_bytes - missing_bytes, missing_bytes)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise
