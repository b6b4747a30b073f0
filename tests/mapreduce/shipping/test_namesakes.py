"""Users' files that have the names of Cairn's own packages."""

import sys
import tomllib
from pathlib import Path

import pytest

import mapreduce
from mapreduce.shipping.packages import CAIRN_PACKAGES
from tests.mapreduce.support import NAMESAKES, NAMESAKES_OUTPUT, output_of, write_namesakes
from tests.support import Shell

slow = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    write_namesakes(tmp_path)
    (tmp_path / "in").write_text("a\n")
    return tmp_path


def test_the_list_of_packages_is_that_of_the_wheel():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert sorted(CAIRN_PACKAGES) == sorted(wheel["packages"])


@pytest.mark.parametrize(
    "options",
    [
        [],
        pytest.param(["--python", sys.executable], marks=slow),
        pytest.param(["--explain"], marks=slow),
    ],
)
def test_a_job_on_the_cluster_gets_its_own(cluster, fs, root, folder, options):
    fs.write_bytes(f"{root}/in", b"a\n")
    cluster.run("run", "job.py", "-i", f"{root}/in", "-o", f"{root}/out", *options, cwd=folder)
    assert output_of(fs, f"{root}/out").decode() == NAMESAKES_OUTPUT


@pytest.mark.parametrize(
    "options", [["--engine", "local"], pytest.param(["--ephemeral"], marks=slow)]
)
def test_a_job_with_no_cluster_gets_its_own(folder, options):
    words = ["run", "job.py", "-i", "in", "-o", "out", *options]
    Shell(folder / "home").run(*words, cwd=folder, env={"XDG_DATA_HOME": str(folder / "data")})
    assert (folder / "out/part-00000").read_text() == NAMESAKES_OUTPUT


@slow
def test_a_streaming_program_gets_its_own(cluster, fs, root, folder):
    script = "".join(f"import {name}; print({name}.who())\n" for name in sorted(NAMESAKES))
    (folder / "map.py").write_text(script)
    fs.write_bytes(f"{root}/in", b"\n")
    words = ["-input", f"{root}/in", "-output", f"{root}/out", "-mapper", "map.py"]
    files = ",".join(f"{name}.py" for name in NAMESAKES)
    cluster.run("streaming", "-files", files, *words, "-reducer", "NONE", cwd=folder)
    assert output_of(fs, f"{root}/out").decode().replace("\t", "") == NAMESAKES_OUTPUT


def test_a_users_mapreduce_keeps_its_state_and_is_forgotten_afterwards(fs, root, tmp_path):
    (tmp_path / "marks.py").write_text("MARK = '?'")
    (tmp_path / "mapreduce.py").write_text(
        "import marks\n"
        "from mapreduce import Job\n"
        "def repeat(times):\n"
        "    global TIMES\n"
        "    TIMES = times\n"
        "class Marked(Job):\n"
        "    def mark(self): return marks.MARK\n"
    )
    (tmp_path / "job.py").write_text(
        "import mapreduce as mr, marks\n"
        "marks.MARK = '!'\n"
        "mr.repeat(2)\n"
        "class Shout(mr.Marked):\n"
        "    def mapper(self, offset, line):\n"
        "        yield line + self.mark() * mr.TIMES, None\n"
    )
    fs.write_bytes(f"{root}/in", b"hi")
    assert mapreduce.run(f"{tmp_path}/job.py", f"{root}/in", engine=fs).pairs == [("hi!!", None)]
    assert not hasattr(mapreduce, "repeat")


def test_a_mapreduce_py_is_not_run_for_a_job_that_wants_only_cairns_names(local):
    (local.folder / "mapreduce.py").write_text("raise SystemExit('this is another program')")
    (local.folder / "job.py").write_text(
        "import mapreduce\n"
        "from mapreduce import examples\n"
        "class Least(mapreduce.Job): total_order = True\n"
    )
    assert local.text(f"{local.folder}/job.py", "b\na") == "a\nb\n"
