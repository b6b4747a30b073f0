"""A node's own files, such as its log and its lock, never keep it from starting on a bad disk."""

import subprocess
import sys

import pytest

from tests import mounts
from tests.support import MIB, Cluster, wait_for

pytestmark = [pytest.mark.slow, mounts.needs_root]

LOGGING = """
import pathlib, sys
from deploy import logs, node
node._claim(folder := pathlib.Path(sys.argv[1]))
log = logs.NodeLog(str(folder / "log"))
for line in sys.stdin:
    log.add(line.strip())
    logs.finish()
    print(flush=True)
"""


@pytest.mark.parametrize("fault", [mounts.full, mounts.read_only])
def test_a_log_that_cannot_be_written_is_taken_up_again_later(tmp_path, fault):
    def log(text):
        print(text, file=node.stdin, flush=True)
        assert node.stdout.readline()

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with mounts.tmpfs(tmp_path, MIB):
        with fault(tmp_path):
            node = subprocess.Popen([sys.executable, "-c", LOGGING, tmp_path], text=True, **pipes)
            log("lost")
        log("kept")
        assert node.communicate() == ("", "")
    lines = [line.split(" ", 2)[2] for line in (tmp_path / "log").read_text().splitlines()]
    assert lines == ["records that could not be written to this log: 1", "kept"]


def test_a_local_cluster_whose_whole_folder_is_full_starts_reads_and_deletes(tmp_path):
    with mounts.tmpfs(tmp_path, 128 * MIB):
        cluster = Cluster(tmp_path / "home", jobs=False, chunkservers=2, fast_timers=False)
        try:
            cluster.fs.write_bytes("/file", b"data")
            cluster.local.down()
            with mounts.full(tmp_path):
                cluster.run("cluster", "up")
                assert cluster.out("cat", "/file") == "data"
                cluster.run("rm", "/file")
                cluster.run("gc", "--now")
                wait_for(lambda: not cluster.replica_files())
        finally:
            cluster.stop()
