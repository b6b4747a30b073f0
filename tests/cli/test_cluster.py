"""The local cluster's life: up, down, kill, start, add, destroy."""

import contextlib
import os
import signal
import socket
import socketserver
import subprocess
import threading

import psutil
import pytest

from deploy.local.cluster import LocalCluster
from deploy.local.config import LocalClusterConfig
from deploy.local.folder import SUPERVISOR, ClusterFolder
from dfs.protocol.errors import ProtocolError
from dfs.runtime import vitals
from tests.support import MIB, Shell, noise, wait_for


@pytest.fixture
def shell(tmp_path):
    home = tmp_path / "a home, with spaces"
    yield Shell(home)
    LocalCluster(home).down()


def states(shell):
    return {node["id"]: node["state"] for node in shell.json("cluster", "status")["nodes"]}


def family(report):
    """The supervisor and all that descends from it."""
    supervisor = psutil.Process(report["nodes"][0]["pid"]).parent()
    return [supervisor, *supervisor.children(recursive=True)]


def still_running(processes):
    """One that is on its way out has no command line, though it is not yet a zombie."""
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and (command := process.cmdline()):
                running.append(command)
    return running


def test_a_cluster_from_its_first_start_to_its_destruction(shell, tmp_path):
    assert "dfs cluster up" in shell.error("ls", "/")
    first = shell.json("cluster", "up", "--port", 0, "--chunkservers", 2, "--chunk-size", "1MiB")
    assert [(node["id"], node["role"], node["rack"], node["state"]) for node in first["nodes"]] == [
        ("nn1", "namenode", None, "live"),
        ("cs1", "chunkserver", "rack1", "live"),
        ("cs2", "chunkserver", "rack2", "live"),
        ("jm1", "jobmaster", None, "live"),
        ("w1", "worker", "rack1", "live"),
        ("w2", "worker", "rack2", "live"),
        ("gw1", "gateway", None, "live"),
    ]
    shell.run("put", "-", "/a", input=noise(2 * MIB), text=False)
    shell.run("run", "grep", "--input", "/a", "--output", "/out", "-p", "pattern=x")
    assert shell.json("cluster", "up", "--port", 0) == first
    assert "may hold data" in shell.error("cluster", "up", "--chunkservers", 1)
    assert "dfs cluster down" in shell.error("cluster", "up", "--fast-timers")

    processes = family(first)
    assert processes[0].num_threads() == 1  # Or it could not safely fork.
    shell.run("cluster", "down")
    assert still_running(processes) == []
    assert set(states(shell).values()) == {"dead"}
    assert "dfs cluster up" in shell.error("cat", "/a")

    shell.run("cluster", "up", "--no-jobs")
    assert "at most 255" in shell.error("cluster", "add", "--rack", "r" * 256)
    shell.run("cluster", "add")
    shell.run("put", "-", "/b", input=noise(2 * MIB), text=False)
    assert shell.out("cat", "/a", text=False) == noise(2 * MIB)
    assert [len(chunk["replicas"]) for chunk in shell.json("chunks", "/b")] == [3, 3]

    (shell.home / "my notes").touch()
    shell.error("cluster", "destroy", input="n\n")
    assert states(shell)["cs3"] == "live"
    shell.run("cluster", "destroy", input="y\n")
    assert [path.name for path in shell.home.iterdir()] == ["my notes"]


