"""How Streaming finds, starts and ends the user's programs."""

import os
import signal
from pathlib import Path

import pytest

from mapreduce.task.streaming.aggregate import aggregated
from tests.mapreduce.support import is_alive, output_of, status_of
from tests.mapreduce.task.test_streaming import attempt, in_own_folder, output  # noqa: F401

SHOUT = "import sys; sys.stdout.write(sys.stdin.read().upper())"


def test_doubles_are_read_and_added_as_in_java():
    def total(*values):
        return aggregated(b"DoubleValueSum:x", values, final=True)[0][1]

    assert total(*[b"0.1"] * 10) == b"0.9999999999999999"
    assert total(b"1e16", b"1", b"-1e16") == b"0.0"
    assert total(b" 1.5f ", b"0x1p1", b"+.5D") == b"4.0"
    for text in (b"1_0", b"inf", b"nan", b""):
        with pytest.raises(OSError, match="aggregate needs numbers"):
            total(text)


def test_a_task_does_not_wait_for_what_its_program_left_running(tmp_path):
    """The child holds all three pipes, and more input is waiting than a pipe takes."""
    Path("map.py").write_text(
        "import subprocess\nprint(subprocess.Popen(['sleep', '600']).pid, 'x' * 200_000, sep='\\t')"
    )
    printed = output(b"a\n" * 200_000, "-mapper", "map.py", "-Dmapreduce.job.maps=1")
    pid, rest = printed.split()
    assert is_alive(int(pid))
    os.kill(int(pid), signal.SIGKILL)
    assert len(rest) == 200_000


@pytest.mark.parametrize(
    "command", ["example/map.py", "./example/map.py", "python3 -u example/map.py example/map.py"]
)
@pytest.mark.parametrize("flags", [[], ["-files", "example"], ["-file", "example/map.py"]])
def test_a_script_that_is_here_is_found(command, flags):
    Path("example").mkdir()
    Path("example/map.py").write_text(SHOUT)
    assert output(b"a\n", "-mapper", command, *flags) == b"A\t\n"


def test_a_script_that_is_here_goes_to_the_cluster(cluster, fs, root, tmp_path):
    (tmp_path / "example").mkdir()
    (tmp_path / "example/map.py").write_text(SHOUT)
    fs.write_bytes(f"{root}/in", b"a\n")
    places = ["-input", f"{root}/in", "-output", f"{root}/out"]
    cluster.run("streaming", *places, "-mapper", "example/map.py", cwd=tmp_path)
    assert output_of(fs, f"{root}/out") == b"A\t\n"


@pytest.mark.parametrize(
    "script, command",
    [
        (b"#!/bin/sh\r\ncat\r\n", "map.sh"),
        (b"#!/usr/bin/env bash -e\r\ncat\r\n", "./map.sh"),
        (b"#!/usr/bin/perl\r\nprint <>;\r\n", "map.sh"),
        (b"echo a\r\n", "map.sh"),
        (b"echo a\r\n", "bash -e map.sh"),
    ],
)
def test_a_script_saved_on_windows_is_named_before_it_runs(script, command):
    Path("map.sh").write_bytes(script)
    result = attempt(b"a", "-files", "map.sh", "-mapper", command)
    assert result.exit_code == 1
    assert "map.sh was saved with Windows line ends" in result.stderr


@pytest.mark.parametrize(
    "code, tries",
    [
        ("import no_such_package", 1),
        ("import sys; sys.exit('ImportError: No module named fast; trying the slow way')", 2),
    ],
)
def test_only_a_missing_import_ends_the_tries(cluster, fs, root, tmp_path, code, tries):
    (tmp_path / "map.py").write_text(code)
    fs.write_bytes(f"{root}/in", b"a")
    words = ["-input", f"{root}/in", "-output", f"{root}/out", "-mapper", "map.py"]
    failed = cluster.json(
        "streaming", *words, "-Dmapreduce.map.maxattempts=2", cwd=tmp_path, code=1
    )
    assert len(status_of(fs, failed["id"]).attempts) == tries
