"""Acting as another user, and a client that is itself out of file descriptors."""

import errno

import pytest

from dfs.protocol.errors import Unavailable
from dfs.runtime import descriptors, sockets
from tests.simulator.scenario import another_client, contents, up


async def test_a_client_that_acts_as_a_user_makes_files_of_that_user(sim):
    client = await up(sim)
    ann, bob = client.acting_as("ann"), client.acting_as("bob")
    await ann.write("/written", b"1")
    await bob.record_append("/appended", b"2")
    await client.mkdir("/own")
    owners = {entry.path: entry.owner for entry in await client.listdir("/")}
    assert owners == {"/appended": "bob", "/own": client.host.credentials.user, "/written": "ann"}


async def test_it_opens_no_connection_of_its_own_to_a_chunkserver(sim, monkeypatch):
    client = await up(sim, servers=1, racks=1, replication=1)
    await client.write("/a", b"1")
    dialled = refuse_connections(client, (await client.locate("/a")).chunks[0], monkeypatch)
    assert await contents(client.acting_as("ann"), "/a") == b"1"
    assert dialled == []


def refuse_connections(client, chunk, monkeypatch):
    """Fail each new connection to the chunk's servers as the system does when none can be had."""
    addresses, dialled = {peer.address for peer in chunk.replicas}, []
    connect = client.host.network.connect

    async def short(address, *rest):
        if address not in addresses:
            return await connect(address, *rest)
        dialled.append(address)
        raise sockets.unreachable(address, OSError(errno.EMFILE, "Too many open files"))

    monkeypatch.setattr(descriptors, "note_shortage", lambda: None)
    monkeypatch.setattr(client.host.network, "connect", short)
    return dialled


@pytest.mark.parametrize("operation", ["write", "read"])
async def test_a_client_out_of_descriptors_blames_no_chunkserver(sim, monkeypatch, operation):
    await (await up(sim, servers=3)).write("/old", b"1")
    client = await another_client(sim)
    with monkeypatch.context() as patch:
        refuse_connections(client, (await client.locate("/old")).chunks[0], patch)
        with pytest.raises(Unavailable, match="out of file descriptors"):
            await (client.write("/a", b"2") if operation == "write" else contents(client, "/old"))
        assert client.connection.excluded.servers() == []
