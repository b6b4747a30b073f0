"""What a released format stored must open, whole, in every later release.

The fixture is a real cluster's folder and is never made again. Its log has every kind of change of
format 1, with a checkpoint near the end. It holds an open chunk and an unfinished upload.
Beside it are a backup of that cluster and a chunkserver's copy of its log, both of format 1.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from deploy.local.cluster import LocalCluster
from tests.support import Shell, noise

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
FILES = {
    "/after the checkpoint": b"replayed",
    "/empty": b"",
    "/empty folder": None,
    "/log": b"one\ntwo\nthree\n",
    "/log copy": b"one\n",
    "/naïve 日本語": noise(2500)[:1030] + b"patched" + noise(2500)[1037:],
    "/snapshot": noise(2500),
    "/two blocks": bytes(range(256)) * 257,
    "/undeleted": b"back",
}


def edit_database(home, statement):
    with closing(sqlite3.connect(home / "nodes/nn1/namenode.db")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize("start", ["from its checkpoint", "from its first entry"])
def test_format_1_opens(new_cluster, tmp_path, start):
    home = shutil.copytree(FIXTURE, tmp_path / "home0")
    if start == "from its first entry":
        edit_database(home, "DELETE FROM checkpoint")
    check_is_whole(new_cluster(fast_timers=False).fs)


@pytest.mark.parametrize(
    "source", ["a backup", pytest.param("the chunkservers' copies", marks=pytest.mark.slow)]
)
def test_format_1_restores(tmp_path, source):
    home = shutil.copytree(FIXTURE, tmp_path / "home", ignore=shutil.ignore_patterns("*.db"))
    (home / "token").write_text("t" * 48)
    edit = {"fast_timers": True, "gateway": False}  # A new database waits for one timer.
    (home / "cluster.json").write_text(
        json.dumps(json.loads((home / "cluster.json").read_text()) | edit)
    )
    backup = [FIXTURE.with_name("format-1.backup")] if source == "a backup" else []
    for server in [] if backup else ["cs1", "cs2"]:
        shutil.copytree(FIXTURE.with_name("format-1-log-copy"), home / f"nodes/{server}/log")
    shell, local = Shell(home), LocalCluster(home)
    try:
        assert "to entry 61," in shell.out("admin", "restore", *backup)
        shell.run("admin", "release")
        with local.connect() as fs:
            check_is_whole(fs, but="/lost+found")  # The release makes that folder.
    finally:
        local.down()


def check_is_whole(fs, but=None):
    entries = [entry for entry in fs.walk("/") if entry.path != but]
    assert {e.path: None if e.is_folder else fs.read_bytes(e.path) for e in entries} == FILES
    assert (fs.cluster_info.warnings, fs.stat("/log").owner) == ([], "cairn")
    fs.undelete("/deleted")
    assert fs.read_bytes("/deleted") == b"hidden"
    assert fs.record_append("/log", b"four\n") == len(FILES["/log"])
    assert fs.fsck(deep=True).healthy


def test_a_later_format_is_refused(new_cluster, tmp_path):
    edit_database(shutil.copytree(FIXTURE, tmp_path / "home0"), "UPDATE format SET version = 3")
    with pytest.raises(OSError, match="format 3; upgrade Cairn"):
        new_cluster()
