"""The checksummed record: how Cairn marks off one body of bytes from the next.

    body length (4) | CRC32C of the body (4) | body

Map output and the pipe from the checkpoint's child process are plain series of these. Two formats
put more around the same header, because they have more to tell apart. A network frame
(`frames.py`) says first which protocol it speaks. A journal (`journal.py`) has to tell a write that
a crash cut short from damage, so it adds a checksum of the header and an end mark.
"""

import struct
from collections.abc import Callable

from crc32c import crc32c

from dfs.protocol.errors import Damaged

RECORD_HEADER = struct.Struct(">II")


def record_header(body: bytes) -> bytes:
    return RECORD_HEADER.pack(len(body), crc32c(body))


def matches_header(body: bytes, header: bytes) -> bool:
    """Whether the body has the length and the checksum that the header gives."""
    return record_header(body) == header


def read_record(read: Callable[[int], bytes]) -> bytes | None:
    """The body of the next record in a series, or None at the end of the series.

    An empty body counts as damage, since eight zero bytes would otherwise pass for a record.
    """
    if not (header := read(RECORD_HEADER.size)):
        return None
    body = read(RECORD_HEADER.unpack(header)[0]) if len(header) == RECORD_HEADER.size else b""
    if not body or not matches_header(body, header):
        raise Damaged("a record is cut off or does not match its checksum")
    return body
