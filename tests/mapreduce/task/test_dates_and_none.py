"""Dates, times, Decimal and None, as keys and in output."""

import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest

from mapreduce import Job

DAY, EAST = date(2027, 1, 2), timezone(timedelta(hours=2))
GROUPS = {  # In order, with the keys that are equal together.
    "None and text": [[None], [""], ["a"]],
    "None in tuples": [[None], [(None, 2)], [("a", None)], [("a", 1)], [("b", None)]],
    "dates": [[None], [date(1, 1, 1)], [DAY]],
    "moments": [[datetime(2027, 1, 1, 23, tzinfo=UTC), datetime(2027, 1, 2, 1, tzinfo=EAST)]],
    "times": [[None], [time(9, tzinfo=UTC), time(11, tzinfo=EAST)], [time(10, tzinfo=UTC)]],
    "spans": [[timedelta(hours=-1)], [timedelta(days=1), timedelta(hours=24)]],
    "numbers": [
        [Decimal("0.1")],
        [Decimal("1.50"), 1.5, Decimal("1.5")],
        [Decimal("2.0"), 2],
        [Decimal(10**30 + 1), 10**30 + 1],
        [Decimal("Infinity"), float("inf")],
    ],
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("case", GROUPS)
def test_equal_keys_meet_and_none_comes_first(local, case, ordered):
    keys = [key for group in GROUPS[case] for key in group]

    class Count(Job):
        total_order = ordered

        def mapper(self, offset, line):
            yield keys[int(line)], 1

        def reducer(self, key, ones):
            yield key, len(ones)

    text = "".join(f"{n}\n" for n in reversed(range(len(keys)))) * 3
    expected = [(group[0], 3 * len(group)) for group in GROUPS[case]]
    assert local.pairs(Count, text, reducers=1, split_bytes=3) == expected
    spread = local.pairs(Count, text, reducers=7, split_bytes=2)
    assert (spread if ordered else sorted(spread, key=expected.index)) == expected


def test_a_secondary_sort_by_a_nullable_column(local):
    class Ordered(Job):
        def mapper(self, offset, line):
            yield "key", line or None

        def order_by(self, value):
            return value

    assert [value for _, value in local.pairs(Ordered, "b\n\na\n")] == [None, "a", "b"]


@pytest.mark.parametrize("form", ["text", "jsonl"])
def test_they_are_written_as_json(local, form):
    value = {
        "day": DAY,
        "at": [datetime(2027, 1, 2, 3, tzinfo=UTC), time(4, 5), timedelta(seconds=90)],
        "by day": {DAY: Decimal("0.10"), ("a", DAY): None, None: 1},
    }

    class Dated(Job):
        output_format = form

        def mapper(self, offset, line):
            yield DAY, value

    line = local.text(Dated, "x")
    key, found = json.loads(line).values() if form == "jsonl" else line.split("\t")
    assert key == "2027-01-02"
    assert (found if form == "jsonl" else json.loads(found)) == {
        "day": "2027-01-02",
        "at": ["2027-01-02T03:00:00+00:00", "04:05:00", "PT90S"],
        "by day": {"2027-01-02": "0.10", '["a", "2027-01-02"]': None, "null": 1},
    }
