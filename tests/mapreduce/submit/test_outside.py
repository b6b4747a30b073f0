"""Jobs on files outside the cluster. tests/clients/test_s3_jobs.py does the same on real S3."""

import gzip
import io
import json
import re
import shlex
import signal
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import mapreduce
from dfs import AlreadyExists, DfsError, InvalidArgument, NotFound
from mapreduce.submit.packing import side_files
from tests.mapreduce.support import JOBS, gated_pids, is_alive, leaving_no_upload, output_of
from tests.support import Shell, wait_for

SPOILER = """
from pathlib import Path
from mapreduce import Job

class Spoiler(Job):
    def mapper(self, offset, line):
        Path(self.params["spoil"]).touch()
        yield line, None
"""


@pytest.fixture
def store(fs, root):
    """Writes files into fsspec's memory, and returns the URL of their folder."""
    memory = fsspec.filesystem("memory")

    def write(files):
        memory.pipe({f"{root}/{name}": data for name, data in files.items()})
        return f"memory://{root}"

    with leaving_no_upload(fs):
        yield write
    memory.store.clear()


def test_urls_are_listed_like_folders_and_keep_their_names(fs, root, store):
    files = {
        "in/b.gz": gzip.compress(b"x\n"),
        "in/a/1": b"x y\n",
        "in/_logs/1": b"z",
        "in/.z": b"z",
    }
    url = store(files)
    fs.write_bytes(f"{root}/stored", b"y\n")
    pairs = mapreduce.run("inverted-index", [f"{url}/in/", f"{root}/stored"], engine=fs).pairs
    assert pairs == [
        ("x", {f"{url}/in/a/1": 1, f"{url}/in/b.gz": 1}),
        ("y", {f"{url}/in/a/1": 1, f"{root}/stored": 1}),
    ]
    assert mapreduce.run("wordcount", f"{url}/in/*.gz", engine=fs).pairs == [("x", 1)]


def test_no_error_shows_the_password_of_a_url(fs, store):
    known, url = store({"in": b"a\n"}), "memory://ann:secret@host"
    fsspec.filesystem("memory").pipe(f"{url}/taken", b"")
    for job, source, output, engine in [
        ("wordcount", f"{url}/missing", None, fs),
        ("wordcount", f"{url}/missing", None, "local"),
        ("wordcount", f"{known}/in", f"{url}/taken", fs),
        (f"{url}/missing.py", f"{known}/in", None, fs),
    ]:
        with pytest.raises(DfsError, match=re.escape("memory://ann:***@host/")) as raised:
            mapreduce.run(job, source, output, engine=engine)
        assert "secret" not in str(raised.value)


def test_a_password_in_a_url_stays_with_the_submitter(cluster, fs, store, tmp_path):
    archive = io.BytesIO()
    zipfile.ZipFile(archive, "w").close()
    url, shown = "memory://ann:sec@ret@host", "memory://ann:***@host"
    files = {"in/a": b"x\n", "job.py": JOBS.read_bytes(), "side.zip": archive.getvalue()}
    fsspec.filesystem("memory").pipe({f"{url}/{name}": data for name, data in files.items()})

    done = mapreduce.run("inverted-index", [f"{url}/in", f"{url}/in/*"], f"{url}/out", engine=fs)
    assert done.status.output == f"{shown}/out"
    assert fsspec.filesystem("memory").cat(f"{url}/out/part-00000").decode() == (
        f'x\t{{"{shown}/in/a": 2}}\n'
    )
    with pytest.raises(mapreduce.JobFailed, match=re.escape(f"at {shown}/in/a")) as failure:
        mapreduce.run(f"{url}/job.py:Reciprocal", f"{url}/in", engine=fs, map_tries=1)
    assert (
        b"sec@ret" not in (cluster.home / "nodes/jm1/jobs" / failure.value.status.id).read_bytes()
    )
    [side] = side_files(f"{url}/side.zip", tmp_path, archive=True)
    assert side.archive == f"{shown}/side.zip"


def test_the_same_path_under_two_users_is_two_inputs(fs, store, monkeypatch):
    def url_to_fs(url):
        """As FTP's does, it takes the user and the host out of the path."""
        parts = urlsplit(url)
        return DirFileSystem(f"/{parts.username}", fsspec.filesystem("memory")), parts.path[1:]

    fsspec.filesystem("memory").pipe({"/ann/in": b"a", "/bob/in": b"b"})
    monkeypatch.setattr("fsspec.core.url_to_fs", url_to_fs)
    urls = ["memory://ann:one@host/in", "memory://bob:two@host/in"]
    assert mapreduce.run("wordcount", urls, engine=fs).pairs == [("a", 1), ("b", 1)]


def test_the_result_is_copied_out_and_never_over_anything(fs, store):
    url = store({"in": b"a a\n"})
    kept_for_others = fs.glob("_result-*")
    done = mapreduce.run("wordcount", f"{url}/in", f"{url}/out/", engine=fs)
    assert done.status.output == f"{url}/out/"
    written = fsspec.filesystem("memory").cat(f"{url}/out/*")
    assert {Path(p).name: d for p, d in written.items()} == {
        "_SUCCESS": b"",
        "part-00000": b"a\t2\n",
    }
    assert fs.glob("_result-*") == kept_for_others
    with pytest.raises(AlreadyExists, match="/out: the output exists"):
        mapreduce.run("wordcount", f"{url}/in", f"{url}/out", engine=fs)


