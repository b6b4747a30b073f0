"""A real namenode on a real disk that is full, read-only or hung."""

import asyncio
import contextlib
import threading

import pytest

from dfs.protocol.messages.cluster import CollectGarbage, GetClusterStatus
from dfs.protocol.messages.files import Delete, MakeFolders, Snapshot
from namenode.log.databases import Sqlite
from namenode.log.sql import SqlLogStore
from namenode.log.store import Write
from tests import mounts
from tests.support import MIB, Cluster, page, wait_for

pytestmark = [pytest.mark.slow, mounts.needs_root]


@contextlib.contextmanager
def cluster_on(mount, tmp_path):
    """The namenode's folder is on that kind of file system, and so is its log file."""
    home = tmp_path / "home"
    with mount(home / "nodes/nn1", 64 * MIB) as folder:
        (home / "logs").mkdir()
        (home / "logs/nn1.log").symlink_to(folder / "log")
        cluster = Cluster(home, jobs=False, chunkservers=2, fast_timers=False)
        try:
            yield cluster, folder
        finally:
            cluster.fs.close()
            cluster.local.down()
        assert "Traceback" not in (home / "logs/nn1.err").read_text()


@contextlib.contextmanager
def filling_whatever_is_freed(fill):
    stop = threading.Event()

    def keep_filling():
        while not stop.wait(0.002):
            fill()

    (filler := threading.Thread(target=keep_filling)).start()
    try:
        yield
    finally:
        stop.set()
        filler.join()


def is_named(cluster, cause):
    status, reason = page(cluster, cluster.fs.url, "/readyz")
    gauge = f'cairn_disk_trouble{{cause="{cause}"}} 1.0'
    return (
        status == 503
        and f"its disk is {cause}" in reason
        and gauge in page(cluster, cluster.fs.url, "/metrics")[1]
        and f"nn1: not ready: its disk is {cause}" in cluster.run("doctor", code=1).stdout
    )


def test_on_a_full_disk_reads_and_deletions_work_across_restarts(tmp_path):
    with cluster_on(mounts.ext4, tmp_path) as (cluster, folder):
        fs = cluster.fs
        fs.write_bytes("/file", b"data")
        fs.record_append("/log", b"one")
        with mounts.full(folder) as fill:
            wait_for(lambda: is_named(cluster, "full"))
            for stop in (cluster.local.kill, lambda _: cluster.local.down()):
                stop(["nn1"])
                fill()
                cluster.local.up()
                fill()
                assert cluster.out("cat", "/log") == "one"
            assert f"nn1: its disk is full ({folder})" in cluster.error("mkdir", "/new")
            assert "/file" in cluster.out("ls", "/")
            cluster.run("rm", "/file")
            cluster.run("gc", "--now")
        with cluster.local.connect() as fs:
            wait_for(lambda: "nn1" not in fs.call(GetClusterStatus()).troubles)
            fs.write_bytes("/new", b"x")
            assert [status.path for status in fs.listdir("/")] == ["/log", "/new"]


def test_deletions_can_log_more_than_the_reserve_holds_while_all_free_space_is_taken(tmp_path):
    with cluster_on(mounts.tmpfs, tmp_path) as (cluster, folder):
        fs, deep = cluster.fs, "/" + "/".join(["x" * 250] * 14)
        fs.call(MakeFolders([f"/short/{number}" for number in range(1000)]))
        fs.mkdir(deep, parents=True)
        for number in range(5):
            fs.call(Snapshot("/short", f"{deep}/{number}"))
        paths = [f"{deep}/{n // 1000}/{n % 1000}" for n in range(5000)]  # Together, 17 MB.
        epoch = fs.call(GetClusterStatus()).epoch_number
        with mounts.full(folder) as fill, filling_whatever_is_freed(fill):
            wait_for(lambda: fs.call(GetClusterStatus()).troubles)
            for start in range(0, len(paths), 100):
                assert not any(fs.call(Delete(paths[start : start + 100], True)))
                fs.call(CollectGarbage(fs.call(GetClusterStatus()).log_position.position))
            assert len(list(fs.walk(deep))) <= 6
            assert fs.call(GetClusterStatus()).epoch_number == epoch


def test_a_hung_disk_is_named_and_service_resumes_after_it(tmp_path):
    with cluster_on(mounts.ext4, tmp_path) as (cluster, folder):
        with mounts.frozen(folder):
            wait_for(lambda: page(cluster, cluster.fs.url, "/readyz")[0] == 503)
            wait_for(lambda: is_named(cluster, "hung"))
            assert "nn1 cannot answer: its disk is hung" in cluster.run("doctor", code=1).stdout
        cluster.fs.mkdir("/after")


def test_a_read_only_disk_is_named_and_is_used_again_once_it_is_writable(tmp_path):
    async def write():
        await store.open()
        return await store.write(role := await store.read_role(), role, Write())

    with contextlib.closing(SqlLogStore(Sqlite(tmp_path / "namenode.db"))) as store:
        asyncio.run(write())
        store.close()
        with mounts.read_only(tmp_path), pytest.raises(OSError, match="its disk is read-only"):
            asyncio.run(write())
        assert asyncio.run(write())


def test_a_failing_disk_is_named(tmp_path):
    with cluster_on(mounts.ext4, tmp_path) as (cluster, folder):
        mounts.fail(folder)
        wait_for(lambda: is_named(cluster, "failing"))


def test_the_space_that_sqlite_gives_back_on_a_full_disk_does_not_count_as_room(tmp_path):
    async def is_full_after_a_write():
        role = await store.read_role()
        await store.write(role, role._replace(beat=role.beat + 1), Write())
        return bool(store.room)

    async def check():
        await store.open()
        assert not any([await is_full_after_a_write() for _ in range(5)])
        with mounts.full(tmp_path):
            assert all([await is_full_after_a_write() for _ in range(5)])
        assert not await is_full_after_a_write()

    store = SqlLogStore(Sqlite(tmp_path / "namenode.db"))
    with mounts.tmpfs(tmp_path, 32 * MIB), contextlib.closing(store):
        asyncio.run(check())
