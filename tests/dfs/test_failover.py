import asyncio

import pytest

from dfs.protocol.errors import DfsError, NotActive, Unreachable, Untrusted
from dfs.protocol.failover import ActiveNamenodeFinder


@pytest.mark.parametrize("other", [Untrusted, Unreachable, NotActive])
def test_a_cluster_is_untrusted_only_if_every_namenode_is(other):
    async def send(url):
        raise {"a": Untrusted, "b": other}[url](f"{url} failed")

    with pytest.raises(DfsError, match="a failed; b failed") as raised:
        asyncio.run(ActiveNamenodeFinder().call(["a", "b"], send, pause=0.01))
    assert raised.type is other
