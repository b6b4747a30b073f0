import pickle

import pytest

import dfs
from dfs.client import discovery


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    for name in ("DFS_HOME", "DFS_URL", "DFS_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(discovery, "config_file", lambda: tmp_path / "config.toml")
    monkeypatch.setattr(discovery.platformdirs, "user_data_path", lambda _: tmp_path)
    (tmp_path / "url").write_text("http://127.0.0.1:1")
    (tmp_path / "token").write_text("local\n")


def found(**arguments):
    target = discovery.discover(**arguments)
    return target.url, target.credentials.token


def test_each_source_beats_the_one_before(tmp_path, monkeypatch):
    assert found() == ("http://127.0.0.1:1", "local")
    saved_on_windows = '\ufeffurl = "http://127.0.0.1:2/"\r\ntoken = "filed"\r\n'
    (tmp_path / "config.toml").write_bytes(saved_on_windows.encode())
    assert found() == ("http://127.0.0.1:2", "filed")
    monkeypatch.setenv("DFS_HOME", str(tmp_path))
    assert found() == ("http://127.0.0.1:1", "local")
    monkeypatch.setenv("DFS_URL", "http://127.0.0.1:3")
    monkeypatch.setenv("DFS_TOKEN", "given")
    assert found() == ("http://127.0.0.1:3", "given")
    assert found(url="http://127.0.0.1:4", token="passed") == ("http://127.0.0.1:4", "passed")


def test_a_stored_token_goes_only_to_its_own_cluster():
    assert found(url="http://127.0.0.1:1/") == ("http://127.0.0.1:1", "local")
    with pytest.raises(dfs.AccessDenied, match="no token for"):
        found(url="http://127.0.0.1:9")


def test_a_bad_config_file_is_named(tmp_path):
    (tmp_path / "config.toml").write_text('adress = "x"')
    with pytest.raises(dfs.InvalidArgument, match=r"config\.toml: .*adress"):
        found()


def test_a_connected_cluster_brings_its_ca_and_route(tmp_path, monkeypatch):
    both = "https://one:1,https://two:1"
    stored = f'url = "{both}"\ntoken = "filed"\nca = "PEM"\ngateway = "https://localhost:2"'
    (tmp_path / "config.toml").write_text(stored)
    target = discovery.discover("https://two:1", "given")
    assert (target.url, target.ca, target.gateway) == (both, "PEM", "https://localhost:2")
    assert pickle.loads(pickle.dumps(target)) == target
    assert "given" not in repr(target)
    monkeypatch.setenv("DFS_TOKEN_FILE", str(tmp_path / "token"))
    target = discovery.discover("https://other:1")
    assert (target.credentials.token, target.ca, target.gateway) == ("local", "", "")
