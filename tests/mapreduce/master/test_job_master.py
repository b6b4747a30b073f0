"""A real job master that loses its folder, has no room, or has no slot to give."""

import shutil

import pytest

import mapreduce
from deploy.doctor import examine
from tests import mounts
from tests.mapreduce.support import JOBS, gated_pids, output_of, status_of
from tests.support import MIB, Cluster, wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    own = Cluster(tmp_path_factory.mktemp("master") / "home", chunkservers=1)
    own.fs.write_bytes("/in", b"b a\n")
    yield own
    own.stop()


def start_gated(cluster, gate, output, *options):
    params = ["-p", "phase=reduce", "-p", f"gate={gate}", *options]
    return cluster.out(
        "run", f"{JOBS}:Gated", *params, "-i", "/in", "-o", output, "--detach"
    ).strip()


def test_a_new_job_is_not_taken_for_one_that_was_lost_with_the_folder(cluster, fs, root, tmp_path):
    def lose_folder():
        cluster.local.kill(["jm1"])
        shutil.rmtree(cluster.home / "nodes/jm1/jobs")
        cluster.local.start(["jm1"])

    lose_folder()
    old = start_gated(cluster, tmp_path, f"{root}/old")
    wait_for(lambda: gated_pids(tmp_path))
    lose_folder()
    new = cluster.json("run", "grep", "-p", "pattern=a", "-i", "/in", "-o", f"{root}/new")
    assert old.startswith("job-1-") and new["id"].startswith("job-1-")
    assert output_of(fs, f"{root}/new") == b"b a\n"
    assert "no such job" in cluster.error("job", "wait", old)
    assert cluster.json("job", "status", "job-1")["id"] == new["id"]


def test_a_job_without_a_slot_says_that_it_waits(cluster, fs, root, tmp_path):
    greedy = start_gated(cluster, tmp_path, f"{root}/a", "--task-memory", "1024GiB")
    wait_for(lambda: gated_pids(tmp_path))
    waiting = start_gated(cluster, tmp_path, f"{root}/b")
    wait_for(lambda: status_of(fs, waiting).waiting_for == "a free slot")
    states = dict(line.split()[:2] for line in cluster.out("job", "list").splitlines())
    assert (states[greedy], states[waiting]) == ("running", "waiting")
    assert "is waiting" in cluster.out("job", "status", waiting)
    (tmp_path / "open").touch()
    assert cluster.json("job", "wait", waiting)["waiting_for"] == ""


@mounts.needs_root
def test_a_full_disk_is_named_and_the_next_job_runs(cluster, fs, root):
    run, folder = ["run", "sort", "-i", "/in", "-o", f"{root}/out"], cluster.home / "nodes/jm1/jobs"
    with mounts.tmpfs(folder, MIB):
        with mounts.full(folder):
            said = cluster.error(*run)
        assert "the job master cannot write" in said and "free some space" in said
        assert len(said.splitlines()) == 1
        cluster.run(*run)
    assert output_of(fs, f"{root}/out") == b"b a\n"


@pytest.mark.slow
def test_a_worker_of_any_name_is_told_its_chunkserver(cluster, fs, root, tmp_path):
    options = ["--id", "night-shift", "--beside", "cs1", "--dir", tmp_path / "worker"]
    options += ["--url", fs.url, "--fast-timers", "--ready-file", tmp_path / "ready"]
    cluster.local.kill(["w1"])
    worker = cluster.spawn("serve", "worker", *options, env={"DFS_TOKEN": cluster.local.token()})
    try:
        wait_for((tmp_path / "ready").exists)
        job = mapreduce.run("grep", "/in", f"{root}/out", params={"pattern": "a"}, engine=fs)
        attempts = status_of(fs, job.status.id).attempts
        winners = [(a.worker, a.locality) for a in attempts if a.state == "succeeded"]
        assert winners == [("night-shift", "node_local")]
        assert "jobs" not in [finding.check for finding in examine(fs.config)[1]]
    finally:
        worker.terminate()
        worker.wait()
        cluster.local.start(["w1"])
