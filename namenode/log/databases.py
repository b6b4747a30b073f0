"""The two databases that can hold the log, each set up so that a commit is durable."""

import contextlib
import importlib.util
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from dfs.protocol.errors import (
    Damaged,
    DfsError,
    DiskTroubleKind,
    InvalidArgument,
    Unavailable,
    disk_trouble_kind,
)
from dfs.runtime.disk import sync_path
from namenode.log.reserve import DatabaseReserve
from namenode.log.store import RESTORE_ADVICE, Room, Write

# For each trouble with the database's disk, by its name in the metrics: the cause and next step.
TROUBLES: dict[DiskTroubleKind, str] = {
    "full": "its disk is full ({place}: {detail}); make room there",
    "read-only": "its disk is read-only ({place}: {detail}); mount it for writing",
    "failing": "its disk is failing ({place}: {detail}); check the disk, or restore on another",
    "out of descriptors": "it is out of file descriptors ({place}: {detail}); raise its limit",
}


class Database:
    """What differs between the kinds of database. Its methods block, so they run in a thread."""

    exclude_others: str  # A statement after which nobody else sets the database up.
    stall_cause: str

    def __init__(self, name: str, url: sql.URL) -> None:
        self.name = self.place = name  # Fit to be shown: it has no password.
        self.last_trouble: DiskTroubleKind | None = None  # If that caused the last error.
        try:
            self.engine = sql.create_engine(url)
        except sql.exc.ArgumentError as error:
            raise InvalidArgument(f"{name}: {error}") from None
        sql.event.listen(self.engine, "connect", lambda connection, _: self._set_up(connection))

    @property
    def room(self) -> Room | None:
        """What is left of the reserve if the disk is full, and otherwise None."""
        return None

    def explain(self, error: sql.exc.SQLAlchemyError | OSError) -> DfsError:
        """Turn a driver's error into one that names the cause and the next step."""
        cause = getattr(error, "orig", error)
        detail = " ".join(str(getattr(cause, "strerror", None) or cause).split())
        self.last_trouble = self._trouble(cause)
        if self._is_damage(cause) or isinstance(
            error, sql.exc.IntegrityError | sql.exc.NoResultFound
        ):
            return Damaged(f"{self.name}: {detail}. {RESTORE_ADVICE}")
        if self.last_trouble:
            return Unavailable(TROUBLES[self.last_trouble].format(place=self.place, detail=detail))
        return Unavailable(f"{self.name}: {detail}")

    def make_room(self, db: sql.Connection, write: Write) -> None:
        """Prepare space for a write. It is called in the transaction, before the rows are added."""

    def commit(self, db: sql.Connection, *, has_written: bool) -> None:
        """Commit, and raise unless the commit is as durable as this database can make it."""
        raise NotImplementedError

    def clear_the_way(self, error: sql.exc.SQLAlchemyError | OSError) -> None:
        """Remove what would make the next try fail in the same way."""

    def interrupt(self, connection: Any) -> None:
        """End a statement that could wait for ever."""

    def close(self) -> None:
        self.engine.dispose()

    def _set_up(self, connection: Any) -> None:
        raise NotImplementedError

    def _is_damage(self, cause: object) -> bool:
        raise NotImplementedError

    def _trouble(self, cause: object) -> DiskTroubleKind | None:
        raise NotImplementedError


