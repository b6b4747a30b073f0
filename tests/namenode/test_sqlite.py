"""The log in a real SQLite file."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from namenode.log.databases import Sqlite
from namenode.log.sql import SqlLogStore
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
