"""The hashes by which files are compared: SHA-256, and the ETags of S3.

S3 gives most objects an ETag that is the MD5 of their bytes or, for one sent in parts, the MD5 of
the parts' MD5s, a dash and their number. If that can be worked out from the bytes at hand, the
object need not be read. An ETag that differs proves nothing, since an encrypted
object has another kind.
"""

import hashlib
import re

from dfs.transfer.stores.remote import part_bytes
from dfs.transfer.stores.store import StoreEntry

USUAL_PART_BYTES = [mebibytes << 20 for mebibytes in (5, 8, 16, 50, 64, 128)]
ONE_PART = 1 << 62  # The part size that stands for an object which was not sent in parts.


class Digest:
    """Hashes a stream of bytes, and works out the ETag that each of `part_sizes` would give."""

    def __init__(self, part_sizes: list[int]) -> None:
        self.sha256 = hashlib.sha256()
        self.size = 0
        self._parts: dict[int, list[hashlib._Hash]] = {size: [] for size in part_sizes}

    def update(self, piece: bytes) -> None:
        self.sha256.update(piece)
        for size, parts in self._parts.items():
            rest, at = memoryview(piece), self.size
            while rest:
                if at % size == 0:
                    parts.append(_md5(b""))
                taken, rest = rest[: size - at % size], rest[size - at % size :]
                parts[-1].update(taken)
                at += len(taken)
        self.size += len(piece)

    def matches_etag(self, etag: str) -> bool:
        for size, parts in self._parts.items():
            if size == ONE_PART:
                expected = (parts or [_md5(b"")])[0].hexdigest()
            else:
                expected = f"{_md5(b''.join(p.digest() for p in parts)).hexdigest()}-{len(parts)}"
            if etag == expected:
                return True
        return False


def likely_part_sizes(entry: StoreEntry) -> list[int]:
    """The sizes of parts that could have led to this entry's ETag."""
    if not (match := re.fullmatch(r"[0-9a-f]{32}(?:-(\d+))?", entry.etag)):
        return []
    if not match[1]:
        return [ONE_PART]
    sizes = sorted({*USUAL_PART_BYTES, part_bytes(entry.size)})
    fitting = [size for size in sizes if -(-entry.size // size) == int(match[1])]
    return fitting[:1] if match[1] == "1" else fitting


def _md5(data: bytes) -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)
