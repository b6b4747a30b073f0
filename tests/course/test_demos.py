"""Every demo holds, fails when its claim is false, and leaves nothing behind."""

import signal
import subprocess
import tempfile

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from cli.main import app
from course.demos import DEMOS
from dfs.client import appends
from dfs.filesystem import FileSystem
from tests.support import Shell, wait_for


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Its user has a cluster of their own, which a demo must not go near."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    user = Shell(tmp_path / "home")
    user.env |= {"TMPDIR": str(scratch), "DFS_URL": "not-a-url", "DFS_TOKEN": "theirs"}
    yield user
    assert not user.home.exists()
    assert not list(scratch.iterdir())
    wait_for(lambda: str(scratch) not in command_lines())  # A killed worker's child ends by itself.


def command_lines():
    processes = psutil.process_iter(["cmdline"])
    return " ".join(word for process in processes for word in process.info["cmdline"] or ())


def test_the_demos_are_listed_and_a_wrong_name_is_explained(shell):
    assert [line.split()[0] for line in shell.out("demo").splitlines()] == list(DEMOS)
    assert "write-path" in shell.error("demo", "writepath", code=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", DEMOS)
def test_a_demo_holds(shell, name):
    said = shell.out("demo", name)
    assert f"All {said.count('[ok]')} checks held" in said
    assert said.count("[ok]") >= 3


def test_step_waits_for_enter_and_ctrl_c_cleans_up(shell):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with shell.spawn("demo", "snapshot", "--step", **pipes) as demo:
        prompt = b"\n[Enter to go on] "
        assert demo.stderr.read(len(prompt)) == prompt
        demo.stdin.write(b"\n")
        demo.stdin.flush()
        assert demo.stderr.read(len(prompt)) == prompt
        demo.send_signal(signal.SIGINT)
        said = demo.communicate()[0].decode()  # A signal just ahead of a read does not end it.
    assert demo.returncode == 130
    assert "\n1. Store a file" in said
    assert "\n2. " not in said


@pytest.mark.slow
def test_ui_serves_the_dashboard_until_enter_and_a_frozen_server_does_not_outlive_it(shell):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with shell.spawn("demo", "lease-expiry", "--ui", env={"BROWSER": "true"}, **pipes) as demo:
        link = next(line for line in demo.stdout if "The dashboard:" in line).split()[-1]
        assert "#ticket=" in link
        assert "Cairn" in httpx.get(link, trust_env=False, timeout=60).text
        demo.stdin.write("\n")
        demo.stdin.flush()
        next(line for line in demo.stdout if "SIGSTOP" in line)
        demo.terminate()
        assert demo.wait() == 130


def copy_in_full(fs, source, target):
    fs.write_bytes(target, fs.read_bytes(source), chunk_size=fs.stat(source).chunk_size)


async def retry_under_a_new_id(self, path, lease, record, *_):
    return await self.append(path, record.data)


def undelete_nothing(fs, path):
    fs.write_bytes(path, b"")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "owner", "method", "bug", "claim"),
    [
        ("snapshot", FileSystem, "snapshot", copy_in_full, "The two files take 6 MiB"),
        (
            "record-append",
            appends.RecordAppender,
            "_seal_and_find",
            retry_under_a_new_id,
            "in the file once",
        ),
        ("garbage-collection", FileSystem, "undelete", undelete_nothing, "The file is back"),
    ],
)
def test_a_demo_fails_if_the_system_is_broken(shell, monkeypatch, name, owner, method, bug, claim):
    monkeypatch.setattr(owner, method, bug)
    result = CliRunner().invoke(app, ["demo", name])
    assert result.exit_code == 1
    assert "[FAILED]" in result.stdout
    assert claim in result.stderr
