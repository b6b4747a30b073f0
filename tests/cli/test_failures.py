"""What a user sees, on a real cluster, when servers, disks and databases fail."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from dfs.protocol.messages.cluster import GetClusterStatus
from tests.support import MIB, noise, wait_for

DATA = noise(6 * MIB)
CALM = {"jobs": False, "fast_timers": False}  # For the tests that wait for no death.


def dead(fs):
    return {
        server.peer.id for server in fs.call(GetClusterStatus()).servers if server.state == "dead"
    }


def reported(fs):
    return sum(server.replicas for server in fs.call(GetClusterStatus()).servers)


def test_reads_writes_and_repair_with_dead_servers(new_cluster, tmp_path):
    cluster = new_cluster(chunk_size=MIB, jobs=False)
    fs = cluster.fs
    with fs.open("/a", "wb") as file:
        file.write(DATA[: 3 * MIB])
        cluster.local.kill(["cs1"])
        file.write(DATA[3 * MIB :])
    wait_for(lambda: dead(fs) == {"cs1"} and fs.fsck().healthy)
    with fs.open("/a") as file:
        cluster.local.kill(["cs2", "cs3"])
        assert file.read() == DATA

    (tmp_path / "b").write_bytes(b"data")
    assert "/b: too few live chunkservers" in cluster.error("put", tmp_path / "b", "/b")
    report = cluster.json("fsck", code=1)
    assert (report["healthy"], report["under_replicated"], report["missing"]) == (False, 6, 0)
    cluster.local.kill(["cs4"])
    wait_for(lambda: fs.fsck().missing == 6)
    assert "/a: chunk" in cluster.out("fsck", code=1)

    cluster.run("cluster", "start", "cs1", "cs2", "cs3", "cs4")
    assert [entry.path for entry in fs.listdir("/")] == ["/a"]
    wait_for(lambda: fs.fsck(deep=True).healthy and len(cluster.replica_files()) == 18)


def test_damaged_vanished_and_shrunken_replicas_are_read_around_and_replaced(new_cluster):
    cluster = new_cluster(chunk_size=2 * MIB, jobs=False)
    cluster.fs.write_bytes("/a", DATA)
    chunks = [[Path(r["file"]) for r in c["replicas"]] for c in cluster.json("chunks", "/a")]
    for index, path in enumerate(chunks[0]):
        with path.open("r+b") as file:
            file.seek(index * 100_000)
            file.write(b"rot")
    for path in chunks[1][:2]:
        path.unlink()
    for path in chunks[2][:2]:
        path.write_bytes(DATA[4 * MIB : 5 * MIB + 1])
    assert cluster.out("cat", "/a", text=False) == DATA
    wait_for(lambda: cluster.fs.fsck(deep=True).healthy and len(cluster.replica_files()) == 9)
    expected = [DATA[start : start + 2 * MIB] for start in range(0, len(DATA), 2 * MIB)] * 3
    assert sorted(path.read_bytes() for path in cluster.replica_files()) == sorted(expected)


def test_too_little_space_and_how_to_free_it(new_cluster, tmp_path):
    cluster = new_cluster(chunkservers=3, chunk_size=MIB, capacity_bytes=8 * MIB, **CALM)
    (tmp_path / "a").write_bytes(DATA)
    cluster.run("put", tmp_path / "a", "/a")
    assert "not enough space" in str(cluster.error("put", "-f", "-", "/a", input=DATA, text=False))
    assert cluster.fs.read_bytes("/a") == DATA
    cluster.run("rm", "/a")
    assert "6 MiB of deleted files is hidden; `dfs gc --now`" in cluster.error(
        "put", tmp_path / "a", "/b"
    )
    wait_for(lambda: reported(cluster.fs) == len(cluster.replica_files()))  # The failed put's too.
    assert cluster.json("gc", "--now")["dropped_bytes"] == len(DATA)
    assert cluster.replica_files() == []
    cluster.run("put", tmp_path / "a", "/b")


def test_add_balance_drain_and_remove(new_cluster):
    cluster = new_cluster(chunkservers=3, chunk_size=MIB // 2, **CALM)
    cluster.fs.write_bytes("/a", DATA)
    assert "add one first" in cluster.error("admin", "drain", "cs1")
    cluster.run("cluster", "add")
    assert cluster.json("admin", "balance")["replicas"] in (8, 9)
    assert "dfs admin drain cs1" in cluster.error("cluster", "remove", "cs1")
    cluster.run("admin", "drain", "cs1")
    assert not list(cluster.home.glob("nodes/cs1/chunks/*"))
    cluster.run("cluster", "remove", "cs1")
    assert cluster.json("fsck", "--deep")["healthy"]
    assert cluster.fs.read_bytes("/a") == DATA


def test_an_empty_older_or_damaged_database_is_reported_and_deletes_nothing(new_cluster, tmp_path):
    cluster = new_cluster(chunkservers=2, **CALM)
    folder = Path(cluster.node("nn1").dir)

    def swap_in(copy):
        cluster.local.down()
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)

    for name in ("older", "newest"):
        cluster.local.up()
        cluster.fs.write_bytes(f"/{name}", name.encode())
        cluster.local.down()
        shutil.copytree(folder, tmp_path / name)
    (tmp_path / "empty").mkdir()
    shutil.copytree(folder, tmp_path / "damaged")
    with closing(sqlite3.connect(tmp_path / "damaged/namenode.db")) as database, database:
        database.execute("UPDATE oplog SET body = x'00' WHERE position = 5")

    swap_in(tmp_path / "empty")
    assert "Put the right database back" in cluster.error("cluster", "up")
    swap_in(tmp_path / "damaged")
    assert "log entry 5 is damaged" in cluster.error("cluster", "up")
    swap_in(tmp_path / "older")
    assert "older copy" in cluster.run("cluster", "up").stderr
    assert "dfs admin release" in cluster.error("gc", "--now")
    assert cluster.run("admin", "release").stderr.startswith("Unclaimed chunks are hidden")
    cluster.run("gc")
    swap_in(tmp_path / "newest")
    cluster.local.up()
    assert cluster.out("cat", "/older", "/newest") == "oldernewest"


def test_a_bad_file_costs_one_replica_and_a_bad_folder_one_server(new_cluster, tmp_path):
    cluster = new_cluster(chunk_size=MIB, jobs=False)
    cluster.fs.write_bytes("/a", DATA)
    shutil.move(cluster.node("cs2").dir, tmp_path / "elsewhere")
    wait_for(lambda: dead(cluster.fs) == {"cs2"} and cluster.fs.fsck().healthy)

    cluster.local.down()
    journal = next(cluster.home.glob("nodes/cs1/chunks/*.journal"))
    journal.unlink()
    journal.mkdir()
    (cluster.home / "nodes/cs3/identity.json").write_text("garbage")
    assert "Warning: cs3 did not start" in cluster.run("cluster", "up").stderr
    assert cluster.node("cs1").state == "live"
    assert cluster.fs.read_bytes("/a") == DATA


def test_a_file_whose_open_chunk_is_lost_can_be_listed_and_salvaged(new_cluster):
    cluster = new_cluster(chunkservers=2, replication=1, jobs=False)
    cluster.fs.record_append("/logs/a", b"lost")
    cluster.local.kill([cluster.fs.locate("/logs/a").chunks[0].primary])
    listing = cluster.run("ls", "/logs", code=1)
    assert "/logs/a" in listing.stdout
    assert "dfs admin salvage" in listing.stderr
    assert cluster.out("admin", "salvage", "/logs/a") == "/logs/a has 0 bytes\n"
    cluster.run("append", "/logs/a", input="more")
    assert cluster.out("tail", "/logs/*") == "more\n"
