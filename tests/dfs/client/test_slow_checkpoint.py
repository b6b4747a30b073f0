"""A checkpoint is made at low priority, and can take far longer than other calls."""

import asyncio

from dfs.client.backups import take_checkpoint
from namenode.log.checkpoints import Checkpoints
from tests.simulator.scenario import up


async def test_the_operator_waits_for_it_and_asks_once(sim, monkeypatch):
    client, take, taken = await up(sim), Checkpoints.take, []

    async def slowly(self):
        await asyncio.sleep(120)
        taken.append(await take(self))
        return taken[-1]

    monkeypatch.setattr(Checkpoints, "take", slowly)
    await client.write("/a", b"1")
    assert [await take_checkpoint(client)] == taken
