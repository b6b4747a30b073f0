"""A network that delays, loses and repeats, and whose links can be cut in one direction.

What is sent over a cut link is held, as TCP would hold it, and arrives late when the link heals.
Messages are really encoded and decoded, so nodes never share an object.
"""

import asyncio
import contextlib
import functools
from collections import deque
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any, TypeVar

from dfs.protocol import frames
from dfs.protocol.auth import Credentials, authenticate
from dfs.protocol.checksums import block_checksums
from dfs.protocol.errors import Damaged, DfsError, Unreachable
from dfs.protocol.ports import Bytes, File, Routes, Stream
from dfs.protocol.requests import (
    Request,
    decode,
    decode_reply,
    encode,
    encode_reply,
    request_decoder,
)
from simulator.world.loop import Process, VirtualLoop

T = TypeVar("T")

_decoder = functools.cache(lambda kind: request_decoder([kind]))


class Fabric:
    """All the links between machines. A machine's name is its address and its URL."""

    def __init__(self, loop: VirtualLoop, rng: Random) -> None:
        self.loop = loop
        self.rng = rng
        self.loss = self.lateness = self.repetition = 0.0  # The chance of each, for one message.
        self.bugs: list[BaseException] = []
        self._cut: dict[tuple[str, str], list[Callable[[], None]]] = {}
        self._http: dict[str, tuple[Process, Routes, str]] = {}
        self._framed: dict[str, tuple[Process, Callable[[Stream], Awaitable[None]]]] = {}
        self._streams: dict[Process, dict[SimStream, None]] = {}

    def serve_http(self, process: Process, routes: Routes, token: str) -> None:
        self._http[process.name] = process, routes, token

    def serve_streams(self, process: Process, serve: Callable[[Stream], Awaitable[None]]) -> None:
        self._framed[process.name] = process, serve

    def cut(self, source: str, target: str) -> None:
        self._cut.setdefault((source, target), [])

    def heal(self, source: str, target: str) -> None:
        for arrive in self._cut.pop((source, target), []):
            self.carry(source, target, arrive)

    def heal_all(self) -> None:
        for link in list(self._cut):
            self.heal(*link)

    def hang_up(self, process: Process) -> None:
        """What the kernel does for a process that has died, if the machine has not."""
        for stream in list(self._streams.pop(process, ())):
            stream.end()

    def chance(self, probability: float) -> bool:
        return probability > 0 and self.rng.random() < probability

    def carry(self, source: str, target: str, arrive: Callable[[], None], extra: float = 0) -> None:
        if (held := self._cut.get((source, target))) is not None:
            return held.append(arrive)
        delay = self.rng.uniform(0, 8) if self.chance(self.lateness) else self.rng.random() / 1000
        return self.loop.outside(self.loop.now + delay + extra, arrive)

    def start(self, process: Process, work: Callable[[], Awaitable[object]]) -> None:
        """Run something in a process. Any error that escapes it is a bug, and fails the run."""

        async def watched() -> None:
            try:
                await work()
            except Exception as bug:
                if process.alive:
                    self.bugs.append(bug)

        process.spawn(watched())

    def deliver_call(
        self, url: str, request: Request[Any], body: bytes, who: Credentials, back: "_Reply"
    ) -> None:
        process, routes, token = self._http.get(url, (None, {}, ""))
        if not (process and process.alive):
            return back(None)

        async def answer() -> None:
            try:
                caller = authenticate(who, token)
                outcome = await routes[type(request)](decode(body, _decoder(type(request))), caller)
            except DfsError as error:
                outcome = error
            process.check_alive()
            back(encode_reply(outcome))

        return self.start(process, answer)

    def accept(self, caller: "SimStream", address: str) -> None:
        process, serve = self._framed.get(address, (None, None))
        if process and serve and process.alive:
            callee = SimStream(self, process, caller.process.name, caller.silence_seconds)
            caller.other, callee.other = callee, caller
            self.start(process, lambda: serve(callee))

    def streams_of(self, process: Process) -> dict["SimStream", None]:
        return self._streams.setdefault(process, {})


_Reply = Callable[[bytes | None], None]


