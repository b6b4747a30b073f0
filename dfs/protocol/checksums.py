"""Block checksums (GFS 5.2): a CRC32C for each 64 KiB, made by the writer, checked by the reader.

The checksums of consecutive blocks are packed into one `bytes`, four to a block. The last block
may be short; because a CRC can be continued, appending to it needs no read of what is there.
"""

from crc32c import crc32c

BLOCK_BYTES = 64 << 10
_CHECKSUM_BYTES = 4


def block_checksums(data: bytes | bytearray | memoryview) -> bytes:
    """The checksums of bytes that begin at the start of a block."""
    view = memoryview(data)
    return b"".join(
        # A block takes 3 microseconds, which is less than releasing the GIL would take.
        crc32c(view[start : start + BLOCK_BYTES], gil_release_mode=0).to_bytes(_CHECKSUM_BYTES)
        for start in range(0, len(view), BLOCK_BYTES)
    )


def extended(checksums: bytes, length: int, more: bytes | bytearray | memoryview) -> bytes:
    """Given the checksums of `length` bytes, those of the same bytes followed by `more`."""
    room = -length % BLOCK_BYTES
    if room:
        tail = crc32c(more[:room], int.from_bytes(checksums[-_CHECKSUM_BYTES:]))
        checksums = checksums[:-_CHECKSUM_BYTES] + tail.to_bytes(_CHECKSUM_BYTES)
    return checksums + block_checksums(memoryview(more)[room:])


def covering(checksums: bytes, start: int, end: int) -> bytes:
    """Out of a chunk's checksums, those of the blocks that hold bytes `start` to `end`."""
    return checksums[
        start // BLOCK_BYTES * _CHECKSUM_BYTES : block_end(end) // BLOCK_BYTES * _CHECKSUM_BYTES
    ]


def mismatches(expected: bytes, actual: bytes) -> list[int]:
    """The offset in bytes of each block whose two checksums differ."""
    if expected == actual:
        return []
    return [
        at // _CHECKSUM_BYTES * BLOCK_BYTES
        for at in range(0, max(len(expected), len(actual)), _CHECKSUM_BYTES)
        if expected[at : at + _CHECKSUM_BYTES] != actual[at : at + _CHECKSUM_BYTES]
    ]


def block_start(offset: int) -> int:
    """The offset, rounded down to a whole block."""
    return offset - offset % BLOCK_BYTES


def block_end(offset: int) -> int:
    """The offset, rounded up to a whole block."""
    return offset + -offset % BLOCK_BYTES
