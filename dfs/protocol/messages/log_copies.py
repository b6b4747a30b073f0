"""The requests by which the namenode keeps copies of its operation log on chunkservers (GFS 2.6.3).

A chunkserver has at most one copy for each epoch. Each request that changes one has a `serial`
number, which rises within an epoch, so that a request that arrives late can be refused.
"""

from typing import Literal

import msgspec

from dfs.protocol.messages.chunks import SessionToken
from dfs.protocol.requests import Request

LOG_PIECE_BYTES = 4 << 20


class WriteLogCopy(Request[None], tag="WriteLogCopy"):
    """Namenode to chunkserver: add these bytes to your copy of the log, or to a draft of a new one.

    The step "draft" adds to the draft, and "finish" adds its last bytes and makes it this epoch's
    copy. "extend" adds to that copy. Those last two are synced before they are answered.
    """

    session_token: SessionToken
    step: Literal["draft", "finish", "extend"]
    offset: int
    data: bytes
    serial: int = 0
    log_position: int = 0  # For the server to remember as seen. With 0 it keeps the one it has.


class LogCopyEnd(msgspec.Struct):
    """Where one epoch's copy of the log ends."""

    epoch: int
    size_bytes: int
    last_record: bytes  # It says how far the copy reaches.


class ReadLogCopyEnds(Request[list[LogCopyEnd]], tag="ReadLogCopyEnds"):
    """A namenode that has just started, to a chunkserver: how far do your intact copies reach?"""


class ResumeLogCopy(Request[None], tag="ResumeLogCopy"):
    """Namenode to chunkserver: make an earlier epoch's copy this epoch's, so it can be extended."""

    session_token: SessionToken
    epoch: int
    serial: int


class DropLogCopies(Request[None], tag="DropLogCopies"):
    """Namenode to chunkserver: delete your copies of the log, except that of the epoch `keep`."""

    session_token: SessionToken
    keep: int | None
    serial: int = 0


class ListLogCopies(Request[list[int]], tag="ListLogCopies"):
    """Namenode to chunkserver, for a restore: of which epochs do you have a copy of the log?"""


class ReadLogCopy(Request[bytes], tag="ReadLogCopy"):
    """Namenode to chunkserver, for a restore: send a piece of this copy, or nothing at its end."""

    epoch: int
    offset: int
