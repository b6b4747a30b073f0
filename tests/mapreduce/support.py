"""What the tests on real clusters share."""

import contextlib
from collections import Counter
from pathlib import Path
from random import Random

import psutil

from dfs.protocol.paths import UPLOADS
from mapreduce.protocol.messages import WatchJob
from mapreduce.shipping.packages import CAIRN_PACKAGES
from mapreduce.submit.engines.cluster import ClusterEngine
from tests.support import wait_for

JOBS = Path(__file__).with_name("jobs.py")


def prose(size, seed=0):
    rng = Random(seed)
    words = [f"w{int(rng.paretovariate(0.7))}" for _ in range(5000)]
    lines = [" ".join(rng.choices(words, k=9)) + "\n" for _ in range(2000)]
    return "".join(rng.choices(lines, k=size // 20)).encode()[:size]


def output_of(fs, folder):
    return b"".join(fs.read_bytes(part.path) for part in fs.glob(f"{folder}/part-*"))


def assert_counts(fs, folder, text):
    expected = [b"%b\t%d" % entry for entry in Counter(text.split()).items()]
    assert sorted(output_of(fs, folder).splitlines()) == sorted(expected)
    assert fs.exists(f"{folder}/_SUCCESS")


def status_of(fs, job):
    return ClusterEngine(fs).call(WatchJob(job, with_attempts=True))


def gated_pids(gate):
    return [int(pid) for path in gate.glob("pids-*") for pid in path.name.split("-")[1:]]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def scratch_of(cluster, job):
    return list(cluster.home.glob(f"nodes/w*/scratch/*/{job}"))


@contextlib.contextmanager
def leaving_no_upload(fs):
    """Other tests may have abandoned some in the shared cluster."""

    def uploads():
        return {entry.path for entry in fs.listdir(UPLOADS, exact=False)}

    before = uploads()
    yield
    wait_for(lambda: uploads() <= before)


NAMESAKES = [name for name in CAIRN_PACKAGES if name != "dfs"]
NAMESAKES_OUTPUT = "".join(f"my {name}\n" for name in sorted(NAMESAKES))


def write_namesakes(folder):
    """A file with the name of each of Cairn's packages, and a job.py that asks each who it is.

    The job imports some where it is submitted, and the others only in its task.
    """
    for name in NAMESAKES:
        (folder / f"{name}.py").write_text(f"def who(): return 'my {name}'\n")
    early, late = ", ".join(NAMESAKES[::2]), ", ".join(NAMESAKES[1::2])
    (folder / "job.py").write_text(
        f"import {early}\n"
        "from mapreduce import Job\n"
        "class Who(Job):\n"
        "    reducers = 1\n"
        "    def reducer(self, line, values):\n"
        f"        import {late}\n"
        f"        for module in sorted([{early}, {late}], key=lambda module: module.who()):\n"
        "            yield module.who(), None\n"
    )
