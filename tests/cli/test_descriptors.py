"""Real nodes that run out of file descriptors."""

import contextlib
import resource
import socket
import sys

import psutil
import pytest

from dfs.protocol.messages.chunks import GetBytesServed
from dfs.protocol.messages.cluster import GetClusterStatus
from dfs.runtime import descriptors
from tests.support import page, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")


@contextlib.contextmanager
def out_of_descriptors(pid, url):
    """Lowers a node's limit, and takes all that is left of it with idle connections."""
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (psutil.Process(pid).num_fds() + 4, limits[1]))
    address = "127.0.0.1", int(url.rpartition(":")[2])
    try:
        with contextlib.ExitStack() as idle:

            def take_the_rest():
                for _ in range(12):
                    idle.enter_context(socket.create_connection(address))

            take_the_rest()
            yield take_the_rest
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.slow
def test_every_kind_of_node_says_that_it_is_out_of_descriptors_and_recovers(new_cluster):
    names = ["cs1", "w1", "jm1", "gw1", "nn1"]
    cluster = new_cluster(chunkservers=2, gateway=True, fast_timers=False)

    def urls():
        nodes = cluster.json("doctor", "--wait", 60)["nodes"]
        return {node["id"]: node["url"] for node in nodes}

    known = wait_for(lambda: set(names) <= set(found := urls()) and found)
    for name in names:
        node, url = psutil.Process(cluster.node(name).pid), known[name]
        soft, hard = node.rlimit(resource.RLIMIT_NOFILE)
        assert soft == min(hard, descriptors.MAX_LIMIT)
        cause = f"{name} is out of file descriptors"
        with out_of_descriptors(node.pid, url) as take_the_rest:
            status, reason = page(cluster, url, "/readyz")
            assert (status, reason[:29]) == (503, "it is out of file descriptors")
            assert "cairn_ready 0.0" in page(cluster, url, "/metrics")[1]
            take_the_rest()
            said = cluster.run("doctor", code=1).stdout
            assert f"{name}: not ready: it is out of file descriptors" in said
            if name == "nn1":
                assert f"no namenode describes the cluster: {cause}" in said
            elif name == "cs1":
                servers = cluster.fs.call(GetClusterStatus()).servers
                peer = next(server.peer for server in servers if server.peer.id == name)
                with cluster.local.connect() as fs, pytest.raises(OSError, match=cause):
                    take_the_rest()
                    fs.call_server(peer, GetBytesServed())
        wait_for(lambda url=url: page(cluster, url, "/readyz")[0] == 200)
        assert cluster.node(name).pid == node.pid
    cluster.fs.write_bytes("/after", b"x")
