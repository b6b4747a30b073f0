"""Journals: files that only grow, one checksummed record at a time.

    body length (4) | CRC32C of the body (4) | CRC32C of those 8 bytes (4) | body | 0xFF

Replicas, copies of the operation log, backups and the job master all use this format. It is the
record of `records.py`, with two additions that let a reader tell a crash from damage:

- A last record that is cut off was never acknowledged, and is dropped. The header has its own
  checksum so that a damaged length cannot pass for such a cut.
- Some file systems pad an interrupted write with zeros, so a record's last byte is never zero.

A whole record with a bad checksum is damage, and is reported. The exception is a last record with a
sector of zeros in it: the crash came when the disk had written a later sector, but not that one.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from crc32c import crc32c

from dfs.protocol.records import RECORD_HEADER, matches_header, record_header

SECTOR_BYTES = 512  # The least that a disk writes whole or not at all.
_CHECKED_HEADER_BYTES = RECORD_HEADER.size + 4  # The header, and the checksum of the header.
_PIECE_BYTES = 1 << 20
_END = b"\xff"


class JournalContents(NamedTuple):
    """The good records of a journal, and whether damage follows them."""

    records: list[bytes]
    length: int  # Where the last good record ends, and so where the next one goes.
    damaged: bool


def encode_record(body: bytes) -> bytes:
    return _with_checksum(record_header(body)) + body + _END


def read_records(data: bytes) -> JournalContents:
    """Return the records up to the end, the first cut or the first damage."""
    data = data.rstrip(b"\0")
    records: list[bytes] = []
    position = 0
    while position + _CHECKED_HEADER_BYTES <= len(data):
        if not _is_header(data, position):
            return JournalContents(records, position, damaged=not _is_torn(data, position))
        header = data[position : position + RECORD_HEADER.size]
        length, _ = RECORD_HEADER.unpack(header)
        end = position + _CHECKED_HEADER_BYTES + length
        if end >= len(data):
            break
        body = data[end - length : end]
        if not matches_header(body, header) or data[end : end + 1] != _END:
            return JournalContents(records, position, damaged=not _is_torn(data, position))
        records.append(body)
        position = end + 1
    return JournalContents(records, position, damaged=False)


def last_record(read: Callable[[int, int], bytes], size_bytes: int) -> bytes | None:
    """The record that a journal ends with, if every record in it is whole.

    `read` gives the journal's bytes by offset and length, so a large one need not be in memory.
    """
    last, position, length = None, 0, _PIECE_BYTES
    while position < size_bytes:
        contents = read_records(read(position, length))
        if contents.records:
            last, position = contents.records[-1], position + contents.length
        elif contents.damaged or position + length >= size_bytes:
            return None
        else:
            length *= 2  # The next record is longer than a piece.
    return last


def _with_checksum(header: bytes) -> bytes:
    return header + crc32c(header).to_bytes(4)


def _is_header(data: bytes, position: int) -> bool:
    found = data[position : position + _CHECKED_HEADER_BYTES]
    return found == _with_checksum(found[: RECORD_HEADER.size])


def _is_torn(data: bytes, start: int) -> bool:
    """Whether a crash explains a bad record: it has a sector of zeros, and no record follows."""
    boundaries = range(start + SECTOR_BYTES - start % SECTOR_BYTES, len(data), SECTOR_BYTES)
    pieces = (data[begin:end] for begin, end in itertools.pairwise([start, *boundaries]))
    if all(map(any, pieces)):
        return False
    return not any(_is_header(data, later) for later in range(start + 1, len(data)))
