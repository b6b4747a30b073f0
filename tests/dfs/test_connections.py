"""The bounds on a server's connections, made small enough to reach."""

import asyncio
import contextlib
import socket

import fastapi
import pytest
import uvloop

from dfs.protocol import call_server, frames
from dfs.protocol.auth import Credentials, authenticate, monitor_token
from dfs.protocol.dispatch import Dispatcher, Route
from dfs.protocol.errors import AccessDenied
from dfs.protocol.greeting import Hello
from dfs.protocol.messages.files import Stat
from dfs.protocol.multiplexer import CALL_NUMBER
from dfs.protocol.requests import encode
from dfs.protocol.tasks import cancel
from dfs.protocol.timers import Timers
from dfs.runtime import http_limits, sockets
from dfs.runtime.host import real_host
from dfs.runtime.shared_port import serve_port

GET = b"GET / HTTP/1.1\r\n\r\n"


class StillLoop(uvloop.Loop):
    """Its timers run, but its clock, which the server's bounds go by, moves only by hand."""

    now = 0.0

    def time(self):
        return self.now


async def echo(scope, receive, send):
    body = await fastapi.Request(scope, receive).body()
    await fastapi.Response(scope["path"].encode() + body + b"$")(scope, receive, send)


def served(scenario, app=echo, serve_frames=None):
    """The scenario gets a function that connects, and sends its argument."""

    async def main():
        listener = sockets.listen()
        address, writers = listener.getsockname(), []

        async def connect(data):
            reader, writer = await asyncio.open_connection(*address)
            writers.append(writer)
            writer.write(data)
            return reader, writer

        server = asyncio.create_task(serve_port(listener, app, serve_frames))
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
    monkeypatch.setattr(http_limits, "GREETING_SECONDS", 0.1)  # It sets how often it looks.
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
        asyncio.get_running_loop().now += http_limits.STALL_SECONDS + 1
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
            server = asyncio.create_task(serve_port(listener, app, None))
            for _ in range(turns):
                await asyncio.sleep(0)
            await cancel(server)

    for turns in range(16):
        uvloop.run(stop_after(turns))
    assert 0 < len(begun) < 16
    assert not caplog.records


def test_a_caller_that_never_reads_its_answers_is_not_served_and_is_dropped():
    me, answered, dropped = Credentials("token", "me"), [], asyncio.Event()
    call = frames.frame(CALL_NUMBER.pack(1) + encode(Stat([])))

    async def large(request, caller):
        answered.append(True)
        return bytes(1 << 20)

    async def serve_frames(stream):
        host = real_host("nn1", me, Timers(silence_seconds=0.5))
        await call_server.serve_calls(Dispatcher(host, [Route(Stat, large)]), stream)
        dropped.set()

    async def scenario(connect):
        _, writer = await connect(frames.frame(encode(Hello(me))))
        while not dropped.is_set():
            writer.write(call)
            await asyncio.sleep(0.002)

    served(scenario, serve_frames=serve_frames)
    assert 0 < len(answered) < 32  # What the kernel's buffers take, and a little more.


@pytest.mark.parametrize(
    "flood",
    [
        GET * (http_limits.MAX_UNANSWERED_REQUESTS + 1),
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: " + b"x" * (1 << 20),
    ],
    ids=["requests sent ahead", "a trailer"],
)
def test_what_uvicorn_would_keep_without_limit_is_refused(flood):
    async def app(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    async def scenario(connect):
        assert (await rest((await connect(flood))[0]))[:12] in (b"HTTP/1.1 400", b"")

    served(scenario, app)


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
