"""Real chunkservers on real file systems that fill up, turn read-only, fail and hang."""

import contextlib
import os
import re
import resource
import shutil
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from dfs.protocol.errors import NoSpace
from dfs.protocol.messages.cluster import GetClusterStatus
from tests import mounts
from tests.support import KIB, MIB, Shell, noise, wait_for

DATA = noise(5 * MIB)
SETTINGS = {"chunk_size": MIB, "jobs": False}


def needs_mounts(test):
    return pytest.mark.slow(pytest.mark.skipif(os.geteuid() != 0, reason="needs root")(test))


@contextlib.contextmanager
def mounted(cluster, mount, size_bytes, *names):
    """Moves the folders of these servers to file systems of their own."""
    folders = [cluster.home / "nodes" / name for name in names]
    cluster.local.kill(list(names))
    with contextlib.ExitStack() as stack:
        for folder in folders:
            stack.enter_context(mount(folder, size_bytes))
        stack.callback(cluster.local.down)
        cluster.local.start(list(names))
        yield folders


def page(cluster, name, path):
    (address,) = (
        s.peer.address for s in cluster.fs.call(GetClusterStatus()).servers if s.peer.id == name
    )
    headers = {"Authorization": f"Bearer {cluster.local.token()}"}
    request = urllib.request.Request(f"http://{address}{path}", headers=headers)
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
    except urllib.error.HTTPError as error:
        return error.read()


def check_is_named(cluster, name, cause):
    wait_for(lambda: cause in cluster.fs.call(GetClusterStatus()).troubles.get(name, ""))
    said = f"its disk is {cause}"
    assert re.search(f"Problem: .*{name}.*: not ready: {said}", cluster.out("doctor", code=1))
    assert f"Problem: {name}: {said}" in cluster.out("cluster", "status")
    assert any(said in (n["trouble"] or "") for n in cluster.json("cluster", "status")["nodes"])
    with cluster.spawn("fsck", stdout=subprocess.PIPE, text=True) as fsck:
        report = fsck.stdout.read()
    assert f"{name}: {said}" in report and "Healthy" not in report
    assert said.encode() in page(cluster, name, "/readyz")
    assert f'cairn_disk_trouble{{cause="{cause}"}} 1.0'.encode() in page(cluster, name, "/metrics")


@needs_mounts
def test_a_frozen_disk_is_gone_round(new_cluster):
    cluster = new_cluster(**SETTINGS)
    fs = cluster.fs
    with mounted(cluster, mounts.ext4, 256 * MIB, "cs2") as (folder,):
        fs.write_bytes("/before", DATA)
        for number in range(4):
            fs.record_append(f"/log{number}", b"one ")
        with mounts.frozen(folder), ThreadPoolExecutor(8) as pool:
            work = [pool.submit(fs.write_bytes, f"/{number}", DATA) for number in range(4)]
            work += [pool.submit(fs.record_append, f"/log{number}", b"two") for number in range(4)]
            for done in work:
                done.result(timeout=60)
            check_is_named(cluster, "cs2", "hung")
            wait_for(lambda: fs.fsck().healthy)
            assert {fs.read_bytes(f"/log{number}") for number in range(4)} == {b"one two"}
        wait_for(lambda: not fs.call(GetClusterStatus()).troubles and fs.fsck(deep=True).healthy)
        assert {fs.read_bytes(path) for path in ("/before", "/0", "/3")} == {DATA}


@needs_mounts
def test_a_read_only_server_alone_in_its_rack_is_read_from_and_gone_round(new_cluster):
    cluster = new_cluster(chunkservers=3, **SETTINGS)
    fs = cluster.fs
    fs.write_bytes("/before", DATA)
    fs.record_append("/log", b"one ")
    with mounts.read_only(cluster.home / "nodes/cs2"):
        fs.write_bytes("/after", DATA)
        fs.record_append("/log", b"two")
        check_is_named(cluster, "cs2", "read-only")
        cluster.local.kill(["cs1", "cs2", "cs3"])
        cluster.local.start(["cs2"])
        assert fs.read_bytes("/before") == DATA
        cluster.local.start(["cs1", "cs3"])
    wait_for(lambda: not fs.call(GetClusterStatus()).troubles and fs.fsck(deep=True).healthy)
    assert (fs.read_bytes("/after"), fs.read_bytes("/log")) == (DATA, b"one two")


@needs_mounts
def test_a_disk_that_fails_with_eio_is_repaired_around(new_cluster):
    cluster = new_cluster(**SETTINGS)
    with mounted(cluster, mounts.ext4, 64 * MIB, "cs2") as (folder,):
        cluster.fs.write_bytes("/before", DATA)
        mounts.fail(folder)
        cluster.fs.write_bytes("/after", DATA)
        check_is_named(cluster, "cs2", "failing")
        wait_for(lambda: cluster.fs.fsck(deep=True).healthy)
        assert cluster.fs.read_bytes("/before") == cluster.fs.read_bytes("/after") == DATA


@needs_mounts
def test_a_full_cluster_reads_its_open_files_and_deletes(new_cluster):
    cluster = new_cluster(chunkservers=3, **SETTINGS)
    fs = cluster.fs
    with (
        mounted(cluster, mounts.tmpfs, 32 * MIB, "cs1", "cs2", "cs3") as folders,
        contextlib.ExitStack() as fillers,
    ):
        fs.write_bytes("/a", DATA)
        fs.record_append("/log", record := noise(4 * KIB))
        for folder in folders:
            fillers.enter_context(mounts.full(folder))
        check_is_named(cluster, "cs1", "full")
        with pytest.raises(NoSpace, match="full: cs"):
            fs.write_bytes("/b", DATA)
        cluster.local.kill(["nn1"])
        cluster.local.start(["nn1"])
        assert fs.read_bytes("/log") == record
        cluster.run("rm", "/a")
        cluster.run("gc", "--now")
        wait_for(lambda: not fs.call(GetClusterStatus()).troubles)
        fs.write_bytes("/b", DATA[:MIB])


def test_every_acknowledged_file_outlives_the_namenodes_folder(new_cluster):
    cluster = new_cluster(fast_timers=False, **SETTINGS)
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda n: cluster.fs.write_bytes(f"/{n:03}", b"%d" % n), range(300)))
    cluster.local.kill(["nn1"])
    shutil.rmtree(cluster.home / "nodes/nn1")
    restored = cluster.run("admin", "restore")
    assert "every change that was acknowledged" in restored.stdout
    assert "release" not in restored.stderr
    assert cluster.out("cat", "/*") == "".join(map(str, range(300)))
    cluster.run("append", "/299", input="no release is needed\n")


def test_400_small_files_are_put_with_128_descriptors(tmp_path):
    (source := tmp_path / "small").mkdir()
    for number in range(400):
        (source / str(number)).write_text(str(number))
    shell = Shell(tmp_path / "home")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    shell.run("cluster", "up", "--port", 0, "--no-jobs", "--no-gateway", preexec_fn=limit)
    try:
        shell.run("put", source, "/small", preexec_fn=limit)
        assert shell.json("fsck", "--deep")["files"] == 400
        assert "descriptors" not in shell.out("events")
    finally:
        shell.run("cluster", "destroy", "--yes")


def test_a_line_that_append_refuses_leaves_no_file(cluster, root):
    assert "line 1 is over" in cluster.error("append", f"{root}/log", input="x" * MIB)
    assert cluster.fs.listdir(root) == []
    cluster.run("append", f"{root}/log", input="")
    assert cluster.fs.read_bytes(f"{root}/log") == b""
