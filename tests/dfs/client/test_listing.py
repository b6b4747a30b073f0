"""Reports go on past a folder that is deleted under them. A copy's walk does not."""

import pytest

from dfs.client import globs
from dfs.client.fsck import fsck
from dfs.client.listing import TreeTotal
from dfs.protocol.errors import NotFound
from dfs.protocol.messages.files import MAX_BATCH, ListFolder
from tests.simulator.scenario import another_client, up


async def with_a_doomed_folder(sim):
    """/t/b is deleted just as the client asks for its entries."""
    client, other = await up(sim), await another_client(sim)
    for folder in "abc":
        await client.write(f"/t/{folder}/file", b"12")
    call = client.connection.call

    async def racing(request, *rest):
        if isinstance(request, ListFolder) and request.path == "/t/b":
            await other.delete("/t/b", recursive=True)
        return await call(request, *rest)

    client.connection.call = racing
    return client


async def test_fsck(sim):
    report = await fsck(await with_a_doomed_folder(sim), "/", deep=False)
    assert (report.healthy, report.files) == (True, 2)


async def test_a_total(sim):
    client = await with_a_doomed_folder(sim)
    assert await client.total(await client.stat("/t")) == TreeTotal("/t", 4, 2, 4, 12)


async def test_a_glob(sim):
    found = await globs.glob(await with_a_doomed_folder(sim), "/t/*/*")
    assert [entry.path for entry in found] == ["/t/a/file", "/t/c/file"]


async def test_the_walk_of_a_copy(sim):
    client = await with_a_doomed_folder(sim)
    with pytest.raises(NotFound):
        [entry async for entry in client.walk("/t")]


async def test_both_walks_agree_across_pages(sim):
    client = await up(sim)
    await client.mkdir_all([f"/t/{n}" for n in range(MAX_BATCH + 1)] + ["/t/0/a/b"])
    walked = [entry async for entry in client.walk("/t")]
    assert len(walked) == MAX_BATCH + 3
    assert [entry async for entry in client.walk("/t", exact=True, lenient=True)] == walked
