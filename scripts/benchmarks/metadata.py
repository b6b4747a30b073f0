"""mkdir and stat, over 16 connections.

One load generator serves both systems. It sends requests that were written beforehand, one at a
time on each connection, and the replies are checked once the clock has stopped.
"""

import asyncio
import getpass
import itertools
import json
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

import httptools
import uvloop

from benchmarks import hdfs
from benchmarks.harness import Bench, Cairn, report, timed
from dfs.filesystem import FileSystem
from dfs.protocol.auth import Credentials
from dfs.protocol.messages.files import MAX_BATCH, MakeFolder, Stat
from dfs.protocol.requests import Request, decode_reply, encode
from dfs.protocol.tasks import map_concurrently
from dfs.runtime.http_client import parse_url
from dfs.runtime.network import CALL_PATH, credential_headers

CONNECTIONS = 16
SINGLES = 20_000  # A round. The first, which does not count, lets Java compile what it runs.
BATCHED = 100_000
BATCHED_TARGET = 30_000


class _Connection(asyncio.Protocol):
    def __init__(self, requests: Iterator[bytes], bodies: list[bytes]) -> None:
        self._requests, self._bodies, self._body = requests, bodies, b""
        self._parser = httptools.HttpResponseParser(self)
        self.closed = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._ask()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        self._bodies.append(self._body)
        self._body = b""
        self._ask()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def _ask(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self._transport.close()


def _load(url: str, requests: list[bytes], is_right: Callable[[bytes], bool]) -> float:
    where, waiting, bodies = parse_url(url), iter(requests), list[bytes]()

    async def converse(_: int) -> None:
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(waiting, bodies), where.host, where.port
        )
        await connection.closed.wait()

    seconds = timed(
        lambda: uvloop.run(map_concurrently(range(CONNECTIONS), converse, limit=CONNECTIONS))
    )
    assert len(bodies) == len(requests), "the server hung up"
    for body in bodies:
        assert is_right(body), body
    return seconds


def _written(line: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    fields = {"host": "127.0.0.1", "content-length": len(body), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body


# Each way in makes the folders or looks them up, and returns the seconds that it took.


def _webhdfs(url: str, credentials: str, verb: str, folders: list[str]) -> float:
    method, op = ("PUT", "MKDIRS") if verb == "mkdir" else ("GET", "GETFILESTATUS")
    lines = (f"{method} /webhdfs/v1{path}?op={op}&{credentials}" for path in folders)

    def is_right(body: bytes) -> bool:
        reply = json.loads(body)
        return reply["boolean"] if verb == "mkdir" else reply["FileStatus"]["type"] == "DIRECTORY"

    return _load(url, [_written(line, {}) for line in lines], is_right)


def _native(cairn: Cairn, verb: str, folders: list[str]) -> float:
    headers = credential_headers(Credentials(cairn.token(), getpass.getuser()))
    calls: list[Request[Any]] = [
        MakeFolder(path, True, request_id=uuid.uuid4().hex) if verb == "mkdir" else Stat([path])
        for path in folders
    ]
    line = f"POST {CALL_PATH}/{type(calls[0]).__name__}"

    def is_right(body: bytes) -> bool:
        reply = decode_reply(calls[0], body)
        return reply is None if verb == "mkdir" else reply[0].is_folder

    requests = [_written(line, headers, encode(call)) for call in calls]
    return _load(cairn.config().url, requests, is_right)


def _library(fs: FileSystem, batch: int, verb: str, folders: list[str]) -> float:
    """One process, with 16 coroutines on one client."""

    async def look(paths: Sequence[str]) -> None:
        assert all(found and found.is_folder for found in await fs.client.stat_all(paths))

    def make(paths: Sequence[str]) -> Awaitable[None]:
        return fs.client.mkdir(paths[0]) if batch == 1 else fs.client.mkdir_all(paths)

    batches = [folders[start : start + batch] for start in range(0, len(folders), batch)]
    work = make if verb == "mkdir" else look
    return timed(lambda: fs.run(map_concurrently(batches, work, limit=CONNECTIONS)))


def _rates(
    bench: Bench, count: int, ways: dict[str, Callable[[str, list[str]], float]]
) -> Iterator[tuple[str, dict[str, float]]]:
    """For each verb, how many a second. Every round has new folders, which stat then looks up."""

    def one_round(name: str, verb: str, rounds: Iterator[int]) -> float:
        parent = f"/{name}/{next(rounds)}"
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
            report(f"{verb} a second", figures, target="ahead", met=rates["native"] > theirs)
            report("  from the Python library", f"{rates['library']:,.0f}")
            report("  through Cairn's WebHDFS gateway", f"{rates['gateway']:,.0f}")


def batched_calls(bench: Bench) -> None:
    """mkdir and stat in batches of 1,000 on 16 connections, from the Python library."""
    with bench.cluster() as cairn, cairn.connect() as fs:
        for verb, rates in _rates(bench, BATCHED, {"batches": partial(_library, fs, MAX_BATCH)}):
            rate, target = rates["batches"], f"{BATCHED_TARGET:,}"
            report(f"{verb} a second", f"{rate:,.0f}", target=target, met=rate >= BATCHED_TARGET)


BENCHMARKS = {"metadata": single_calls, "batches": batched_calls}
