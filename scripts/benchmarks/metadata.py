"""mkdir and stat, over 16 connections.

One load generator serves both systems. It sends requests that were written beforehand, one at a
time on each connection, and the replies are checked once the clock has stopped. To Cairn it
sends the very bytes that the library does: a greeting, and then numbered frames.
"""

import asyncio
import getpass
import itertools
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

import httptools
import psutil
import uvloop

from benchmarks import hdfs
from benchmarks.harness import Bench, Cairn, report, timed
from dfs.filesystem import FileSystem
from dfs.protocol import frames
from dfs.protocol.auth import Credentials
from dfs.protocol.greeting import Hello
from dfs.protocol.messages.files import MAX_BATCH, MakeFolder, Stat
from dfs.protocol.multiplexer import CALL_NUMBER
from dfs.protocol.requests import Request, decode_reply, encode
from dfs.protocol.tasks import map_concurrently
from dfs.runtime.urls import parse_url

CONNECTIONS = 16
SINGLES = 20_000  # A round. The first, which does not count, lets Java compile what it runs.
SINGLE_TARGETS = {"mkdir": 6_000, "stat": 22_000}
IDLE_PERCENT = 10
IDLE_WAIT_SECONDS = 10
BATCHED = 100_000
BATCHED_TARGET = 30_000


class _Connection(asyncio.Protocol):
    """Sends the next request whenever a reply has come. A subclass knows where a reply ends."""

    def __init__(self, requests: Iterator[bytes], replies: list[bytes]) -> None:
        self._requests, self._replies, self._reply = requests, replies, b""
        self.closed = asyncio.Event()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def _ask(self) -> None:
        self._reply = b""
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self._transport.close()


class _HttpConnection(_Connection):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._parser = transport, httptools.HttpResponseParser(self)
        self._ask()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self._reply += piece

    def on_message_complete(self) -> None:
        self._replies.append(self._reply)
        self._ask()


class _FramedConnection(_Connection):
    def __init__(self, hello: Hello, requests: Iterator[bytes], replies: list[bytes]) -> None:
        super().__init__(requests, replies)
        self._hello, self._is_greeted = hello, False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.write(frames.frame(encode(self._hello)))

    def data_received(self, data: bytes) -> None:
        self._reply += data
        header, body = self._reply[: frames.HEADER.size], self._reply[frames.HEADER.size :]
        if not body or len(body) < (declared := frames.parse_header(header))[0]:
            return
        frames.check_body(body, declared[1])
        if self._is_greeted:
            self._replies.append(body[CALL_NUMBER.size :])
        else:
            decode_reply(self._hello, body)
            self._is_greeted = True
        self._ask()


def _load(
    url: str,
    connect: Callable[..., _Connection],
    requests: list[bytes],
    is_right: Callable[[bytes], bool],
) -> float:
    where, waiting, bodies = parse_url(url), iter(requests), list[bytes]()

    async def converse(_: int) -> None:
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: connect(waiting, bodies), where.host, where.port
        )
        await connection.closed.wait()

    seconds = timed(
        lambda: uvloop.run(map_concurrently(range(CONNECTIONS), converse, limit=CONNECTIONS))
    )
    assert len(bodies) == len(requests), f"{url} hung up"
    for body in bodies:
        assert is_right(body), body
    return seconds


# Each way in makes the folders or looks them up, and returns the seconds that it took.


def _webhdfs(url: str, credentials: str, verb: str, folders: list[str]) -> float:
    method, op = ("PUT", "MKDIRS") if verb == "mkdir" else ("GET", "GETFILESTATUS")
    lines = (f"{method} /webhdfs/v1{path}?op={op}&{credentials}" for path in folders)

    def is_right(body: bytes) -> bool:
        reply = json.loads(body)
        return reply["boolean"] if verb == "mkdir" else reply["FileStatus"]["type"] == "DIRECTORY"

    head = "HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 0\r\n\r\n"
    return _load(url, _HttpConnection, [f"{line} {head}".encode() for line in lines], is_right)


