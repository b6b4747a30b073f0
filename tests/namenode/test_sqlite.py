"""The log in a real SQLite file."""

import asyncio
import errno
import fcntl
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from dfs.protocol.errors import Unavailable
from dfs.runtime.disk import sync_path
from namenode.log.databases import Sqlite
from namenode.log.sql import SqlLogStore
from namenode.log.store import LogRow, RoleRow, Write
from tests.namenode.log_contract import check_format_upgrade


@pytest.fixture
def path(tmp_path):
    return tmp_path / "namenode.db"


@pytest.fixture
def store(path):
    with closing(SqlLogStore(Sqlite(path))) as store:
        yield store


def ask(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_the_format_is_upgraded_by_taking_the_role_and_not_before(store, path):
    asyncio.run(check_format_upgrade(store, lambda statement: ask(path, statement)))


def append(store, position):
    async def write():
        await store.open()
        role = await store.read_role()
        entries = [LogRow.with_checksum(position, 1, b"entry")]
        assert await store.write(role, RoleRow("nn1", "url", role.beat + 1), Write(entries))

    asyncio.run(write())


def test_the_wal_that_a_clean_stop_leaves_does_no_harm_to_an_older_database(store, path, tmp_path):
    append(store, 1)
    store.close()
    older = shutil.copy(path, tmp_path / "older")
    append(store, 2)
    store.close()
    assert path.with_name("namenode.db-wal").stat().st_size > 4 << 20
    assert ask(shutil.copy(path, tmp_path / "alone"), "SELECT position FROM oplog") == [(1,), (2,)]
    shutil.copy(older, path)
    assert ask(path, "SELECT position FROM oplog") == [(1,)]
    assert ask(path, "PRAGMA integrity_check") == [("ok",)]


class Mac:
    """Stands in for macOS's two calls, and notes which of them each file got, by its inode."""

    def __init__(self, monkeypatch):
        self.calls, self.error = [], None
        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", self._full_sync)
        monkeypatch.setattr(os, "fsync", lambda file: self._note("fsync", file))

    def _full_sync(self, file, command):
        assert command == fcntl.F_FULLFSYNC
        if self.error:
            raise OSError(self.error, os.strerror(self.error))
        self._note("F_FULLFSYNC", file)

    def _note(self, call, file):
        self.calls.append((call, os.fstat(file).st_ino))


@pytest.mark.parametrize("lacking", [errno.ENOTSUP, errno.EINVAL, errno.ENOTTY])
def test_on_macos_a_share_without_full_sync_gets_fsync(monkeypatch, tmp_path, lacking):
    mac = Mac(monkeypatch)
    mac.error = lacking
    sync_path(tmp_path)
    assert mac.calls == [("fsync", tmp_path.stat().st_ino)]


def test_on_macos_each_commit_is_fully_synced_or_fails(monkeypatch, store, path):
    append(store, 1)
    mac = Mac(monkeypatch)
    append(store, 2)
    assert mac.calls == [("F_FULLFSYNC", path.with_name("namenode.db-wal").stat().st_ino)]
    mac.calls, mac.error = [], errno.EIO
    with pytest.raises(Unavailable, match="its disk is failing"):
        append(store, 3)
    assert not [call for call, _ in mac.calls if call == "fsync"]
