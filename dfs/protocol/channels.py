"""Calls over framed TCP, the transport for everything that carries file data.

A connection opens with a `Hello` that holds the token, then carries one call at a time. A call is
a request frame and a reply frame; either side may put further frames or raw bytes between them.
An empty frame means "still working", so silence means a dead peer, however slow its disk. A server
sends those only while it is getting somewhere: if its disk hangs, it sends an error.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from dfs.protocol import frames
from dfs.protocol.auth import Credentials, authenticate
from dfs.protocol.errors import DfsError, ProtocolError, Unreachable, as_dfs_error
from dfs.protocol.ports import Host, Stream
from dfs.protocol.requests import (
    Peer,
    Request,
    decode,
    decode_reply,
    encode,
    encode_reply,
    request_decoder,
    tag_of,
)
from dfs.protocol.tasks import cancel
from dfs.protocol.tracing import followed

T = TypeVar("T")

MAX_HELLO_BYTES = 4096
MAX_IDLE_CHANNELS_PER_PEER = 16
MAX_SIGNS_OF_LIFE = 600  # One each heartbeat, so ten minutes' worth with the default timers.
IDLE_SECONDS = 300.0

Handlers = Mapping[type, Callable[[Any, "Channel"], Awaitable[object]]]


class Hello(Request[None], tag="Hello"):
    credentials: Credentials
    server: str  # Ports change hands across restarts, so the caller says whom it expects.


class Channel:
    """A stream, seen as frames."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.credentials: Credentials | None = None  # Those in its `Hello`.

    async def send(self, request: Request[Any]) -> None:
        await self.stream.send(frames.frame(encode(request.traced())))

    async def reply(self, outcome: object) -> None:
        await self.stream.send(frames.frame(encode_reply(outcome)))

    async def receive(self, max_bytes: int = frames.MAX_BODY_BYTES) -> bytes:
        header = await self.receive_bytes(frames.HEADER.size)
        length, checksum = frames.parse_header(header, max_bytes)
        return frames.check_body(await self.receive_bytes(length), checksum)

    async def receive_bytes(self, length: int) -> bytes:
        buffer = bytearray(length)
        await self.stream.receive_into(memoryview(buffer))
        return bytes(buffer)

    async def reply_to(self, request: Request[T]) -> T:
        while not (body := await self.receive()):
            pass
        return decode_reply(request, body)

    async def call(self, request: Request[T]) -> T:
        await self.send(request)
        return await self.reply_to(request)


class Channels:
    """The calling side: connections to peers, kept for reuse, up to `max_idle` in all."""

    def __init__(self, host: Host, max_idle: int | None = None) -> None:
        self._host = host
        self._max_idle = max_idle
        self._idle: defaultdict[Peer, list[Channel]] = defaultdict(list)

    async def call(self, peer: Peer, request: Request[T]) -> T:
        async with self.open(peer) as channel:
            return await channel.call(request)

    @contextlib.asynccontextmanager
    async def open(self, peer: Peer, *, slack: float = 1.0) -> AsyncIterator[Channel]:
        """Borrow a channel. After an error nobody knows what is left in it, so it is closed.

        `slack` stretches the wait for a peer that passes bytes on to others, so that the one
        nearest to a stalled server notices first and can name it.
        """
        channel = self._reuse(peer) or await self._connect(peer)
        channel.stream.silence_seconds = self._host.timers.silence_seconds * slack
        try:
            yield channel
        except BaseException as error:
            channel.stream.close()
            # The idle ones may be as dead, and each would take a whole timeout to find out.
            while isinstance(error, Unreachable) and self._idle[peer]:
                self._idle[peer].pop().stream.close()
            raise
        if len(self._idle[peer]) < MAX_IDLE_CHANNELS_PER_PEER:
            self._idle[peer].append(channel)
        else:
            channel.stream.close()
        if self._max_idle and sum(map(len, self._idle.values())) > self._max_idle:
            max(self._idle.values(), key=len).pop(0).stream.close()

    def close(self) -> None:
        for channels in self._idle.values():
            for channel in channels:
                channel.stream.close()
        self._idle.clear()

    def _reuse(self, peer: Peer) -> Channel | None:
        while self._idle[peer]:
            channel = self._idle[peer].pop()
            if channel.credentials == self._host.credentials and channel.stream.is_idle():
                return channel
            channel.stream.close()
        return None

    async def _connect(self, peer: Peer) -> Channel:
        host = self._host
        channel = Channel(await host.network.connect(peer.address, host.timers.silence_seconds))
        channel.credentials = host.credentials
        try:
            await channel.call(Hello(host.credentials, peer.id))
        except BaseException:
            channel.stream.close()
            raise
        return channel


