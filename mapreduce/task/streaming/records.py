"""Between lines and (key, value) records, as Hadoop goes between them.

A line's key is all that comes before its Nth separator. A line with fewer is all key, with an
empty value, and since a record is always written as key, separator, value, such a line gains a
tab at its end.
"""

from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

from mapreduce.task.inputs.lines import lines_of
from mapreduce.task.streaming.conf import Conf

Record = tuple[bytes, bytes]

VALUES_PER_JOIN = 1024


class LineFormat(NamedTuple):
    """How the lines on one of a program's pipes are divided into key and value."""

    separator: bytes
    key_fields: int = 1
    keys_only: bool = False

    @classmethod
    def into(cls, conf: Conf, stage: str) -> "LineFormat":
        """How records are written to the stdin of a "map" or "reduce" program."""
        separator = conf.separator(f"stream.{stage}.input.field.separator")
        return cls(separator, keys_only=conf.keys_only(f"stream.{stage}.input"))

    @classmethod
    def out_of(cls, conf: Conf, stage: str) -> "LineFormat":
        """How the stdout of a "map" or "reduce" program is parsed into records."""
        return cls(
            conf.separator(f"stream.{stage}.output.field.separator") or b"\t",
            conf.number(f"stream.num.{stage}.output.key.fields", least=1),
            conf.keys_only(f"stream.{stage}.output"),
        )

    def parse(self, block: bytes) -> Iterator[Record]:
        lines = lines_of(block)
        if self.keys_only:
            return zip(lines, repeat(b""))
        if self.key_fields == 1:
            return map(itemgetter(0, 2), map(bytes.partition, lines, repeat(self.separator)))
        return map(self._cut, lines)

    def write(self, records: Iterable[Record]) -> bytes:
        lines = map(itemgetter(0) if self.keys_only else self.separator.join, records)
        return b"\n".join([*lines, b""])

    def write_group(self, key: bytes, values: list[bytes]) -> Iterator[bytes]:
        """The same as `write`, for one key, with no work in Python for each value."""
        for start in range(0, len(values), VALUES_PER_JOIN):
            some = values[start : start + VALUES_PER_JOIN]
            if self.keys_only:
                yield (key + b"\n") * len(some)
            else:
                head = key + self.separator
                yield head + (b"\n" + head).join(some) + b"\n"

    def _cut(self, line: bytes) -> Record:
        fields = line.split(self.separator, self.key_fields)
        if len(fields) <= self.key_fields:
            return line, b""
        return self.separator.join(fields[:-1]), fields[-1]