class SimNetwork:
    def __init__(self, fabric: Fabric, process: Process) -> None:
        self._fabric = fabric
        self._process = process

    async def call(
        self, url: str, request: Request[T], credentials: Credentials, timeout_seconds: float
    ) -> T:
        fabric, here = self._fabric, self._process.name
        self._process.check_alive()
        replied: asyncio.Future[bytes | None] = fabric.loop.create_future()

        def back(body: bytes | None) -> None:
            if not fabric.chance(fabric.loss):
                fabric.carry(
                    url, here, lambda: None if replied.done() else replied.set_result(body)
                )

        deliver = functools.partial(fabric.deliver_call, url, request, encode(request), credentials)
        if not fabric.chance(fabric.loss):
            fabric.carry(here, url, lambda: deliver(back))
        if fabric.chance(fabric.repetition):
            fabric.carry(here, url, lambda: deliver(lambda _: None), fabric.rng.expovariate(1))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                if (body := await replied) is not None:
                    return decode_reply(request, body)
        raise Unreachable(f"cannot reach {url}")

    async def connect(self, address: str, silence_seconds: float) -> Stream:
        self._process.check_alive()
        stream = SimStream(self._fabric, self._process, address, silence_seconds)
        self._fabric.accept(stream, address)
        if not stream.other:
            stream.close()
            raise Unreachable(f"cannot reach {address}: connection refused")
        stream.is_caller = True
        return stream

    async def close(self) -> None:
        pass


class SimStream:
    def __init__(
        self, fabric: Fabric, process: Process, address: str, silence_seconds: float
    ) -> None:
        self._fabric = fabric
        self.process = process
        self._address = address
        self.silence_seconds = silence_seconds
        self.other: SimStream | None = None
        self.is_caller = False
        self._hello = b""
        self._on_the_way: deque[bytes | None] = deque()  # None ends the stream.
        self._arrived = bytearray()
        self._ended = False
        self._waiter: asyncio.Future[None] | None = None
        fabric.streams_of(process)[self] = None

    async def send(self, data: Bytes) -> None:
        self.process.check_alive()
        fabric = self._fabric
        if fabric.chance(fabric.loss):
            self.end()
        if self._ended:
            raise Unreachable(f"cannot reach {self._address}: connection reset")
        self._transmit(bytes(data))
        if self.is_caller and data[:2] == frames.MAGIC:
            if self._hello and fabric.chance(fabric.repetition):
                later = fabric.loop.now + fabric.rng.expovariate(1)
                fabric.loop.outside(later, self._repeat, bytes(data))
            self._hello = self._hello or bytes(data)

    async def receive_into(self, buffer: memoryview) -> None:
        while len(self._arrived) < len(buffer):
            if self._ended:
                raise Unreachable(f"{self._address} closed the connection")
            self._waiter = self._fabric.loop.create_future()
            timer = self._fabric.loop.call_later(self.silence_seconds, self._wake)
            before = len(self._arrived)
            await self._waiter
            timer.cancel()
            if len(self._arrived) == before and not self._ended:
                raise Unreachable(f"cannot reach {self._address}: it does not answer")
        buffer[:] = self._arrived[: len(buffer)]
        del self._arrived[: len(buffer)]

    async def send_range(self, file: File, offset: int, length: int) -> None:
        await self.send(data := file.read(offset, length))
        if len(data) < length:
            raise Damaged("the file is shorter than it should be")

    async def receive_range(
        self, file: File, offset: int, length: int, forward: Stream | None = None
    ) -> bytes:
        await self.receive_into(data := memoryview(bytearray(length)))
        file.write(offset, data)
        if forward:
            with contextlib.suppress(Unreachable):
                await forward.send(data)
        return block_checksums(data)

    def is_idle(self) -> bool:
        return not self._ended and not self._arrived

    def close(self) -> None:
        if self.process.alive:
            self.end()

    def end(self) -> None:
        self._fabric.streams_of(self.process).pop(self, None)
        if not self._ended:
            self._ended = True
            self._transmit(None)
            self._wake()

    def _transmit(self, data: bytes | None) -> None:
        if self.other:
            self.other._on_the_way.append(data)
            self._fabric.carry(self.process.name, self._address, self.other._arrive)

    def _arrive(self) -> None:
        """Whichever piece was carried, the oldest is the one delivered: TCP keeps its order."""
        data = self._on_the_way.popleft()
        self._ended |= data is None
        self._arrived += data or b""
        if data != b"":
            self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _repeat(self, request: bytes) -> None:
        """The same request once more, on a connection that nobody listens to."""
        ghost = SimStream(self._fabric, self.process, self._address, self.silence_seconds)
        self._fabric.accept(ghost, self._address)
        ghost._transmit(self._hello + request)
