"""Shadows, backups and restores in the local cluster."""

import shutil

import psutil

from deploy.local import shared_database
from dfs.protocol.messages.cluster import GetClusterStatus
from tests.load import Load
from tests.support import KIB, noise, wait_for


def roles(cluster):
    nodes = cluster.json("cluster", "status")["nodes"]
    return {node["id"]: node["role"] for node in nodes if node["id"].startswith("nn")}


def test_a_shadow_takes_over_in_the_middle_of_a_job(new_cluster, tmp_path):
    cluster = new_cluster(shadows=1, chunkservers=2, chunk_size=4 * KIB)
    assert roles(cluster) == {"nn1": "namenode", "nn2": "shadow"}
    cluster.fs.write_bytes("/in", b"word\n" * 5000)
    (job := tmp_path / "job.py").write_text(f"""
import pathlib, time
from mapreduce import Job

class Waits(Job):
    def mapper(self, offset, line):
        if offset == 0:
            pathlib.Path("{tmp_path}/begun").touch()
            while not pathlib.Path("{tmp_path}/go").exists():
                time.sleep(0.02)
        yield line, 1

    def reducer(self, word, counts):
        yield word, sum(counts)
""")
    with cluster.spawn("run", job, "--input", "/in", "--output", "/out") as running:
        wait_for((tmp_path / "begun").exists)
        cluster.run("cluster", "kill", "nn1")
        (tmp_path / "go").touch()
        cluster.run("mkdir", "/meanwhile")  # A new client waits for the takeover too.
        assert running.wait() == 0
    assert cluster.out("cat", "/out/part-*") == "word\t5000\n"
    cluster.run("cluster", "start", "nn1")
    assert roles(cluster) == {"nn1": "shadow", "nn2": "namenode"}
    cluster.local.down()
    cluster.run("cluster", "up", "--shadows", "0", "--no-jobs")
    assert roles(cluster) == {"nn1": "namenode"}
    assert cluster.out("cat", "/out/part-*") == "word\t5000\n"


def test_a_namenode_frozen_with_the_database_locked_is_killed(new_cluster):
    cluster = new_cluster(shadows=1, chunkservers=2, jobs=False)
    database = cluster.home / "nodes/nn1/namenode.db"

    def freeze():
        holder = psutil.Process(cluster.node(shared_database.read_role(database).holder).pid)
        holder.suspend()
        wait_for(lambda: holder.status() == psutil.STATUS_STOPPED)  # It could commit until then.
        is_stuck = all(shared_database.is_locked(database) for _ in range(50))
        return is_stuck or holder.resume()

    with Load(cluster.local.connect) as load:
        wait_for(freeze, seconds=120)
        load.await_progress()
    assert "the database has stayed locked" in (cluster.home / "logs/supervisor.err").read_text()
    load.verify(cluster.fs)


def test_a_lost_database_comes_back_from_the_chunkservers_or_a_backup(new_cluster, tmp_path):
    cluster = new_cluster(chunkservers=3, jobs=False, fast_timers=False)
    backup, data = tmp_path / "log.backup", noise(100 * KIB)

    def lose_the_database():
        cluster.local.down()
        shutil.rmtree(cluster.home / "nodes/nn1")

    def is_copied():
        status = cluster.fs.call(GetClusterStatus())
        return list(status.log_copies.values()) == [status.log_position.position] * 3

    cluster.fs.write_bytes("/early", data)
    cluster.run("admin", "backup", backup)
    assert "use -f" in cluster.error("admin", "backup", backup)
    assert backup.stat().st_mode & 0o077 == 0
    assert "never overwrites" in cluster.error("admin", "restore")
    cluster.fs.write_bytes("/late", b"late")
    wait_for(is_copied)
    position = cluster.fs.call(GetClusterStatus()).log_position.position

    lose_the_database()
    assert "dfs admin restore" in cluster.error("cluster", "up")
    assert "is not a backup" in cluster.error("admin", "restore", __file__)
    assert "newer than the backup" in cluster.error("admin", "restore", backup)
    assert f"Restored the log to entry {position}," in cluster.out("admin", "restore")
    assert cluster.out("admin", "salvage") == "No chunk is unclaimed\n"
    assert cluster.out("cat", "/late") == "late"

    lose_the_database()
    cluster.run("admin", "restore", backup, "--force")
    assert "no such file" in cluster.error("cat", "/late")
    assert "Salvaged 1 file (4 B)" in cluster.out("admin", "salvage")
    cluster.run("admin", "release")
    assert cluster.out("cat", "/lost+found/*/*") == "late"
    assert cluster.fs.read_bytes("/early") == data
    assert cluster.json("fsck")["healthy"]


def test_namenodes_notice_that_their_database_has_been_deleted(new_cluster, tmp_path):
    cluster = new_cluster(shadows=1, chunkservers=2, jobs=False)
    cluster.fs.mkdir("/a")
    wait_for(lambda: len(cluster.fs.call(GetClusterStatus()).log_copies) == 2)
    before = {cluster.node(name).pid for name in ("nn1", "nn2")}
    # In one step, or whoever opened the database meanwhile would put files back in the folder.
    shutil.rmtree((cluster.home / "nodes/nn1").rename(tmp_path / "gone"))
    wait_for(lambda: before.isdisjoint(cluster.node(name).pid for name in ("nn1", "nn2")))
    cluster.run("admin", "restore")
    assert cluster.fs.exists("/a")
