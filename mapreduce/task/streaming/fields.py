"""Hadoop's two partitioners and its key comparator, to the bit.

The hashes are Java's, so that a key lands in the same part file here as there. Options look like
those of Unix `sort`: `-k2,2nr` means the second field, as a number, in reverse.
"""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from mapreduce.task.streaming.conf import BadConf, Conf

_KEY = re.compile(r"(\d+)(?:\.(\d+))?([nr]*)(?:,(\d+)(?:\.(\d+))?([nr]*))?")
_NUMBER = re.compile(rb"-?(?:\d+\.?\d*|\.\d+)")
_INVERT = bytes(range(255, -1, -1))


class KeyField(NamedTuple):
    """A range within a key. Fields and characters count from 1, and an end of 0 is open."""

    first_field: int = 1
    first_char: int = 1
    last_field: int = 0
    last_char: int = 0
    flags: str = ""

    def cut(self, key: bytes, separator: bytes) -> bytes | None:
        """This range of the key, or None if the key ends before it begins."""
        fields = key.split(separator)

        def start_of(field: int) -> int:
            return sum(map(len, fields[: field - 1])) + (field - 1) * len(separator)

        start, end = start_of(self.first_field) + self.first_char - 1, len(key)
        if self.first_field > len(fields) or start >= len(key):
            return None
        if 0 < self.last_field <= len(fields):
            end = start_of(self.last_field) + (self.last_char or len(fields[self.last_field - 1]))
        return key[start:end]


def parse_options(options: str) -> list[KeyField]:
    """The key fields that options such as `-k1,1 -k2,2nr` name."""
    fields, shared = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if word in ("-n", "-r", "-nr", "-rn"):
            shared += word[1:]
        elif word.startswith("-k"):
            match = _KEY.fullmatch(word, 2)
            if not match or not int(match[1]) or not int(match[2] or 1):
                raise BadConf(f"{word!r} is not a key field; write it like -k1,1 or -k2.3,2.5nr")
            numbers = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
            fields.append(KeyField(*numbers, match[3] + (match[6] or "")))
    if options.strip() and not fields:
        fields = [KeyField()]
    return [field._replace(flags=field.flags or shared) for field in fields]


def java_hash(units: Iterable[int], start: int) -> int:
    """The hash that Java gives strings and byte arrays, as an unsigned 32-bit number."""
    for unit in units:
        start = (31 * start + unit) & 0xFFFFFFFF
    return start


def partitioner(conf: Conf) -> Callable[[bytes], int]:
    """A function from a key to a hash that is not negative."""
    if conf.java_class("mapred.partitioner.class") != "KeyFieldBasedPartitioner":
        return lambda key: java_hash(_signed(key), 1) & 0x7FFFFFFF
    options = conf.text("mapreduce.partition.keypartitioner.options")
    if conf.text("num.key.fields.for.partition"):
        options = f"-k1,{conf.number('num.key.fields.for.partition')}"
    fields, separator = parse_options(options), _separator(conf)

    def hash_fields(key: bytes) -> int:
        if fields:
            units = _signed(b"".join(field.cut(key, separator) or b"" for field in fields))
        else:  # Java's hash of the key as a String.
            units = memoryview(key.decode(errors="replace").encode("utf-16")).cast("H")[1:]
        return java_hash(units, 0) & 0x7FFFFFFF

    return hash_fields


def comparator(conf: Conf) -> Callable[[bytes], Any] | None:
    """A function from a key to what it sorts by, or None where keys sort as bytes."""
    if not conf.java_class("mapreduce.job.output.key.comparator.class"):
        return None
    fields = parse_options(conf.text("mapreduce.partition.keycomparator.options"))
    separator = _separator(conf)
    if not fields:
        return None

    def sort_key(key: bytes) -> tuple[Any, ...]:
        return tuple(_rank(field.cut(key, separator), field.flags) for field in fields)

    return sort_key


def _rank(field: bytes | None, flags: str) -> tuple[Any, ...]:
    """What one field of a key sorts by, given its flags: n for numeric, r for reverse."""
    reverse = "r" in flags
    if field is None:
        return (1 if reverse else -1,)
    if "n" in flags:
        if not (match := _NUMBER.match(field)):  # It ranks with zero, and then by its first byte.
            return 0, 0, (_signed(field or b"0")[0] - ord("0")) * (-1 if reverse else 1)
        number = Decimal(match[0].decode())
        number = number.copy_negate() if reverse else number
        return 0, int(number) if number == number.to_integral_value() else number, 0
    # Inverted bytes sort backwards; a last character above them all puts "ab" before "a".
    return 0, field.translate(_INVERT).decode("latin-1") + "\u0100" if reverse else field


def _signed(data: bytes) -> memoryview:
    return memoryview(data).cast("b")


def _separator(conf: Conf) -> bytes:
    return conf.separator("mapreduce.map.output.key.field.separator") or b"\t"
