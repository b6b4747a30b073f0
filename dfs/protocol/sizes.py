"""Sizes as people write them."""

import re

from dfs.protocol.errors import InvalidArgument

_UNITS = "BKMGTP"


def parse_size(text: str) -> int:
    """A size in bytes. `64MiB`, `64M` and `64mb` all mean 64 * 2**20, as they do in Hadoop."""
    match = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([KMGTP])I?)?B?\s*", text.upper())
    if not match:
        raise InvalidArgument(f"{text!r} is not a size; write it like 64MiB, 512K or 4096")
    return int(float(match[1]) * (1 << 10 * _UNITS.index(match[2] or "B")))


def format_size(size_bytes: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    if power == 0:
        return f"{size_bytes} B"
    return f"{size_bytes / (1 << 10 * power):.1f}".removesuffix(".0") + f" {_UNITS[power]}iB"
