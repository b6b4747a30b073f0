"""Block checksums (GFS 5.2): a CRC32C for each 64 KiB, made by the writer, checked by the reader.

The checksums of consecutive blocks are packed into one `bytes`, four to a block. The last block
may be short; because a CRC can be continued, appending to it needs no read of what is there.
"""

from crc32c import crc32c

BLOCK_BYTES = 64 << 10
_WIDTH = 4


def block_checksums(data: bytes | bytearray | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(
        # A block takes 3 microseconds; handing the GIL over would take longer.
        crc32c(view[start : start + BLOCK_BYTES], gil_release_mode=0).to_bytes(_WIDTH)
        for start in range(0, len(view), BLOCK_BYTES)
    )


def extended(checksums: bytes, length: int, more: bytes | bytearray | memoryview) -> bytes:
    """The checksums of `length` bytes followed by `more`."""
    room = -length % BLOCK_BYTES
    if room:
        tail = crc32c(more[:room], int.from_bytes(checksums[-_WIDTH:]))
        checksums = checksums[:-_WIDTH] + tail.to_bytes(_WIDTH)
    return checksums + block_checksums(memoryview(more)[room:])


def covering(checksums: bytes, start: int, end: int) -> bytes:
    """The checksums of the blocks that hold bytes `start` to `end`."""
    return checksums[start // BLOCK_BYTES * _WIDTH : block_end(end) // BLOCK_BYTES * _WIDTH]


def mismatches(expected: bytes, actual: bytes) -> list[int]:
    """Where the blocks that differ begin, in bytes."""
    if expected == actual:
        return []
    return [
        at // _WIDTH * BLOCK_BYTES
        for at in range(0, max(len(expected), len(actual)), _WIDTH)
        if expected[at : at + _WIDTH] != actual[at : at + _WIDTH]
    ]


def block_start(offset: int) -> int:
    return offset - offset % BLOCK_BYTES


def block_end(offset: int) -> int:
    return offset + -offset % BLOCK_BYTES
