"""The bad disks that other tests rely on really are bad, and really go away."""

import os
import subprocess
import sys
import threading

import pytest

from tests import mounts
from tests.support import MIB

pytestmark = [pytest.mark.slow, mounts.needs_root]


@pytest.mark.parametrize("kind", [mounts.tmpfs, mounts.ext4])
def test_a_full_file_system_takes_no_byte_and_the_folder_keeps_its_files(tmp_path, kind):
    (tmp_path / "before").write_text("1")
    with kind(tmp_path, 16 * MIB):
        with mounts.full(tmp_path), pytest.raises(OSError, match="No space"):
            (tmp_path / "during").write_text("2")
        (tmp_path / "before").rename(tmp_path / "during")
    assert not tmp_path.is_mount()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"during": "1"}


def test_a_folder_turns_read_only_and_back_while_a_file_is_open(tmp_path):
    with (tmp_path / "open").open("w"):
        with mounts.read_only(tmp_path), pytest.raises(OSError, match="Read-only"):
            (tmp_path / "new").touch()
        (tmp_path / "new").touch()


def test_a_plain_folder_is_never_filled_or_frozen(tmp_path):
    with pytest.raises(AssertionError, match="is not a file system made by"):
        mounts._require_own_mount(tmp_path)


def test_a_frozen_disk_thaws_when_the_test_is_killed(tmp_path):
    script = (
        "import sys; from tests import mounts\n"
        "with mounts.frozen(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        mounts.ext4(tmp_path, 16 * MIB),
        subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as test,
    ):
        test.stdout.readline()
        writer = threading.Thread(target=os.mkdir, args=[tmp_path / "new"])
        writer.start()
        writer.join(0.3)
        assert writer.is_alive()
        test.kill()
        writer.join(10)
        assert (tmp_path / "new").is_dir()