def _native(cairn: Cairn, verb: str, folders: list[str]) -> float:
    hello = Hello(Credentials(cairn.token(), getpass.getuser()))
    calls: list[Request[Any]] = [
        MakeFolder(path, True, request_id=uuid.uuid4().hex) if verb == "mkdir" else Stat([path])
        for path in folders
    ]

    def is_right(body: bytes) -> bool:
        reply = decode_reply(calls[0], body)
        return reply is None if verb == "mkdir" else reply[0].is_folder

    requests = [frames.frame(CALL_NUMBER.pack(n) + encode(call)) for n, call in enumerate(calls)]
    return _load(cairn.config().url, partial(_FramedConnection, hello), requests, is_right)


def _library(fs: FileSystem, batch: int, verb: str, folders: list[str]) -> float:
    """One process, with 16 coroutines on one client, and so on one connection."""

    async def look(paths: Sequence[str]) -> None:
        assert all(found and found.is_folder for found in await fs.client.stat_all(paths))

    def make(paths: Sequence[str]) -> Awaitable[None]:
        return fs.client.mkdir(paths[0]) if batch == 1 else fs.client.mkdir_all(paths)

    batches = [folders[start : start + batch] for start in range(0, len(folders), batch)]
    work = make if verb == "mkdir" else look
    return timed(lambda: fs.run(map_concurrently(batches, work, limit=CONNECTIONS)))


def _wait_until_idle() -> None:
    """Wait out what the last contestant left running, such as a checkpoint or Java's compiler."""
    deadline = time.monotonic() + IDLE_WAIT_SECONDS
    while psutil.cpu_percent(0.3) > IDLE_PERCENT and time.monotonic() < deadline:
        pass


def _rates(
    bench: Bench, count: int, ways: dict[str, Callable[[str, list[str]], float]]
) -> Iterator[tuple[str, dict[str, float]]]:
    """For each verb, how many a second. Every round has new folders, which stat then looks up."""

    def one_round(name: str, verb: str, rounds: Iterator[int]) -> float:
        parent = f"/{name}/{next(rounds)}"
        _wait_until_idle()
        return ways[name](verb, [f"{parent}/{n // 1000}/{n}" for n in range(count)])

    for verb in ("mkdir", "stat"):
        seconds = bench.race(**{n: partial(one_round, n, verb, itertools.count()) for n in ways})
        yield verb, {name: count / seconds[name] for name in ways}


def single_calls(bench: Bench) -> None:
    """mkdir and stat one at a time on 16 connections, beside HDFS's WebHDFS."""
    with (
        bench.cluster() as cairn,
        cairn.connect() as fs,
        hdfs.running(bench.cache, bench.scratch) as peer,
    ):
        ways = {
            "native": partial(_native, cairn),
            "library": partial(_library, fs, 1),
            "gateway": partial(_webhdfs, cairn.report().gateway_url, f"delegation={cairn.token()}"),
            "hdfs": partial(_webhdfs, peer.web_url, f"user.name={getpass.getuser()}"),
        }
        for verb, rates in _rates(bench, SINGLES, ways):
            theirs = rates["hdfs"]
            figures = f"Cairn {rates['native']:,.0f}, {hdfs.NAME}'s WebHDFS {theirs:,.0f}"
            target = SINGLE_TARGETS[verb]
            is_met = rates["native"] >= target and rates["native"] > theirs
            report(f"{verb} a second", figures, target=f"{target:,}, and ahead", met=is_met)
            report("  from the Python library", f"{rates['library']:,.0f}")
            report("  through Cairn's WebHDFS gateway", f"{rates['gateway']:,.0f}")


def batched_calls(bench: Bench) -> None:
    """mkdir and stat in batches of 1,000, 16 at a time, from the Python library."""
    with bench.cluster() as cairn, cairn.connect() as fs:
        for verb, rates in _rates(bench, BATCHED, {"batches": partial(_library, fs, MAX_BATCH)}):
            rate, target = rates["batches"], f"{BATCHED_TARGET:,}"
            report(f"{verb} a second", f"{rate:,.0f}", target=target, met=rate >= BATCHED_TARGET)


BENCHMARKS = {"metadata": single_calls, "batches": batched_calls}
