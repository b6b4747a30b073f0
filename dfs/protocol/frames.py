"""Frames: how messages are cut out of a TCP stream. No sockets here, only bytes.

    "CN" | protocol version (2) | body length (4) | CRC32C of the body (4) | body

The header is judged before the body is read, so nonsense never causes a large allocation. It
is the same in every protocol version, so that any two releases can tell that they differ.
"""

import struct

from crc32c import crc32c

from dfs.protocol.errors import ProtocolError
from dfs.protocol.records import record_header
from dfs.protocol.requests import PROTOCOL_VERSION, version_mismatch

MAGIC = b"CN"
_PROTOCOL = MAGIC + PROTOCOL_VERSION.to_bytes(2)
HEADER = struct.Struct(">2sHII")  # Those two, and then the header of a record (`records.py`).
MAX_BODY_BYTES = 24 << 20  # The largest record is 16 MiB; bulk data travels outside frames.


def frame(body: bytes) -> bytes:
    return _PROTOCOL + record_header(body) + body


def parse_header(header: bytes, max_body_bytes: int = MAX_BODY_BYTES) -> tuple[int, int]:
    """Return the length and the checksum of the body that follows."""
    magic, version, length, checksum = HEADER.unpack(header)
    if header.startswith(b"HTTP/"):
        raise ProtocolError(
            f"it answers only HTTP, as a namenode of protocol version 1 does, and this is version "
            f"{PROTOCOL_VERSION}; check the URL, and run the same release of Cairn on both sides"
        )
    if magic != MAGIC:
        raise ProtocolError("malformed frame: this port speaks Cairn's framed protocol")
    if version != PROTOCOL_VERSION:
        raise version_mismatch(version)
    if length > max_body_bytes:
        raise ProtocolError(f"frame of {length} bytes is over the limit of {max_body_bytes}")
    return length, checksum


def check_body(body: bytes, checksum: int) -> bytes:
    if crc32c(body) != checksum:
        raise ProtocolError("malformed frame: its checksum does not match")
    return body
