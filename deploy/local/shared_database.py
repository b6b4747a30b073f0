"""Looking from outside at the SQLite database that a local cluster's namenodes share."""

import contextlib
import sqlite3
from pathlib import Path

from namenode.log.store import RoleRow


def _connect(database: Path, mode: str = "rw") -> contextlib.closing[sqlite3.Connection]:
    uri = f"{database.as_uri()}?mode={mode}"
    return contextlib.closing(sqlite3.connect(uri, timeout=0, uri=True))


def read_role(database: Path) -> RoleRow:
    """Read-only, or closing the connection could delete the WAL, which is part of the reserve."""
    with contextlib.suppress(sqlite3.Error), _connect(database, "ro") as db:
        return RoleRow(*db.execute("SELECT holder, url, beat FROM role").fetchone() or ())
    return RoleRow()


def is_locked(database: Path) -> bool:
    try:
        with _connect(database) as db:
            db.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False
