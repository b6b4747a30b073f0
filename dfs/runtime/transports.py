"""A stream on one of asyncio's transports, for the ports that frames share with uvicorn.

Which of the two a caller speaks shows only in its first bytes, after any TLS handshake. uvicorn can
take over a transport at that point, but not a socket, so these ports cannot use `streams.py`.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable
from typing import cast

from dfs.protocol.cheap_tasks import Wakeup
from dfs.protocol.errors import Unreachable
from dfs.protocol.ports import Bytes
from dfs.protocol.timers import Timers
from dfs.runtime.sockets import unreachable

MAX_UNREAD_BYTES = 256 << 10  # With more than this waiting, the rest is left in the kernel.
WRITE_BYTES = 256 << 10  # The other end must take this much in every `silence_seconds`.


class TransportStream(asyncio.Protocol):
    """A `MessageStream` that the event loop feeds, through the methods of `asyncio.Protocol`."""

    def __init__(self, address: str = "the caller") -> None:
        self.address = address
        self.silence_seconds = Timers().silence_seconds
        self._unread: deque[bytes] = deque()
        self._unread_bytes = 0
        self._is_reading = True
        self._news = Wakeup()  # Bytes have arrived, or the connection has ended.
        self._may_write = asyncio.Event()
        self._may_write.set()
        self._ended = asyncio.Event()

    async def send(self, data: Bytes) -> None:
        for start in range(0, len(data), WRITE_BYTES):
            if self._transport.is_closing():
                raise self._closed()
            self._transport.write(data[start : start + WRITE_BYTES])
            if not self._may_write.is_set():
                await self._within_silence(self._may_write.wait())

    async def receive_available(self) -> bytes:
        while not self._unread:
            await self._expect_news()
        return self._next_piece()

    async def receive_into(self, buffer: memoryview) -> None:
        while buffer:
            while not self._unread:
                await self._within_silence(self._expect_news())
            piece = self._next_piece()
            count = min(len(piece), len(buffer))
            buffer[:count] = piece[:count]
            buffer = buffer[count:]
            self._put_back(piece[count:])

    async def peek(self, length: int) -> bytes:
        """The next bytes, which will still be delivered."""
        await self.receive_into(buffer := memoryview(bytearray(length)))
        self._put_back(start := bytes(buffer))
        return start

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """Give the connection to another protocol, with all that has arrived and not been read."""
        if self._transport.is_closing():
            raise self._closed()
        self._transport.set_protocol(protocol)
        self._transport.resume_reading()
        protocol.connection_made(self._transport)
        protocol.data_received(b"".join(self._unread))
        self._unread.clear()

    def close(self) -> None:
        self._unread.clear()
        self._transport.close()

    async def finish(self) -> None:
        """Close, and give the other end a little time to take what has yet to be sent."""
        self.close()
        with contextlib.suppress(Unreachable):
            await self._within_silence(self._ended.wait())

    def abort(self) -> None:
        self._transport.abort()

    def _next_piece(self) -> bytes:
        piece = self._unread.popleft()
        self._unread_bytes -= len(piece)
        if not self._is_reading and not self._unread and not self._transport.is_closing():
            self._is_reading = True
            self._transport.resume_reading()
        return piece

    def _put_back(self, piece: bytes) -> None:
        if piece:
            self._unread.appendleft(piece)
            self._unread_bytes += len(piece)

    def _expect_news(self) -> Awaitable[None]:
        if self._ended.is_set():
            raise self._closed()
        return self._news.wait()

    async def _within_silence(self, event: Awaitable[object]) -> None:
        try:
            async with asyncio.timeout(self.silence_seconds):
                await event
        except TimeoutError as error:
            raise unreachable(self.address, error) from None

    def _closed(self) -> Unreachable:
        return Unreachable(f"{self.address} closed the connection")

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        self._news.wake()
        if self._unread_bytes > MAX_UNREAD_BYTES and self._is_reading:
            self._is_reading = False
            self._transport.pause_reading()

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
        self._may_write.set()
        self._news.wake()
