import pytest

from dfs.filesystem import FileSystem
from tests.hosts.site import MASTERS, STORAGE, Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A cluster with TLS, on loopback."""
    with Site(tmp_path_factory.mktemp("site"), fast_timers=False) as site:
        site.build({"a": ("r1", MASTERS), "b": ("r1", STORAGE), "c": ("r2", ["chunkserver"])})
        yield site


@pytest.fixture
def fs(site):
    with FileSystem(site.bundle().target()) as fs:
        yield fs


@pytest.fixture(scope="module")
def urls(site):
    return {node["id"]: node["url"] for node in site.laptop.json("doctor", "--wait", 60)["nodes"]}
