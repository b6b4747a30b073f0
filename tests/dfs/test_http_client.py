"""The HTTP client, against servers that say exactly what the test tells them to."""

import asyncio
import contextlib

import pytest
import uvloop

from dfs.protocol.errors import AccessDenied, InvalidArgument, Unreachable
from dfs.protocol.tasks import cancel
from dfs.runtime import http_client
from dfs.runtime.http_client import HttpClient, parse_url

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
SILENCE = b""


@contextlib.asynccontextmanager
async def scripted(*replies):
    """Yields a function that makes a request, and the server's connections so far.

    An event in place of a reply is set when its request comes, which is left unanswered.
    """
    left, connections = list(replies), []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.suppress(EOFError, OSError):
            while await reader.readuntil(b"\r\n\r\n"):
                reply = left.pop(0)
                reply.set() if isinstance(reply, asyncio.Event) else writer.write(reply)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with contextlib.closing(HttpClient("")) as client:
            yield lambda seconds=30: client.request(url, "/", b"", {}, seconds), connections
        for writer in connections:
            writer.close()


@pytest.mark.parametrize(("reply", "opened"), [(OK, 1), (CHUNKED, 1), (CLOSING, 2)])
def test_a_connection_is_used_again_if_the_server_allows(reply, opened):
    async def scenario():
        async with scripted(reply, reply) as (ask, connections):
            assert [(await ask()).body for _ in range(2)] == [b"ok", b"ok"]
            assert len(connections) == opened

    uvloop.run(scenario())


def test_no_connection_is_used_again_that_is_closed_old_or_owes_a_reply(monkeypatch):
    async def scenario():
        async with scripted(OK, ignored := asyncio.Event(), OK, OK) as (ask, connections):
            await ask()
            connections[0].close()
            await connections[0].wait_closed()
            unanswered = asyncio.create_task(ask())
            await ignored.wait()
            await cancel(unanswered)
            await ask()
            monkeypatch.setattr(http_client, "IDLE_SECONDS", 0)
            await ask()
            assert len(connections) == 4

    uvloop.run(scenario())


@pytest.mark.parametrize(
    ("reply", "seconds", "complaint"),
    [(b"SSH-2.0-OpenSSH\r\n", 30, "it does not speak HTTP"), (SILENCE, 0.1, "does not answer")],
)
def test_a_server_that_is_silent_or_of_another_protocol_is_named(reply, seconds, complaint):
    async def scenario():
        async with scripted(reply) as (ask, _):
            with pytest.raises(Unreachable, match=rf"127\.0\.0\.1:\d+.*{complaint}"):
                await ask(seconds)

    uvloop.run(scenario())


@pytest.mark.parametrize(
    "url",
    ["", "localhost:7870", "ftp://a", "http://", "https://a:70000", "https://a..b", "http://[::1"],
)
def test_what_is_not_a_url_is_refused(url):
    with pytest.raises(InvalidArgument, match="is not a URL"):
        parse_url(url)


def test_only_loopback_may_do_without_tls():
    assert parse_url("http://[::1]").address == "[::1]:80"
    assert parse_url("https://NN.invalid").address == "nn.invalid:443"
    with pytest.raises(AccessDenied):
        parse_url("http://127.0.0.1@nn.invalid")
