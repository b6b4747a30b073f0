"""Jobs on a real cluster whose processes are killed. Each test puts back what it broke."""

import os
import signal

import psutil
import pytest

from dfs.protocol.paths import UPLOADS
from mapreduce.submit.engines.cluster import ClusterEngine
from mapreduce.worker import machine
from tests.mapreduce.support import (
    JOBS,
    assert_counts,
    gated_pids,
    is_alive,
    prose,
    scratch_of,
    status_of,
)
from tests.support import KIB, Cluster, wait_for

TEXT = prose(256 * KIB)
REDUCERS = machine.cores() + 3  # More than can run at once, so that some have yet to fetch.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    own = Cluster(tmp_path_factory.mktemp("faults") / "home", chunkservers=3, chunk_size=32 * KIB)
    own.fs.write_bytes("/text", TEXT)
    yield own
    crashes = [t for log in own.home.glob("logs/[jw]*") if "Traceback" in (t := log.read_text())]
    own.stop()
    assert not crashes, crashes[0][-4000:]


@pytest.fixture
def start(cluster, fs, root, tmp_path):
    """Start a word count, and return once the tasks of one phase are held at their gate.

    It has no backups, so that a task's first attempt is its winner however busy the machine is.
    """

    def started(phase):
        options = ["-p", f"phase={phase}", "-p", f"gate={tmp_path}", "--reducers", REDUCERS]
        options += ["--no-backups", "--detach"]
        job = cluster.out("run", f"{JOBS}:Gated", "-i", "/text", "-o", f"{root}/out", *options)
        wait_for(lambda: len(gated_pids(tmp_path)) >= 4)
        return job.strip()

    return started


@pytest.fixture
def finish(cluster, fs, root, tmp_path):
    """Open the gate, check the result and that nothing is left, and return the attempts."""

    def finished(job):
        (tmp_path / "open").touch()
        status = ClusterEngine(fs).wait(job)
        assert status.state == "succeeded", status.error
        assert status.counters["map_input_bytes"] == len(TEXT)
        assert_counts(fs, f"{root}/out", TEXT)
        wait_for(lambda: not any(map(is_alive, gated_pids(tmp_path))))
        wait_for(lambda: not scratch_of(cluster, job))
        return status_of(fs, job).attempts

    return finished


def won_maps(fs, job):
    return [a for a in status_of(fs, job).attempts if a.state == "succeeded" and "map" in a.id]


def test_map_output_that_dies_with_its_machine_is_made_again(cluster, fs, start, finish):
    job = start("reduce")
    victim = won_maps(fs, job)[0].worker
    children = psutil.Process(cluster.node(victim).pid).children(recursive=True)
    nodes = [victim, victim.replace("w", "cs")]
    cluster.local.kill(nodes)
    wait_for(lambda: not any(is_alive(child.pid) for child in children))
    attempts = finish(job)
    cluster.local.start(nodes)
    lost = [attempt for attempt in attempts if attempt.state == "lost" and "map" in attempt.id]
    assert victim in {attempt.worker for attempt in lost}


def test_damaged_map_output_is_made_again(cluster, fs, start, finish):
    job = start("reduce")
    [damaged] = cluster.home.glob(f"nodes/w*/scratch/*/{job}/{won_maps(fs, job)[0].id}.out")
    damaged.write_bytes(bytes(byte ^ 1 for byte in damaged.read_bytes()))
    assert damaged.stem in {attempt.id for attempt in finish(job) if attempt.state == "lost"}


def test_a_restarted_job_master_finishes_the_job_and_repeats_no_map(cluster, fs, start, finish):
    job = start("reduce")
    journal = cluster.home / "nodes/jm1/jobs" / job  # Winners reach it in the background.
    wait_for(lambda: all(won.id.encode() in journal.read_bytes() for won in won_maps(fs, job)))
    os.kill(cluster.node("jm1").pid, signal.SIGKILL)  # The supervisor starts another.
    wait_for(lambda: f"job resumed {job}" in (cluster.home / "logs/jm1.log").read_text())
    attempts = finish(job)
    assert all(int(a.id.rpartition(".")[2]) < 1000 for a in attempts if "map" in a.id)
    assert cluster.json("job", "list")[-1]["id"] == job


@pytest.mark.slow
def test_no_attempts_id_recurs_after_the_journal_is_put_back(cluster, fs, start, finish):
    job = start("map")
    journal = cluster.home / "nodes/jm1/jobs" / job
    copy = journal.read_bytes()

    def attempts_after_restoring():
        cluster.local.kill(["jm1"])
        journal.write_bytes(copy)
        cluster.local.start(["jm1"])
        wait_for(lambda: status_of(fs, job).attempts)
        return {attempt.id.rpartition(".")[2] for attempt in status_of(fs, job).attempts}

    assert attempts_after_restoring().isdisjoint(attempts_after_restoring())
    finish(job)