def test_a_taken_port_is_named_and_nothing_is_left_running(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is taken" in shell.error("cluster", "up", "--port", port)
    assert "was not running" in shell.out("cluster", "down")


def test_two_ups_at_once_start_one_cluster(shell):
    command = ["cluster", "up", "--port", 0, "--chunkservers", 1, "--no-jobs", "--json"]
    both = [shell.spawn(*command, stdout=subprocess.PIPE) for _ in range(2)]
    assert both[0].communicate()[0] == both[1].communicate()[0]
    assert [up.returncode for up in both] == [0, 0]
    shell.run("put", "-", "/a", input="one server is enough for one replica")


def test_a_foreground_cluster_ends_with_ctrl_c(shell):
    command = ["cluster", "up", "--port", 0, "--chunkservers", 1, "--no-jobs", "--foreground"]
    with shell.spawn(*command, stdout=subprocess.PIPE) as up:
        assert up.stdout.readline().startswith(b"Cairn is up")
        processes = family(shell.json("cluster", "status"))
        up.send_signal(signal.SIGINT)
    assert still_running(processes) == []


def test_a_namenode_comes_back_from_kill_9_unless_it_was_killed_on_purpose(new_cluster):
    cluster = new_cluster(chunkservers=2, jobs=False)
    cluster.fs.write_bytes("/a", b"before")
    cluster.run("admin", "checkpoint")
    cluster.fs.record_append("/a", b" and after a checkpoint")
    os.kill(cluster.node("nn1").pid, signal.SIGKILL)
    assert cluster.fs.read_bytes("/a") == b"before and after a checkpoint"

    cluster.run("cluster", "kill", "nn1", "cs1")
    waiting, verdict = cluster.error("ls", "/").splitlines()  # It has waited out a restart.
    assert waiting.startswith("Waiting: cannot reach") and "no cluster answers" in verdict
    assert states(cluster) == {"nn1": "dead", "cs1": "dead", "cs2": "live"}
    assert "there are nn1, cs1, cs2" in cluster.error("cluster", "start", "cs9")
    cluster.run("cluster", "start", "nn1")
    assert cluster.out("cat", "/a") == "before and after a checkpoint"
    assert states(cluster)["cs1"] == "dead"


def test_down_finds_nodes_whose_supervisor_was_killed_and_no_two_share_a_folder(new_cluster):
    cluster = new_cluster(chunkservers=1, jobs=False)
    twin = ["serve", "chunkserver", "--id", "cs1", "--dir", cluster.node("cs1").dir]
    twin += ["--url", cluster.fs.url]
    assert "another node is running" in cluster.error(*twin, env={"DFS_TOKEN": "x"})
    processes = family(cluster.json("cluster", "status"))
    processes[0].kill()
    wait_for(lambda: not still_running(processes[:1]))
    cluster.run("cluster", "down")
    wait_for(lambda: not still_running(processes))


def test_a_new_supervisor_watches_the_namenodes_that_outlived_the_last(new_cluster):
    cluster = new_cluster(chunkservers=1, shadows=1, jobs=False, fast_timers=False)
    nodes = [psutil.Process(node.pid) for node in cluster.local.report().nodes]
    supervisor = nodes[0].parent()
    (watchdog,) = set(supervisor.children()) - set(nodes)
    supervisor.kill()
    wait_for(lambda: not still_running([supervisor, watchdog]))
    cluster.run("cluster", "up")
    assert len(still_running(nodes)) == 3
    wait_for(psutil.Process(ClusterFolder(cluster.home).pid(SUPERVISOR)).children)


def test_a_worker_is_ready_only_while_its_job_master_answers(new_cluster):
    cluster = new_cluster(chunkservers=1)
    host = cluster.fs.client.host
    names = cluster.fs.run(vitals.directory(host, cluster.fs.url, cluster.local.describe()))
    (url,) = [url for url, name in names.items() if name == "w1"]

    def obstacle():
        return cluster.fs.run(vitals.ask(host, url)).obstacle

    wait_for(lambda: obstacle() is None)
    for blow in (cluster.local.kill, cluster.local.pause):
        blow(["jm1"])
        wait_for(lambda: obstacle() == "no job master answers")
        cluster.local.start(["jm1"])
        wait_for(lambda: obstacle() is None)


def test_a_cluster_that_has_run_since_before_an_upgrade_is_told_to_restart(tmp_path):
    class ProtocolVersionOne(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
            while self.request.recv(4096):
                pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProtocolVersionOne) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            ClusterFolder(tmp_path).save(LocalClusterConfig(bound_port=server.server_address[1]))
            (tmp_path / "token").write_text("secret")
            with pytest.raises(ProtocolError, match="`dfs cluster down` and `dfs cluster up`"):
                LocalCluster(tmp_path).connect()
        finally:
            server.shutdown()
