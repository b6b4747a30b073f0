"""Real disks that go bad, for tests that run as root. Each context manager undoes what it did.

A folder keeps its contents when a file system is mounted on it and when that is taken away again.
They are copied, so enter and leave `tmpfs` and `ext4` while no server has the folder open.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXT4_IOC_SHUTDOWN = 0x8004587D

_failed = set()
needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root on Linux can mount"
)


def _run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"


@contextlib.contextmanager
def _undone_by(*command):
    """Runs `command` on the way out, from a guard process that outlives even a killed test.

    The guard waits for the end of its input, which comes when we close the pipe or when we die.
    """
    guard = subprocess.Popen(
        ["sh", "-c", 'read -r _; exec "$@"', "guard", *map(str, command)],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd="/",
        start_new_session=True,
    )
    try:
        yield
    finally:
        _, complaint = guard.communicate()
    assert guard.returncode == 0, f"{command}: {complaint}"


@contextlib.contextmanager
def _mounted(folder, *arguments):
    _run("mount", *arguments, folder)
    with _undone_by("umount", "--lazy", folder):  # Lazily, since a server may still have it open.
        yield


@contextlib.contextmanager
def _own_file_system(folder, *arguments):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="cairn-mount-") as spare:
        _run("cp", "-a", f"{folder}/.", spare)
        with _mounted(folder, *arguments):
            shutil.rmtree(folder / "lost+found", ignore_errors=True)
            _run("cp", "-a", f"{spare}/.", folder)
            yield folder
            if folder not in _failed:
                _replace_contents(Path(spare), folder)
        _replace_contents(folder, Path(spare))


def _replace_contents(folder, source):
    _run("find", folder, "-xdev", "-mindepth", "1", "-delete")
    _run("cp", "-a", f"{source}/.", folder)


def tmpfs(folder, size_bytes):
    """Puts `folder` on a file system of its own, of that size."""
    return _own_file_system(Path(folder), "-t", "tmpfs", "-o", f"size={size_bytes}", "tmpfs")


@contextlib.contextmanager
def ext4(folder, size_bytes):
    """Puts `folder` on an ext4 loop device of that size, which `frozen` can freeze."""
    with tempfile.NamedTemporaryFile(prefix="cairn-ext4-") as image:
        image.truncate(size_bytes)
        _run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", image.name)  # No blocks kept for root.
        with _own_file_system(Path(folder), "-o", "loop", image.name) as mounted:
            yield mounted


def _require_own_mount(folder):
    """Filling or freezing a plain folder would hit the machine's own disk."""
    kind = subprocess.run(
        ["findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", folder],
        capture_output=True,
        text=True,
    ).stdout
    is_ours = kind.startswith(("tmpfs", "/dev/loop")) and Path(folder).is_relative_to(
        tempfile.gettempdir()
    )
    assert is_ours, f"{folder} is not a file system made by tmpfs() or ext4()"


@contextlib.contextmanager
def full(folder):
    """Fills the file system mounted on `folder` to the last byte, as another program might.

    Yields a function that fills it again, taking whatever has been freed since.
    The filler has no name, so nobody finds it in the folder and it goes when we do.
    """
    _require_own_mount(folder)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as filler:

        def fill():
            for size in (1 << 20, 4096, 1):
                try:
                    while True:
                        filler.write(bytes(size))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

        fill()
        yield fill


@contextlib.contextmanager
def read_only(folder):
    """Makes `folder` read-only, also under a running server, by a read-only bind mount over it.

    Linux refuses to remount a file system that has files open for writing. So those files stay
    writable here, and everything that goes by a path fails with EROFS.
    """
    with _mounted(folder, "--bind", "-o", "ro", folder):
        yield


@contextlib.contextmanager
def frozen(folder):
    """Makes every write to the `ext4` on `folder` hang. Not even SIGKILL ends a hung writer."""
    _require_own_mount(folder)
    with _undone_by("fsfreeze", "--unfreeze", folder):
        _run("fsfreeze", "--freeze", folder)
        yield


def fail(folder):
    """Makes the `ext4` on `folder` fail with EIO for good. What it has gained is lost."""
    _require_own_mount(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", 0))
    finally:
        os.close(descriptor)
    _failed.add(Path(folder))
