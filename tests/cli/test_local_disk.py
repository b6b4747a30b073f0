"""Commands whose own machine is short of space or of file descriptors, or fails to close a file."""

import errno
import os
import resource
import subprocess

import pytest

from dfs.transfer import real_local_disk
from tests import mounts
from tests.support import KIB, MIB, noise


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("old", [None, b"old"])
def test_a_file_whose_close_fails_never_gets_its_name(fs, root, tmp_path, monkeypatch, old, resume):
    def close(file):
        os.close(file.descriptor)
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(real_local_disk._ScratchFile, "close", close)
    fs.write_bytes(f"{root}/a", b"new")
    if old:
        (tmp_path / "a").write_bytes(old)
    with pytest.raises(OSError) as failed:
        fs.get(f"{root}/a", tmp_path / "a", overwrite=True, resume=resume)
    assert (failed.value.errno, failed.value.filename) == (errno.EDQUOT, str(tmp_path / "a"))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old] * bool(old)


@pytest.mark.slow
@mounts.needs_root
def test_a_full_local_disk_is_named_by_its_path(cluster, fs, root, tmp_path):
    fs.write_bytes(file := f"{root}/d/a", noise(MIB))
    with mounts.tmpfs(tmp_path / "small", 256 * KIB) as disk, mounts.full(disk):
        out = disk / "out"
        for words, named in [
            (["get", file, out], out),
            (["get", f"{root}/d", out], out / "a"),
            (["get", "--resume", file, out], out),
            (["getmerge", f"{root}/d", out], out),
            (["cp", file, f"file://{out}"], out),
            (["admin", "backup", out], out),
            (["put", "--mermaid", out, __file__, f"{root}/b"], out),
        ]:
            assert cluster.error(*words).startswith(f"dfs: {named}: no space left on device; ")
            assert list(disk.iterdir()) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has /dev/full")  # noqa: PTH110
@pytest.mark.parametrize("command", ["cat", "ls"])
def test_full_standard_output_is_named(cluster, fs, root, command):
    fs.write_bytes(f"{root}/a", noise(64 * KIB))
    with (
        open("/dev/full", "wb") as full,  # noqa: PTH123
        cluster.spawn(
            command, f"{root}/a", stdout=full, stderr=subprocess.PIPE, env={"PYTHONUNBUFFERED": ""}
        ) as process,
    ):
        assert process.stderr.read().startswith(b"dfs: standard output: no space left on device")
    assert process.returncode == 1


@pytest.mark.slow
def test_many_small_files_need_few_descriptors(cluster, root, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    files = {f"{n % 10}/{n}": noise(100, n) for n in range(400)}
    for name, data in files.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (out := tmp_path / "out").mkdir()
    cluster.run("put", tmp_path / "in", f"{root}/d", preexec_fn=limit)
    cluster.run("get", f"{root}/d/*", out, preexec_fn=limit)
    assert {name: (out / name).read_bytes() for name in files} == files
