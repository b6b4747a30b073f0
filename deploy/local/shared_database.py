"""Looking from outside at the SQLite database that a local cluster's namenodes share."""

import contextlib
import sqlite3
from pathlib import Path

from namenode.log.store import RoleRow


def _connect(database: Path, mode: str = "rw") -> contextlib.closing[sqlite3.Connection]:
    uri = f"{database.as_uri()}?mode={mode}"
    return contextlib.closing(sqlite3.connect(uri, timeout=0, uri=True))


def read_role(database: Path) -> RoleRow:
    """Read which namenode is the active one.

    The connection is read-only. Otherwise closing it could delete SQLite's write-ahead log, which
    is part of the space that the namenode reserves against a full disk.
    """
    with contextlib.suppress(sqlite3.Error), _connect(database, "ro") as db:
        return RoleRow(*db.execute("SELECT holder, url, beat FROM role").fetchone() or ())
    return RoleRow()


def is_locked(database: Path) -> bool:
    """Whether some process is inside a write transaction just now."""
    try:
        with _connect(database) as db:
            db.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False
