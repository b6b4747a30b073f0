"""File objects that work wherever Python's own do."""

import io
import warnings
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from dfs.client.client import Client
from dfs.client.loop_thread import LoopThread
from dfs.client.streamed_uploads import ChunkBuffer, StreamedUpload
from dfs.protocol.errors import DfsError
from dfs.protocol.messages.chunks import max_record_bytes
from dfs.protocol.messages.files import FileLayout, Status
from dfs.protocol.push import PushSource

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

T = TypeVar("T")

FIRST_WINDOW_BYTES = 128 << 10
MAX_WINDOW_BYTES = 8 << 20
WINDOWS_AHEAD = 3
APPEND_PIECE_BYTES = 4 << 20


class InputStream(io.RawIOBase):
    """Reads the file as it was when opened or last refreshed.

    The longer reading goes on without a seek, the more is fetched ahead.
    """

    mode = "rb"

    def __init__(self, background: LoopThread, client: Client, layout: FileLayout) -> None:
        self._background = background
        self._client = client
        self.layout = layout
        self.name = layout.status.path
        self._position = 0
        self._window = memoryview(b"")  # Fetched, from `_position` on.
        self._window_bytes = FIRST_WINDOW_BYTES
        self._ahead: deque[Future[memoryview]] = deque()
        self._asked_up_to = 0

    def refresh(self) -> None:
        """See what has been written since."""
        self.layout = self._background.run(self._client.locate(self.name))
        self._restart(self._position)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.layout.status.size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        if 0 <= position - self._position <= len(self._window):
            self._advance(position - self._position)
        else:
            self._restart(position)
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        if not self._window and self._position < self.layout.status.size:
            self._fetch(len(target))
        count = min(len(target), len(self._window))
        target[:count] = self._window[:count]
        self._advance(count)
        return count

    def readall(self) -> bytes:
        rest = max(self.layout.status.size - self._position, 0)
        data = self._background.run(self._client.read(self.layout, self._position, rest))
        self._restart(self._position + len(data))
        return data

    def close(self) -> None:
        if not self.closed and self._background.usable:
            self._restart(0)
        super().close()

    def _fetch(self, wanted: int) -> None:
        depth = WINDOWS_AHEAD if self._window_bytes == MAX_WINDOW_BYTES else 1
        while len(self._ahead) < depth and self._asked_up_to < self.layout.status.size:
            size = min(max(wanted, self._window_bytes), MAX_WINDOW_BYTES)
            work = self._client.read_view(self.layout, self._asked_up_to, size)
            self._ahead.append(self._background.submit(work))
            self._asked_up_to += size
        self._window_bytes = min(2 * self._window_bytes, MAX_WINDOW_BYTES)
        try:
            self._window = self._ahead.popleft().result()
        except BaseException:
            self._restart(self._position)
            raise

    def _advance(self, count: int) -> None:
        self._position, self._window = self._position + count, self._window[count:]

    def _restart(self, position: int) -> None:
        while self._ahead:
            self._ahead.pop().cancel()
        self._position = self._asked_up_to = position
        self._window, self._window_bytes = memoryview(b""), FIRST_WINDOW_BYTES


class _Output(io.BufferedIOBase):
    """After one failure every later call fails, so that a file with a gap never seems written."""

    def __init__(self, background: LoopThread, name: str, position: int) -> None:
        self._background = background
        self.name = name
        self._position = position
        self._failure: BaseException | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: "ReadableBuffer") -> int:
        self._check()
        view = memoryview(data).cast("B")
        self._take(view)
        self._position += len(view)
        return len(view)

    def _take(self, data: memoryview) -> None:
        raise NotImplementedError

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._background.run(work)
        except BaseException as error:
            self._failure = error
            raise

    def _check(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._failure:
            cause = str(self._failure).removeprefix(f"{self.name}: ") or "it was interrupted"
            raise DfsError(f"{self.name}: a write has failed: {cause}") from self._failure


class OutputStream(_Output):
    """The file appears, whole, at `close`. A failed write or `with` block leaves no trace."""

    mode = "wb"

    def __init__(self, background: LoopThread, stream: StreamedUpload) -> None:
        super().__init__(background, stream.path, 0)
        self._stream = stream
        self._buffer = ChunkBuffer(stream.file.chunk_size)

    def _take(self, data: memoryview) -> None:
        self._buffer.add(data, self._send)

    def _send(self, chunk: PushSource) -> None:
        self._run(self._stream.write_chunk(chunk))

    def end_chunk(self) -> None:
        """Send what has been written so far on its way, though that may make a short chunk."""
        self._check()
        if (chunk := self._buffer.take()).length:
            self._send(chunk)

    def close(self) -> None:
        if self.closed:
            return
        try:
            self._check()
            self._run(self._stream.finish(self._buffer.take()))
            super().close()
        finally:
            self.discard()

    def discard(self) -> None:
        """Close without storing anything."""
        self._buffer.take()
        if not self.closed:
            super().close()
            if self._background.usable:
                self._background.run(self._stream.abort())

    def abandon(self, error: BaseException) -> None:
        """Store nothing, and say so if `error` would let the program seem to have succeeded."""
        quiet = error.code in (0, None) if isinstance(error, SystemExit) else False
        was_open = not self.closed
        self.discard()
        if was_open and (quiet or isinstance(error, GeneratorExit)):
            why = f"{type(error).__name__} ended its `with` block; close it first"
            warnings.warn(f"{self.name} was not stored, since {why}", RuntimeWarning, 3)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close() if error is None else self.abandon(error)

    def __del__(self) -> None:
        """Whoever forgot to close it may as well have crashed halfway."""
        if not self.closed:
            io.BufferedIOBase.close(self)
            if self._background.usable:  # The collector may be running in the loop's own thread.
                self._background.submit(self._stream.abort())
            if not self._background.inherited:
                warnings.warn(f"{self.name} was never closed, so not stored", RuntimeWarning, 2)


class TextOutputStream(io.TextIOWrapper):
    """Text on an `OutputStream`. The usual wrapper would store the file after an error too."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert isinstance(self.buffer, OutputStream)
        self.close() if error is None else self.buffer.abandon(error)

    def __del__(self) -> None:
        pass


class AppendStream(_Output):
    """What has been flushed is durable and visible. It goes out as records, so other appenders'
    bytes can come between two flushes or two pieces of a few MiB, but never inside one."""

    mode = "ab"

    def __init__(self, background: LoopThread, client: Client, status: Status) -> None:
        super().__init__(background, status.path, status.size)
        self._pending = bytearray()
        self._client = client
        self._piece_bytes = min(APPEND_PIECE_BYTES, max_record_bytes(status.chunk_size))

    def _take(self, data: memoryview) -> None:
        for start in range(0, len(data), self._piece_bytes):
            piece = data[start : start + self._piece_bytes]
            if len(self._pending) + len(piece) > self._piece_bytes:
                self.flush()
            self._pending += piece

    def flush(self) -> None:
        self._check()
        piece, self._pending = self._pending, bytearray()
        if piece:
            offset = self._run(self._client.record_append(self.name, piece))
            self._position = max(self._position, offset + len(piece))