def test_errors_name_the_url(fs, store):
    url = store({"in": b"1\n0\n"})
    with pytest.raises(mapreduce.JobFailed, match=f"at {url}/in, offset 2"):
        mapreduce.run(f"{JOBS}:Reciprocal", f"{url}/in", f"{url}/out", engine=fs)
    assert not fsspec.filesystem("memory").exists(f"{url}/out")
    with pytest.raises(NotFound, match=f"{url}/none: no such input; check its"):
        mapreduce.run("wordcount", f"{url}/none", engine=fs)
    with pytest.raises(mapreduce.InvalidJob, match=f"{url}/job.py: no such file"):
        mapreduce.run(f"{url}/job.py", f"{url}/in", engine=fs)
    with pytest.raises(InvalidArgument, match="takes only local paths"):
        mapreduce.run("wordcount", f"{url}/in", engine="local")
    with pytest.raises(DfsError, match="nonsense://"):
        mapreduce.run("wordcount", "nonsense://in", engine=fs)


def test_a_job_at_a_url_brings_its_helpers_and_side_files(fs, store):
    job = b"""
import os, helper
from mapreduce import Job

class Sizes(Job):
    files = ["../small.txt", "tables"]

    def mapper(self, offset, name):
        yield name, helper.FACTOR * os.path.getsize(name)
"""
    code = {
        "job.py": job,
        "helper.py": b"from pack.two import FACTOR",
        "pack/two.py": b"FACTOR = 2",
    }
    files = {f"code/{name}": data for name, data in (code | {"tables/t": b"12"}).items()}
    files |= {"small.txt": b"1", "large": bytes(17 << 20), "in": b"small.txt\ntables/t\nbig\n"}
    url = store(files)
    done = mapreduce.run(
        f"{url}/code/job.py:Sizes", f"{url}/in", engine=fs, files=[f"{url}/large#big"]
    )
    assert done.pairs == [("small.txt", 2), ("tables/t", 4), ("big", 34 << 20)]


def test_input_in_an_archive(fs, tmp_path):
    urls = []
    for word in ("a", "b"):
        with zipfile.ZipFile(tmp_path / f"{word}.zip", "w") as archive:
            archive.writestr("same/name", word)
        urls.append(f"zip://same::{tmp_path}/{word}.zip")
    assert mapreduce.run("wordcount", urls, engine=fs).pairs == [("a", 1), ("b", 1)]


@pytest.mark.parametrize("scheme", ["hdfs://", "hdfs:", "hdfs://namenode.example:8020"])
def test_hdfs_paths(cluster, fs, root, scheme):
    fs.write_bytes(f"{root}/in", b"b\na\n")
    fs.write_bytes(f"{root}/map.sh", b"tr a-z A-Z")
    at = scheme + root
    cluster.run("run", "sort", "-i", f"{at}/i*", "-o", f"{at}/sorted", "--file", f"{at}/map.sh")
    words = ["-input", f"{at}/sorted", "-output", f"{at}/out", "-files", f"{at}/map.sh#m"]
    cluster.run("streaming", *words, "-mapper", "sh m")
    assert output_of(fs, f"{root}/out") == b"A\t\nB\t\n"


def test_a_detached_job_cannot_use_urls(cluster, root, tmp_path):
    said = cluster.error("run", "sort", "-i", f"file://{JOBS}", "-o", f"{root}/out", "--detach")
    assert "is outside the cluster" in said


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """A shell with no cluster, in a folder with one input file."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("/a\n/b\n/a\n/a\n")
    return Shell(tmp_path / "home")


def ephemeral_homes():
    return list(Path().glob("**/cairn-ephemeral/*"))


def test_an_ephemeral_cluster_runs_a_chain_on_local_files_and_goes(alone):
    status = json.loads(
        alone.out("run", "url-share", "--ephemeral", "-i", "in", "-o", "out", "--json")
    )
    assert len(status["steps"]) == 2
    assert Path("out/part-00000").read_text() == "/a\t0.75\n/b\t0.25\n"
    assert not ephemeral_homes()


@pytest.mark.slow
def test_an_interrupted_ephemeral_cluster_goes_too(alone, tmp_path):
    options = ["--ephemeral", "-i", "in", "-o", "out", "-p", "phase=map", "-p", f"gate={tmp_path}"]
    with alone.spawn("run", f"{JOBS}:Gated", *options) as run:
        wait_for(lambda: gated_pids(tmp_path))
        pids = [int(path.read_text()) for path in ephemeral_homes()[0].glob("run/*.pid")]
        run.send_signal(signal.SIGTERM)
    wait_for(lambda: not any(map(is_alive, [*pids, *gated_pids(tmp_path)])))
    assert not ephemeral_homes()
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_result_that_cannot_be_copied_out_is_rescued_as_the_message_says(alone, tmp_path):
    Path("job.py").write_text(SPOILER)
    options = ["--ephemeral", "-i", "in", "-o", "blocked/out", "-p", f"spoil={tmp_path}/blocked"]
    said = alone.error("run", "job.py", *options)
    Path("blocked").unlink()
    kept = Shell(Path(re.search(r"DFS_HOME=(\S+);", said)[1]))
    assert "is running" in kept.error("ls")
    kept.run("cluster", "up")
    try:
        kept.run(*shlex.split(re.search(r"`dfs (cp .*?)`", said)[1]))
    finally:
        kept.run("cluster", "destroy", "--yes")
    assert (
        b"".join(p.read_bytes() for p in sorted(Path("blocked/out").iterdir()))
        == Path("in").read_bytes()
    )
    assert not ephemeral_homes()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--master local[1]", "add --engine spark"),
        ("--engine local --detach", "need the cluster engine"),
        ("--ephemeral --detach", "cannot go with"),
    ],
)
def test_options_that_clash_are_refused(alone, words, advice):
    assert advice in alone.error("streaming", "-input", "in", "-output", "out", *words.split())