def test_a_killed_job_whose_end_could_not_be_written_does_not_come_back(cluster, start):
    job = start("map")
    (cluster.home / f"nodes/jm1/jobs/{job}.new").mkdir()  # Fails as a full disk would.
    cluster.run("job", "kill", job)
    cluster.local.kill(["jm1"])
    cluster.local.start(["jm1"])
    assert "running" not in {entry["state"] for entry in cluster.json("job", "list")}


def test_a_job_outlives_the_namenode_and_a_fork_server(cluster, fs, start, finish):
    job = start("map")
    victim = status_of(fs, job).attempts[0].worker
    [fork_server] = psutil.Process(cluster.node(victim).pid).children()
    fork_server.kill()
    # Or the gate could open, and its attempts succeed, before the worker has ended them.
    wait_for(lambda: any(attempt.state == "failed" for attempt in status_of(fs, job).attempts))
    os.kill(cluster.node("nn1").pid, signal.SIGKILL)
    assert victim in {attempt.worker for attempt in finish(job) if attempt.state == "failed"}


@pytest.mark.slow
def test_waiting_in_vain_for_the_namenode_costs_no_try(cluster, start, finish, tmp_path):
    job = start("reduce")
    try:
        with cluster.local.connect() as fs:  # It learns where the job master is now.
            cluster.local.kill(["nn1"])
            (tmp_path / "open").touch()
            wait_for(lambda: all(attempt.ended for attempt in status_of(fs, job).attempts))
            assert "file system" in status_of(fs, job).waiting_for
    finally:
        cluster.local.start(["nn1"])
    assert "failed" not in {attempt.state for attempt in finish(job)}


@pytest.mark.slow
def test_a_graceful_restart_of_each_node_costs_no_try(cluster, start, finish):
    def restart(name):
        os.kill(pid := cluster.node(name).pid, signal.SIGTERM)
        wait_for(lambda: cluster.node(name).pid != pid)
        cluster.local.start([name])

    job = start("reduce")
    for name in ("w1", "jm1", "w2", "w3"):
        restart(name)
    assert "failed" not in {attempt.state for attempt in finish(job)}


@pytest.mark.slow
def test_down_leaves_no_process_and_up_finishes_the_job(cluster, fs, start, finish):
    job = start("reduce")
    workers = [psutil.Process(cluster.node(f"w{n}").pid) for n in (1, 2, 3)]
    children = [child.pid for worker in workers for child in worker.children(recursive=True)]
    cluster.local.down()
    assert len(children) >= 6
    wait_for(lambda: not any(map(is_alive, children)))  # Even SIGKILL waits for a turn on a core.
    assert not scratch_of(cluster, job)
    cluster.local.up(port=cluster.local.config().bound_port)
    finish(job)
    wait_for(lambda: not fs.listdir(UPLOADS))


@pytest.mark.slow
def test_a_job_carries_on_through_a_failover(new_cluster, tmp_path):
    own = new_cluster(chunkservers=2, shadows=1)
    own.fs.write_bytes("/text", TEXT)
    options = ["-p", "phase=reduce", "-p", f"gate={tmp_path}", "--reducers", 5, "--detach"]
    job = own.out("run", f"{JOBS}:Gated", "-i", "/text", "-o", "/out", *options).strip()
    wait_for(lambda: gated_pids(tmp_path))
    own.local.kill([own.local.describe().namenode])
    (tmp_path / "open").touch()
    own.run("job", "wait", job)
    assert_counts(own.fs, "/out", TEXT)
    assert "failed" not in {attempt.state for attempt in status_of(own.fs, job).attempts}


def test_a_side_file_replaced_in_mid_job_stays_as_it_was(cluster, fs, root, tmp_path, finish):
    fs.write_bytes(f"{root}/side", b"old")
    options = ["-p", "phase=map", "-p", f"gate={tmp_path}", "--file", f"dfs://{root}/side"]
    places = ["-i", "/text", "-o", f"{root}/out", "--reducers", 5, "--detach"]
    job = cluster.out("run", f"{JOBS}:GatedWithSideFile", *places, *options).strip()
    fs.write_bytes(f"{root}/side", b"new")
    finish(job)
    status = status_of(fs, job)
    assert status.counters["old"] == sum(phase.tasks for phase in status.phases)
