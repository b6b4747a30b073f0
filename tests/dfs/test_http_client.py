"""Cairn as an HTTP client, against servers that say exactly what the test tells them to."""

import asyncio
import socket

import pytest
import uvloop

from dfs.protocol.auth import Credentials
from dfs.protocol.errors import AccessDenied, InvalidArgument, ProtocolError, Unreachable
from dfs.protocol.messages.cluster import GetClusterInfo
from dfs.runtime import http_client, sockets
from dfs.runtime.network import RealNetwork
from dfs.runtime.urls import parse_url

ME = Credentials("secret", "me")


def get(url, seconds=30):
    return http_client.request("GET", url, "/", ME, ca="", timeout_seconds=seconds)


def against(reply, ask):
    """Run `ask(url)` against a server that sends this reply to whatever comes."""

    async def serve(reader, writer):
        await reader.read(1000)
        writer.write(reply)
        await reader.read()
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, sockets.LOOPBACK) as server:
            return await ask(f"http://{sockets.address_of(server.sockets[0])}")

    return uvloop.run(main())


def test_the_token_goes_to_no_proxy_and_follows_no_redirect(monkeypatch):
    with sockets.listen() as elsewhere:
        url = f"http://{sockets.address_of(elsewhere)}"
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, url)
        monkeypatch.setenv("no_proxy", "")
        redirect = f"HTTP/1.1 307 Go\r\nlocation: {url}\r\ncontent-length: 0\r\n\r\n"
        assert against(redirect.encode(), get).status_code == 307
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


@pytest.mark.parametrize(
    ("reply", "seconds", "complaint"),
    [(b"SSH-2.0-OpenSSH\r\n\r\n", 30, "does not answer in HTTP"), (b"", 0.1, "does not answer$")],
)
def test_a_server_that_is_silent_or_of_another_protocol_is_named(reply, seconds, complaint):
    with pytest.raises(Unreachable, match=rf"127\.0\.0\.1:\d+.*{complaint}"):
        against(reply, lambda url: get(url, seconds))


def test_a_refused_connection_is_named():
    with socket.socket() as closed, pytest.raises(Unreachable, match=r"\d: connection refused"):
        closed.bind((sockets.LOOPBACK, 0))
        uvloop.run(get(f"http://{sockets.address_of(closed)}"))


def test_a_call_to_a_namenode_of_protocol_version_1_says_to_run_the_same_release():
    with pytest.raises(ProtocolError, match=r"127\.0\.0\.1.*run the same release"):
        against(
            b"HTTP/1.1 400 Bad Request\r\n\r\n",
            lambda url: RealNetwork().call(url, GetClusterInfo(), ME, 30),
        )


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
