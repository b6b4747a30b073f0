"""The check for early expiry reads the namenode's events, and must go on understanding them."""

import asyncio

import pytest

from dfs.protocol.messages.cluster import ClusterSettings, Configure
from simulator.checkers.expiry import check_nothing_expired_early
from tests.simulator.scenario import events, up


async def test_a_purge_is_judged_by_the_retention(sim):
    client = await up(sim, retention_seconds=5)
    await client.write("/a", b"data")
    await client.delete("/a")
    await asyncio.sleep(15)
    assert events(sim, "purged")
    check_nothing_expired_early(sim)

    await client.call(Configure(ClusterSettings(retention_seconds=1000)))
    with pytest.raises(AssertionError, match="purged after only"):
        check_nothing_expired_early(sim)
