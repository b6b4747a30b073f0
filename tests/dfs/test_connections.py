"""The bounds on a server's connections, made small enough to reach."""

import asyncio
import contextlib
import socket

import fastapi
import pytest
import uvloop

from dfs.protocol.auth import Credentials, authenticate, monitor_token
from dfs.protocol.errors import AccessDenied
from dfs.protocol.tasks import cancel
from dfs.runtime import http_connections, sockets

GET = b"GET / HTTP/1.1\r\n\r\n"


class StillLoop(uvloop.Loop):
    """Its timers run, but its clock, which the server's bounds go by, moves only by hand."""

    now = 0.0

    def time(self):
        return self.now


async def echo(scope, receive, send):
    body = await fastapi.Request(scope, receive).body()
    await fastapi.Response(scope["path"].encode() + body + b"$")(scope, receive, send)


def served(scenario, app=echo):
    """The scenario gets a function that connects, and sends its argument."""

    async def main():
        listener = sockets.listen()
        address, writers = listener.getsockname(), []

        async def connect(data):
            reader, writer = await asyncio.open_connection(*address)
            writers.append(writer)
            writer.write(data)
            return reader, writer

        server = asyncio.create_task(http_connections.serve_app(listener, app))
        async with asyncio.timeout(30):
            await scenario(connect)
        await cancel(server)

    uvloop.run(main(), loop_factory=StillLoop)


async def rest(reader):
    with contextlib.suppress(ConnectionResetError):
        return await reader.read()
    return b""


def test_one_connection_too_many_is_closed_until_another_leaves(monkeypatch):
    monkeypatch.setattr(sockets, "MAX_CONNECTIONS", 2)

    async def scenario(connect):
        held = [await connect(GET) for _ in range(2)]
        for reader, _ in held:
            await reader.readuntil(b"$")
        assert await rest((await connect(GET))[0]) == b""
        held[0][1].close()
        while not await rest((await connect(b"GET / HTTP/1.0\r\n\r\n"))[0]):
            pass

    served(scenario)


def test_a_slow_caller_is_dropped_but_a_slow_answer_is_not(monkeypatch):
    monkeypatch.setattr(http_connections, "GREETING_SECONDS", 0.1)  # It sets how often it looks.
    begun, may_answer = asyncio.Queue(), asyncio.Event()

    async def app(scope, receive, send):
        begun.put_nowait(scope["path"])
        if scope["path"] == "/slow":
            await may_answer.wait()
        await echo(scope, receive, send)

    async def scenario(connect):
        slow_answer, _ = await connect(b"GET /slow HTTP/1.1\r\n\r\n")
        half_a_body, _ = await connect(b"POST /half HTTP/1.1\r\ncontent-length: 2\r\n\r\nx")
        half_a_second_head, writer = await connect(GET)
        await half_a_second_head.readuntil(b"$")
        writer.write(GET[:5])
        assert {await begun.get() for _ in range(3)} == {"/slow", "/half", "/"}
        await asyncio.sleep(0.1)  # The same loop runs the server, so it has read all by now.
        asyncio.get_running_loop().now += http_connections.STALL_SECONDS + 1
        assert await rest(half_a_body) == await rest(half_a_second_head) == b""
        await asyncio.sleep(0.1)  # And has looked at every connection since.
        may_answer.set()
        await slow_answer.readuntil(b"/slow$")

    served(scenario, app)


@pytest.mark.parametrize("seconds", [0, 600])
def test_a_server_that_stops_at_any_step_of_a_call_logs_no_error(caplog, seconds):
    begun = []

    async def app(scope, receive, send):
        begun.append(True)
        await asyncio.sleep(seconds)
        await fastapi.Response(b"late")(scope, receive, send)

    async def stop_after(turns):
        with sockets.listen() as listener, socket.socket() as caller:
            caller.connect(listener.getsockname())
            caller.sendall(GET)
            server = asyncio.create_task(http_connections.serve_app(listener, app))
            for _ in range(turns):
                await asyncio.sleep(0)
            await cancel(server)

    for turns in range(12):
        uvloop.run(stop_after(turns))
    assert 0 < len(begun) < 12
    assert not caplog.records


def test_raw_utf8_is_taken_in_a_request_line_and_left_alone_in_a_body():
    async def scenario(connect):
        reader, writer = await connect("POST /é HTTP/1.1\r\ncontent-length: 2\r\n".encode())
        writer.write(b"expect: 100-continue\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        writer.write("ü".encode())
        assert (await reader.readuntil(b"$")).endswith("/éü$".encode())

    served(scenario)


@pytest.mark.parametrize(
    ("offered", "held", "admitted"),
    [
        ("old", "new,old", True),
        ("new,old", "old", True),
        ("new,old", "new", True),
        ("old", "new", False),
        ("", "new,", False),
        ("a,b,new", "new", False),
        (monitor_token("new"), "new", False),
    ],
)
def test_either_token_of_a_rotation_admits(offered, held, admitted):
    with contextlib.nullcontext() if admitted else pytest.raises(AccessDenied):
        assert authenticate(Credentials(offered, "me"), held).user == "me"