class Sqlite(Database):
    """A database in a file on the namenode's own disk, which is the default."""

    exclude_others = "BEGIN IMMEDIATE"

    def __init__(self, path: Path, lock_seconds: float = 5.0) -> None:
        waiting = {"timeout": str(lock_seconds)}
        super().__init__(str(path), sql.URL.create("sqlite", database=str(path), query=waiting))
        self.place = str(path.parent)
        self.stall_cause = f"its disk is hung ({self.place})"
        self._path = path
        self._inode = 0
        self._reserve = DatabaseReserve(path.resolve())  # SQLite puts its WAL beside the real file.
        self._is_reserve_sized = False

    @property
    def room(self) -> Room | None:
        return self._reserve.room

    def make_room(self, db: sql.Connection, write: Write) -> None:
        if write.upgrade_format or not self._is_reserve_sized:
            self._reserve.prepare(db)
        self._reserve.make_room(db, write)
        self._is_reserve_sized = not write.checkpoint

    def commit(self, db: sql.Connection, *, has_written: bool) -> None:
        db.commit()
        self._require_file_in_place()
        if has_written and sys.platform == "darwin":
            # Apple's build of SQLite turns `fullfsync` into a barrier, which orders writes but
            # does not wait for them. SQLite holds no lock on the WAL, so we may open and close it.
            sync_path(Path(f"{self._path.resolve()}-wal"))
        if has_written and self.room:
            db.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()  # So the WAL need not grow.

    def clear_the_way(self, error: sql.exc.SQLAlchemyError | OSError) -> None:
        """Close the connections, since one opened on a read-only disk would stay read-only."""
        self._is_reserve_sized = False
        if self.last_trouble in ("read-only", "failing"):
            with self._reserve.kept_while_closing():
                self.engine.dispose()

    def close(self) -> None:
        with self._reserve.kept_while_closing():
            self.engine.dispose()
        self._reserve.close()
        self._is_reserve_sized = False

    def _require_file_in_place(self) -> None:
        """Raise if the file was deleted or replaced, since SQLite would go on using it."""
        try:
            inode = self._path.stat().st_ino
        except FileNotFoundError:
            inode = -1
        self._inode = self._inode or inode
        if inode != self._inode:
            raise Damaged(f"{self.name} has been removed or replaced. {RESTORE_ADVICE}")

    def _set_up(self, connection: Any) -> None:
        durable = "journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"
        # Some builds would shrink the WAL, or fill it with zeros for the pages that are freed.
        for pragma in (*durable, "journal_size_limit=-1", "secure_delete=OFF"):
            connection.execute(f"PRAGMA {pragma}")

    def _is_damage(self, cause: object) -> bool:
        return type(cause) is sqlite3.DatabaseError  # Its subclasses mean full, locked or failing.

    def _trouble(self, cause: object) -> DiskTroubleKind | None:
        """Which trouble with the disk caused an error, if any.

        SQLite's "unable to open" and "I/O error" hide the cause, so a trial write finds it.
        """
        if isinstance(cause, OSError):
            return _trouble_of(cause)
        code = getattr(cause, "sqlite_errorname", "")
        if code == "SQLITE_FULL":
            return "full"
        if not code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return None
        try:
            with (
                tempfile.TemporaryFile(dir=self.place, buffering=0) as trial,
                tempfile.TemporaryFile(dir=self.place),  # A connection takes two descriptors.
            ):
                trial.write(b"x")
        except OSError as error:
            return _trouble_of(error)
        if code.startswith("SQLITE_READONLY"):
            return "read-only"
        return "failing" if code.startswith("SQLITE_IOERR") else None


def _trouble_of(error: OSError) -> DiskTroubleKind | None:
    if isinstance(error, FileNotFoundError | PermissionError):
        return None
    return disk_trouble_kind(error)


