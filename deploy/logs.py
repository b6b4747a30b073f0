"""A node's log: its events, and whatever Python's `logging` is told.

The log may lie on the very disk that has gone bad, and that must not stop the node. So a thread
writes it, and what cannot be written is dropped and counted.
"""

import asyncio
import atexit
import contextlib
import errno
import logging.handlers
import queue
import sys
import threading
import time

LOG_BYTES = 10 << 20
OLD_LOGS = 2
MAX_WAITING_RECORDS = 10_000
FINISH_SECONDS = 2.0
BATCH_SECONDS = 0.02  # The least time between two records of events.
BAD_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class _DatedLinesFormatter(logging.Formatter):
    """Puts the time before every line of a record, since one record holds many events."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        when = self.formatTime(record)
        return "\n".join(f"{when} {line}" for line in record.message.split("\n"))


class _LogFile(logging.handlers.RotatingFileHandler):
    """A rotated file that is opened again after a failure, and reports that to its caller."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "a", LOG_BYTES, OLD_LOGS, "utf-8", delay=True)
        try:
            self.stream = self._open()
        except OSError as error:
            if error.errno not in BAD_DISK_ERRNOS:  # A wrong path should stop the start.
                raise

    def handleError(self, record: logging.LogRecord) -> None:
        if isinstance(sys.exception(), OSError) and self.stream:
            stream, self.stream = self.stream, None
            with contextlib.suppress(OSError):
                stream.close()
        raise  # The handler calls this while it handles the error.


class _BackgroundHandler(logging.Handler):
    """Passes records to a thread, which writes them with another handler."""

    def __init__(self, target: logging.Handler) -> None:
        super().__init__()
        self._target = target
        self._waiting: queue.Queue[logging.LogRecord | threading.Event] = queue.Queue(
            MAX_WAITING_RECORDS
        )
        self._lost = 0
        threading.Thread(target=self._write_forever, name="cairn-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._waiting.put_nowait(record)
        except queue.Full:
            self._lost += 1

    def finish(self) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(written := threading.Event())
            written.wait(FINISH_SECONDS)

    def _write_forever(self) -> None:
        while True:
            if isinstance(record := self._waiting.get(), threading.Event):
                record.set()
                continue
            try:
                if self._lost:
                    gap = f"records that could not be written to this log: {self._lost}"
                    self._target.emit(logging.makeLogRecord({"msg": gap}))
                    self._lost = 0
                self._target.emit(record)
            except Exception:
                self._lost += 1


_node_logs: list["NodeLog"] = []


@atexit.register
def finish() -> None:
    """Give the records that wait a moment to be written. A forked node must call this itself."""
    for log in _node_logs:
        log.flush()
    for handler in logging.root.handlers:
        if isinstance(handler, _BackgroundHandler):
            handler.finish()


class NodeLog:
    """Writes a node's events to a file, or to stderr.

    Events that come close together are written as one record, because a record costs more than
    most of the changes that it tells of.
    """

    def __init__(self, path: str | None) -> None:
        handler = _LogFile(path) if path else logging.StreamHandler()
        handler.setFormatter(_DatedLinesFormatter())
        logging.basicConfig(handlers=[_BackgroundHandler(handler)])
        self._logger = logging.getLogger("cairn")
        self._logger.setLevel(logging.INFO)
        self._unwritten: list[object] = []
        self._written_at = -BATCH_SECONDS
        _node_logs.append(self)

    def add(self, event: object) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # It comes from another thread.
            self._logger.info(event)
        else:
            if not self._unwritten:
                loop.call_later(self._written_at + BATCH_SECONDS - time.monotonic(), self.flush)
            self._unwritten.append(event)

    def flush(self) -> None:
        events, self._unwritten, self._written_at = self._unwritten, [], time.monotonic()
        if events:
            self._logger.info("\n".join(map(str, events)))
