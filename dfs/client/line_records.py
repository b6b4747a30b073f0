"""Cutting a stream of text into records for record append, always between two lines."""

from collections.abc import Iterable, Iterator

from dfs.protocol.errors import InvalidArgument
from dfs.protocol.sizes import format_size


def line_records(path: str, pieces: Iterable[bytes], max_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Yield each record for the file at `path`, with the number of lines up to its end.

    Lines that have already arrived share a record. A last line with no ending gets one.
    """
    pending, lines = bytearray(), 0
    for piece in pieces:
        pending += piece
        while end := pending.rfind(b"\n", 0, max_bytes) + 1:
            lines += pending.count(b"\n", 0, end)
            yield bytes(pending[:end]), lines
            del pending[:end]
        if len(pending) >= max_bytes:
            raise InvalidArgument(
                f"{path}: line {lines + 1} is over {format_size(max_bytes)}, the most that "
                "a record can hold; use appendToFile for data without lines"
            )
    if pending:
        yield bytes(pending + b"\n"), lines + 1