class Postgres(Database):
    """A database on a server, which namenodes on several machines can share."""

    exclude_others = "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('cairn'))"

    def __init__(self, url: sql.URL, role_seconds: float) -> None:
        name = url.difference_update_query(("password", "sslpassword")).render_as_string()
        if not importlib.util.find_spec("psycopg"):
            raise InvalidArgument(
                f"{name}: install Cairn with its extra, pip install '.[postgres]'"
            )
        self._term_ms = round(role_seconds * 1000)
        defaults = {
            "client_encoding": "utf8",  # In an SQL_ASCII database, text would come back as bytes.
            "target_session_attrs": "read-write",  # Of several hosts, the primary.
            # With these, libpq gives up a server that has dropped off the network.
            "connect_timeout": "3",
            "tcp_user_timeout": str(self._term_ms),
            "keepalives_idle": "2",
            "keepalives_interval": "1",
        }
        super().__init__(name, url.set("postgresql+psycopg", query={**defaults, **url.query}))
        self.stall_cause = f"its database is hung, or waits for its synchronous standby ({name})"

    def commit(self, db: sql.Connection, *, has_written: bool) -> None:
        """Commit, and raise if the commit may not have reached the synchronous standby.

        A commit whose wait for the standby is cancelled succeeds, with only a warning: see
        `SyncRepWaitForLSN` in PostgreSQL's source. The warning's text is translated and it has no
        code of its own, so any warning counts. The rows stay on the primary, where the next active
        namenode reads them. It answers only after a commit of its own has reached the standby,
        which by then has all the earlier ones.
        """
        connection: Any = db.connection.dbapi_connection
        warnings: list[str] = []

        def on_notice(notice: Any) -> None:
            if notice.severity_nonlocalized == "WARNING":
                warnings.append(notice.message_primary)

        connection.add_notice_handler(on_notice)
        try:
            db.commit()
        finally:
            connection.remove_notice_handler(on_notice)
        if warnings:
            raise Unavailable(
                f"{self.name}: a commit may not have reached the standby ({warnings[0]}); "
                "check that the standby runs"
            )

    def clear_the_way(self, error: sql.exc.SQLAlchemyError | OSError) -> None:
        """Reconnect to find the primary, or throw out a namenode that hangs on the role.

        One that stalls in the middle of a statement is not idle, so no timeout of its own ends it.
        """
        kind = type(getattr(error, "orig", None)).__name__
        if kind == "ReadOnlySqlTransaction":
            self.engine.dispose()
        elif kind == "LockNotAvailable":
            with self.engine.begin() as db:
                db.exec_driver_sql(f"""
                    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
                    WHERE relation = 'role'::regclass AND mode = 'RowExclusiveLock'
                        AND datname = current_database() AND usename = current_user
                        AND xact_start < now() - interval '{self._term_ms} ms'
                """)

    def interrupt(self, connection: Any) -> None:
        """Cancel the running statement, such as a commit whose synchronous standby is gone."""
        with contextlib.suppress(self.engine.dialect.loaded_dbapi.Error):
            connection.cancel_safe(timeout=1)

    def _set_up(self, connection: Any) -> None:
        # A namenode that stalls in a transaction is thrown out, or none could take its role.
        connection.execute(f"SET idle_in_transaction_session_timeout = {self._term_ms}")
        connection.execute(f"SET tcp_user_timeout = {self._term_ms}")
        connection.execute(f"SET lock_timeout = {self._term_ms // 5}")
        connection.execute("SET default_transaction_isolation = 'read committed'")
        connection.execute("SET synchronous_commit = on")  # `local` would not wait for a standby.
        connection.execute("SET client_min_messages = warning")  # `commit` has to hear those.
        if connection.execute("SHOW fsync").fetchone() == ("off",):
            raise InvalidArgument(f"{self.name}: has fsync off, so a power cut could lose files")
        connection.commit()

    def _is_damage(self, cause: object) -> bool:
        return type(cause).__name__ in ("DataCorrupted", "IndexCorrupted", "UndefinedTable")

    def _trouble(self, cause: object) -> DiskTroubleKind | None:
        kinds: dict[str, DiskTroubleKind] = {"DiskFull": "full", "IoError": "failing"}
        return kinds.get(type(cause).__name__)


def database_at(text: str, role_seconds: float) -> Database:
    """The database that a URL names. `role_seconds` bounds how long it waits for locks."""
    try:
        url = sql.make_url(text.strip())
    except (sql.exc.ArgumentError, ValueError):
        url = sql.URL.create("unknown")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return Sqlite(Path(str(url.database)), role_seconds)
    if url.get_backend_name() in ("postgres", "postgresql"):
        if url.password is not None and text.split(":", 2)[2].count("@") > 1:
            # The rest of the password would be taken for the host's name, and shown as that.
            raise InvalidArgument("the database's URL has two @; in a password, write it as %40")
        return Postgres(url, role_seconds)
    raise InvalidArgument("a database is postgresql://USER:PASSWORD@HOST/NAME or sqlite:////PATH")
