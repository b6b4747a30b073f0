"""`-reducer aggregate`: the mapper prints `Type:id<TAB>value`, and the type says what to do."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import reduce
from operator import add
from typing import NamedTuple

from mapreduce.errors import PermanentFailure, brief

Values = Iterable[bytes]

_JAVA_DOUBLE = re.compile(
    rb"[\0- ]*(?:([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)[dDfF]?|([-+]?(?:NaN|Infinity))"
    rb"|(?P<hex>[-+]?0[xX][\da-fA-F.]+[pP][-+]?\d+)[dDfF]?)[\0- ]*"
)


class Aggregator(NamedTuple):
    """One of Hadoop's aggregate types: its work in the reducer, and in the combiner."""

    report: Callable[[Values], bytes]
    combine: Callable[[Values], list[bytes]] | None = None  # If not the report itself.


def java_double(number: float) -> bytes:
    """The number as Java's `Double.toString` writes it."""
    if not math.isfinite(number):
        return str(Decimal(number)).encode()
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}".encode()


def _long_sum(values: Values) -> bytes:
    """The sum, wrapping round at 64 bits as Java's does."""
    return b"%d" % ((sum(map(int, values)) + 2**63) % 2**64 - 2**63)


def _java_sum(numbers: Iterable[float]) -> float:
    """The sum as Java rounds it. From Python 3.12 on, `sum` is more exact than that."""
    return reduce(add, numbers, 0.0)


def _parse_double(text: bytes) -> float:
    """Parse a number as Java does, which takes `1.5f` and refuses `inf` and `1_000`."""
    if not text.strip(b"0123456789.-"):  # The usual case, which the two read alike.
        return float(text)
    match = _JAVA_DOUBLE.fullmatch(text)
    if not match:
        raise ValueError(f"{brief(text)} is not a number")
    return float.fromhex(match["hex"].decode()) if match["hex"] else float(match[1] or match[2])


def _tally(values: Values) -> Counter[bytes]:
    counts: Counter[bytes] = Counter()
    for value in values:
        item, tab, count = value.rpartition(b"\t")
        counts[item if tab else value] += int(count) if tab else 1
    return counts


def _histogram(values: Values) -> bytes:
    """The number of distinct values, then the least, median, greatest, mean and standard
    deviation of how often each came."""
    counts = sorted(_tally(values).values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(_java_sum((n - mean) * (n - mean) for n in counts) / len(counts))
    whole = b"%d\t%d\t%d\t%d" % (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"\t".join([whole, java_double(mean), java_double(deviation)])


AGGREGATORS = {
    "LongValueSum": Aggregator(_long_sum),
    "LongValueMax": Aggregator(lambda values: b"%d" % max(map(int, values))),
    "LongValueMin": Aggregator(lambda values: b"%d" % min(map(int, values))),
    "DoubleValueSum": Aggregator(lambda values: java_double(_java_sum(map(_parse_double, values)))),
    "StringValueMax": Aggregator(max),
    "StringValueMin": Aggregator(min),
    "UniqValueCount": Aggregator(
        lambda values: b"%d" % len(set(values)), lambda values: sorted(set(values))
    ),
    "ValueHistogram": Aggregator(
        _histogram, lambda values: [b"%b\t%d" % entry for entry in _tally(values).items()]
    ),
}
_BY_LOWER_CASE = {name.lower().encode(): aggregator for name, aggregator in AGGREGATORS.items()}


def aggregated(key: bytes, values: Values, *, final: bool) -> list[tuple[bytes, bytes]]:
    """What the reducer (`final`) or the combiner puts out for one key."""
    kind, colon, name = key.partition(b":")
    aggregator = _BY_LOWER_CASE.get(kind.lower())
    if not (colon and aggregator):
        raise PermanentFailure(
            f"aggregate cannot use the key {brief(key)}; print TYPE:id, "
            f"where TYPE is one of {', '.join(AGGREGATORS)}"
        )
    try:
        if aggregator.combine and not final:
            return [(key, value) for value in aggregator.combine(values)]
        return [(name if final else key, aggregator.report(values))]
    except ValueError as error:
        raise PermanentFailure(
            f"aggregate needs numbers as the values of {brief(key)}: {error}"
        ) from None
