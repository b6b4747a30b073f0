"""Many calls at once on one connection, which is then called a shared connection.

After the greeting, the body of every frame is a call's number and then a message:

    call number (8) | a request, or the reply to the request of that number

The caller chooses the numbers, and replies come in the order in which they are ready. No call
writes to the stream itself. It leaves its frame with one sending task, so a call that is cancelled
cannot leave half a frame behind. `call_client.py` and `call_server.py` are the two ends.
"""

import struct

from dfs.protocol import frames
from dfs.protocol.cheap_tasks import Wakeup
from dfs.protocol.errors import ProtocolError
from dfs.protocol.ports import MessageStream

CALL_NUMBER = struct.Struct(">Q")
MAX_CALLS_IN_FLIGHT = 256  # On one connection.
MAX_REQUEST_BYTES = frames.MAX_BODY_BYTES - CALL_NUMBER.size
MAX_REPLY_BYTES = 1 << 30  # The locations of a file with very many chunks are one reply.


class Outbox:
    """The frames that wait to be sent on a shared connection. Those that gather go in one write."""

    def __init__(self) -> None:
        self._frames: list[bytes] = []
        self._filled = Wakeup()
        self._sent = Wakeup()
        self.unsent_bytes = 0

    def put(self, number: int, message: bytes) -> None:
        self._frames.append(frame := frames.frame(CALL_NUMBER.pack(number) + message))
        self.unsent_bytes += len(frame)
        self._filled.wake()

    async def send_forever(self, stream: MessageStream) -> None:
        while True:
            if not self._frames:
                await self._filled.wait()
            data, self._frames = b"".join(self._frames), []
            await stream.send(data)
            self.unsent_bytes -= len(data)
            self._sent.wake()
            del data  # It can be large, and the next frame can be long in coming.

    async def wait_until_at_most(self, unsent_bytes: int) -> None:
        while self.unsent_bytes > unsent_bytes:
            await self._sent.wait()


class Inbox:
    """The frames that arrive on a shared connection. One read may bring many, or a part of one."""

    def __init__(self, stream: MessageStream, max_message_bytes: int) -> None:
        self._stream = stream
        self._max_body_bytes = CALL_NUMBER.size + max_message_bytes
        self._data = b""
        self._offset = 0  # Where in `_data` the next frame begins.

    async def get(self) -> tuple[int, bytes]:
        """The next call number and message. Only silence within a frame counts as a stall."""
        if not self._data:
            self._data = await self._stream.receive_available()
        if (start := self._offset + frames.HEADER.size) > len(self._data):
            await self._receive_up_to(start)
        header = self._data[self._offset : start]
        length, checksum = frames.parse_header(header, self._max_body_bytes)
        if (end := start + length) > len(self._data):
            await self._receive_up_to(end)
        body, self._offset = frames.check_body(self._data[start:end], checksum), end
        if end == len(self._data):  # It can be large, and the next frame can be long in coming.
            self._data, self._offset = b"", 0
        if length < CALL_NUMBER.size:
            raise ProtocolError("malformed frame: it has no call number")
        return CALL_NUMBER.unpack_from(body)[0], body[CALL_NUMBER.size :]

    async def _receive_up_to(self, end: int) -> None:
        rest = bytearray(end - len(self._data))
        await self._stream.receive_into(memoryview(rest))
        self._data += rest
