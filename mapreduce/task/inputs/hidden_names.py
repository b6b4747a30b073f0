"""The names of files that a job passes over, in a folder or in a zip archive."""

import re

_HALF_COPIED = ("._COPYING_", ".crdownload", ".filepart")  # By Hadoop, Chrome and WinSCP.
_MARKER = re.compile(
    r"_SUCCESS|_(started|committed)_.*|_(common_)?metadata|\..*\.crc"
    r"|\.DS_Store|\._.*|__MACOSX|\.(git)?keep"
)


def is_passed_over(name: str) -> bool:
    """Hidden names are, so that one job's output is another's input. So are unfinished copies."""
    return name.startswith(("_", ".")) or name.endswith(_HALF_COPIED)


def is_marker(name: str) -> bool:
    """Whether it is what tools leave beside data, and so not worth a word when it is left out."""
    return bool(_MARKER.fullmatch(name))
