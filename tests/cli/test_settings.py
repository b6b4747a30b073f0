"""Settings that would spoil the local cluster are refused before they are saved."""

import pytest

from deploy.local.config import LocalClusterConfig
from deploy.local.reconfigure import add_chunkserver
from dfs.protocol.errors import InvalidArgument
from tests.support import Shell


def test_a_capacity_beyond_what_messages_hold(tmp_path):
    said = Shell(tmp_path / "home").error("cluster", "up", "--capacity", "99999999TiB", code=2)
    assert "--capacity" in said and not (tmp_path / "home").exists()


def test_a_rack_whose_name_would_break_a_table():
    with pytest.raises(InvalidArgument, match="printable"):
        add_chunkserver(LocalClusterConfig(), "a\nb")
