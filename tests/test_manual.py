"""The commands in the README and the course work as written, and every page's links lead on."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from course.demos import DEMOS
from course.labs.catalog import LABS
from tests.support import DFS, Shell

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
COURSE = sorted((ROOT / "course/lessons").glob("*.md"))


def commands(page):
    blocks = re.findall(r"(?ms)^ *```sh\n(.*?)^ *```", page.read_text())
    return [line.strip() for block in blocks for line in block.splitlines()]


def script(page):
    """The page's commands for bash. Each demo is run by `test_demos.py`, so not again here."""
    lines = []
    for line in commands(page):
        command, _, comment = line.partition(" # ")
        if re.match(r"dfs demo \w", command):
            lines.append(f"{command} --help > /dev/null")
        elif "exits with 1" in comment:
            lines.append(f"code=0; {command} || code=$?; test $code = 1")
        elif not command.startswith("scripts/test"):
            lines.append(command)
    return "\n".join(lines)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A cluster keeps its settings, so every later `up` takes free ports too."""
    shell = Shell(tmp_path_factory.mktemp("manual") / "home")
    shell.env |= {"PATH": f"{Path(DFS).parent}:{shell.env['PATH']}", "BROWSER": "true"}
    shell.run("cluster", "up", "--port", 0)
    yield shell
    shell.run("cluster", "down")


@pytest.mark.slow
@pytest.mark.parametrize("page", [*COURSE, README], ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_run(reader, page, tmp_path):
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script(page)],
        cwd=ROOT if page == README else tmp_path,
        env=reader.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "+ dfs " in done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_the_job_in_the_readme_counts_words(tmp_path):
    [job] = re.findall(r"(?s)```python\n(from mapreduce.*?)```", README.read_text())
    (tmp_path / "job.py").write_text(job)
    (tmp_path / "in").write_text("to be or to\n")
    options = shlex.split("job.py --engine local --input in --output out")
    Shell(tmp_path / "home").run("run", *options, cwd=tmp_path)
    assert (tmp_path / "out/part-00000").read_text() == "be\t1\nor\t1\nto\t2\n"


def test_the_pages_name_every_demo_and_lab_and_no_others():
    typed = "\n".join(line for page in (README, *COURSE) for line in commands(page))
    assert set(re.findall(r"dfs demo (\w[\w-]*)", typed)) == set(DEMOS)
    assert set(re.findall(r"dfs lab check (\w+)", typed)) == set(LABS)


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page).lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (README, *COURSE, *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            assert not anchor or anchor in anchors(linked), (page, target, anchor)
