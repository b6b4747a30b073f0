"""`dfs put -` stays open while real chunkservers lose their disks."""

import shutil
import subprocess

import pytest

from dfs.protocol.paths import UPLOADS
from tests.support import MIB, noise, wait_for

DATA = noise(2 * MIB)


def replace_disks(cluster, names):
    cluster.run("cluster", "kill", *names)
    for name in names:
        shutil.rmtree(cluster.home / "nodes" / name)
    cluster.run("cluster", "start", *names)


@pytest.mark.slow
def test_an_open_put_is_repaired_disk_by_disk_and_fails_if_all_go_at_once(new_cluster):
    own = new_cluster(chunkservers=3, chunk_size=MIB, jobs=False)
    servers = ["cs1", "cs2", "cs3"]

    def begin(path):
        put = own.spawn("put", "-", path, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        put.stdin.write(DATA)
        put.stdin.flush()
        wait_for(lambda: sum(entry.size for entry in own.fs.walk(UPLOADS)) == len(DATA))
        return put

    with begin("/kept") as put:
        for name in servers:
            replace_disks(own, [name])
            wait_for(lambda: len(own.replica_files()) == 6 and own.fs.fsck().healthy)
        complaint = put.communicate(b"end")[1]
    assert (put.returncode, own.fs.read_bytes("/kept")) == (0, DATA + b"end"), complaint

    own.fs.delete("/kept")
    with begin("/lost") as put:
        replace_disks(own, servers)
        wait_for(lambda: own.fs.fsck().missing == 2)
        complaint = put.communicate()[1].decode()
    assert put.returncode == 1
    assert "dfs: /lost: not stored, since every replica of chunk" in complaint
    assert not own.fs.exists("/lost")