class ChannelServer:
    """The answering side. What a handler in `routes` returns is sent as the reply. One in
    `senders` has the channel to itself, and sends its own reply and the raw bytes after it."""

    def __init__(self, host: Host, routes: Handlers, senders: Handlers) -> None:
        self._host = host
        self._routes = {kind: followed(host, handler) for kind, handler in routes.items()}
        self._senders = {kind: followed(host, handler) for kind, handler in senders.items()}
        self._requests = request_decoder([*routes, *senders])
        self._hellos = request_decoder([Hello])
        # Surrounds each call, given its name. It may turn the call away.
        self.around: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext
        # Raises if the node's work has come to a stand, so that callers need not wait for it.
        self.check_progress: Callable[[], None] = lambda: None

    async def serve(self, stream: Stream) -> None:
        """Answer calls until the caller leaves or one fails."""
        channel = Channel(stream)
        try:
            credentials = await self._greet(channel)
            while True:
                stream.silence_seconds = IDLE_SECONDS
                request = decode(await channel.receive(), self._requests)
                stream.silence_seconds = self._host.timers.silence_seconds
                authenticate(credentials, self._host.credentials.token)  # It may have been retired.
                with self.around(tag_of(request)):
                    if sender := self._senders.get(type(request)):
                        await sender(request, channel)
                    else:
                        await self._answer(request, channel)
        except OSError as error:
            if isinstance(error, ProtocolError):
                self._host.events.emit("connection refused", str(error))
            with contextlib.suppress(Unreachable):
                await channel.reply(as_dfs_error(error))
        finally:
            stream.close()

    async def _answer(self, request: Request[Any], channel: Channel) -> None:
        """Once begun, the work is finished even if the caller has left."""
        loop, delay = asyncio.get_running_loop(), self._host.timers.silence_seconds / 3
        signs: list[asyncio.Task[None]] = []
        timer = loop.call_later(
            delay, lambda: signs.append(loop.create_task(self._show_life(channel)))
        )
        try:
            outcome = await self._routes[type(request)](request, channel)
        finally:
            timer.cancel()
            await cancel(*signs)
        await channel.reply(outcome)

    async def _show_life(self, channel: Channel) -> None:
        with contextlib.suppress(Unreachable):
            for _ in range(MAX_SIGNS_OF_LIFE):
                try:
                    self.check_progress()
                except DfsError as error:
                    await channel.reply(error)
                    channel.stream.close()  # A caller that is still sending notices only this.
                    return
                await channel.stream.send(frames.frame(b""))
                await asyncio.sleep(self._host.timers.heartbeat_seconds)

    async def _greet(self, channel: Channel) -> Credentials:
        channel.stream.silence_seconds = self._host.timers.silence_seconds
        try:
            async with asyncio.timeout(
                self._host.timers.silence_seconds
            ):  # Even for one that trickles in.
                hello = decode(await channel.receive(MAX_HELLO_BYTES), self._hellos)
        except TimeoutError:
            raise Unreachable(f"{self._host.name} waited too long for a greeting") from None
        assert isinstance(hello, Hello)
        authenticate(hello.credentials, self._host.credentials.token)
        if hello.server != self._host.name:
            raise Unreachable(f"{hello.server}'s old address now belongs to {self._host.name}")
        await channel.reply(None)
        return hello.credentials
