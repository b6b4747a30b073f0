import pickle
import tracemalloc
from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from random import Random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapreduce import Job, JobFailed
from mapreduce.errors import MapOutputLost
from mapreduce.task.fast import line_sort
from mapreduce.task.fast.line_buffer import LineBuffer
from mapreduce.task.shuffle import runs
from mapreduce.task.shuffle.keys import canonical
from mapreduce.task.shuffle.merge import merge
from mapreduce.task.shuffle.runs import KeyBatch, RunWriter, decode_batch, encode_batch, read_run

SMALL = 64 << 20


class Replay(Job):
    """Each line names one of the pairs in the parameters."""

    def mapper(self, offset, line):
        yield self.params["pairs"][int(line)]

    def reducer(self, key, values):
        yield key, list(values)


def shuffled(local, pairs, job=Replay, **options):
    lines = "".join(f"{n}\n" for n in range(len(pairs)))
    return local.pairs(job, lines, params={"pairs": pairs}, **options)


@settings(max_examples=200)
@given(st.lists(st.lists(st.integers(0, 8), max_size=25), max_size=5), st.integers(1, 4))
def test_merging_sorts_keys_and_keeps_values_in_input_order(key_lists, per_batch):
    expected, bodies = defaultdict(list), []
    for run, keys in enumerate(key_lists):
        pairs = [(key, (run, n)) for n, key in enumerate(sorted(keys))]
        bodies.append([])
        for start in range(0, len(pairs), per_batch):
            groups = defaultdict(list)
            for key, value in pairs[start : start + per_batch]:
                groups[key].append(value)
                expected[key].append(value)
            bodies[-1].append(pickle.dumps((list(groups), list(groups.values()))))
    merged = [
        (key, value)
        for batch in merge(map(iter, bodies))
        for key, group in zip(*batch, strict=True)
        for value in group
    ]
    assert merged == [(key, value) for key in sorted(expected) for value in expected[key]]


# They tie in their first eight bytes, or differ only in the last bits of those, or in length.
LINES = st.builds(
    bytes.__add__,
    st.sampled_from([b"", b"1234567", b"12345678"]),
    st.lists(st.sampled_from(b"\0\1\t\xff"), max_size=3).map(bytes),
)


@settings(max_examples=200)
@given(st.lists(st.lists(LINES, min_size=1, max_size=20), max_size=4), st.integers(1, 100))
def test_lines_are_sorted_and_merged_in_byte_order(inputs, round_bytes):
    sorted_runs = []
    for some in inputs:
        (lines := LineBuffer()).add(b"".join(line + b"\n" for line in some))
        lines.sort()
        assert list(map(lines.__getitem__, range(len(lines)))) == sorted(some)
        sorted_runs.append(line + b"\n" for line in sorted(some))
    with mock.patch.object(line_sort, "FRAME_BYTES", 2):
        rounds = list(line_sort._merge(sorted_runs, round_bytes))
    merged = b"".join(body for lines in rounds for body in lines.bodies(0, len(lines)))
    assert merged == b"".join(line + b"\n" for line in sorted(chain(*inputs)))


def test_frames_stay_small_whatever_the_mix_of_values():
    groups = [[1] * 100_000, [b"x" * 50_000] * 100, [2], ["y"] * 70_000]
    bodies = list(encode_batch(KeyBatch([0, 1, 2, 3], groups)))
    assert max(map(len, bodies)) <= 4 * runs.FRAME_BYTES
    found = defaultdict(list)
    for body in bodies:
        for key, group in zip(*decode_batch(body), strict=True):
            found[key] += group
    assert list(found.values()) == groups


def test_a_large_value_that_many_keys_share_is_encoded_one_copy_at_a_time():
    document = "x" * (1 << 20)
    tracemalloc.start()
    try:
        sizes = list(map(len, encode_batch(KeyBatch(list(range(100)), [[document]] * 100))))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(sizes) == 100
    assert peak < 10 * len(document)


def test_any_damage_to_a_run_is_blamed_on_its_map(tmp_path):
    run = RunWriter(tmp_path / "run", lambda _: None).write([b"first", b"second"])
    run, intact = run._replace(attempt="job-1.map-0.1"), run.path.read_bytes()
    assert list(read_run(run)) == [b"first", b"second"]
    for at in range(len(intact)):
        for damaged in (intact[:at], intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :]):
            run.path.write_bytes(damaged)
            with pytest.raises(MapOutputLost) as lost:
                list(read_run(run))
            assert lost.value.attempts == ["job-1.map-0.1"]


@pytest.mark.parametrize(
    "equal",
    [
        [1, 1.0, True, np.int64(1), np.float32(1), np.True_],
        [0, -0.0, 0.0, False],
        [2**70, 2.0**70],
        [("a", (1, 0.5)), ("a", (1.0, np.float64(0.5)))],
    ],
)
def test_equal_keys_meet(local, equal):
    assert len({canonical(key) for key in equal}) == 1
    pairs = [(key, n) for n, key in enumerate(equal)]
    [(key, values)] = shuffled(local, pairs, reducers=7, split_bytes=1)
    assert (type(key), values) == (type(equal[0]), list(range(len(equal))))


def test_numbers_sort_as_numbers(local):
    keys = [10, -3, 9, 2.5, 10**30, float("inf"), -0.25]
    assert [key for key, _ in shuffled(local, [(k, 0) for k in keys])] == sorted(keys)


def test_keys_and_values_arrive_as_the_type_they_left_as(local):
    values = ["s\t\n\ud800", b"b", 2**80, 1.0, True, None, (1, [2]), [(1,)], {1: (), (2,): {}}]
    for key in ["k", b"k", 3, 3.0, ("k", b"k", (1.5, None)), None]:
        pairs = shuffled(local, [(key, value) for value in values], reducers=3)
        assert repr(pairs) == repr([(key, values)])


@pytest.mark.parametrize("split_bytes", [1, 100])
@pytest.mark.parametrize(
    "keys, message",
    [
        (["a", 1, 1], r"the keys (1 and 'a'|'a' and 1) cannot be put in order"),
        ([("a", 1), ("a", 1), ("a", "b")], "cannot be put in order"),
        ([None, 1, "a"], "cannot be put in order"),
        ([date(2027, 1, 1), datetime(2027, 1, 1)], "cannot be put in order"),
        ([Decimal("NaN")], "cannot be a key"),
        ([["a"]], r"\['a'\] \(list\) cannot be a key"),
        ([(1, float("nan"))], r"nan \(float\) cannot be a key"),
        ([frozenset([1])], "cannot be a key"),
    ],
)
def test_keys_that_cannot_be_ordered_are_named(local, keys, message, split_bytes):
    with pytest.raises(JobFailed, match=message):
        shuffled(local, [(key, 0) for key in keys], split_bytes=split_bytes)


def test_a_value_is_taken_as_it_was_when_yielded(local):
    class Growing(Replay):
        def mapper(self, offset, line):
            path = []
            for word in line.split():
                path.append(word)
                yield "k", (path, {"p": path})

    expected = [(["a"], {"p": ["a"]}), (["a", "b"], {"p": ["a", "b"]})]
    assert local.pairs(Growing, "a b") == [("k", expected)]


def test_the_result_does_not_depend_on_splits_spills_or_merge_passes(local):
    class Spread(Job):
        def mapper(self, offset, line):
            yield line, (offset, line * 3000)

        def reducer(self, key, values):
            yield key, [offset for offset, _ in values]

    rng = Random(1)
    lines = [f"{int(rng.paretovariate(0.6)) % 500:03}" for _ in range(6000)]
    expected = defaultdict(list)
    for number, line in enumerate(lines):
        expected[line].append(4 * number)
    for split_bytes, reducers, spills in [(10**6, 1, 3), (300, 1, 80), (5000, 4, 5)]:
        options = {"split_bytes": split_bytes, "reducers": reducers, "memory_bytes": SMALL}
        finished = local.run(Spread, "\n".join(lines), **options)
        assert sorted(finished.pairs) == sorted(expected.items())
        assert finished.counters["spills"] == spills
        assert finished.counters["map_output_records"] == 6000
        assert finished.counters["reduce_input_groups"] == len(expected)


@pytest.mark.parametrize("shape", [lambda big: big, lambda big: (0, {"k": [big]})])
def test_rare_large_values_count_against_the_budget(local, shape):
    class Lumpy(Job):
        def mapper(self, offset, line):
            for n in range(1, 20_000):
                yield n % 7, shape(b"x" * 2_000_000) if n % 500 == 0 else n

        def reducer(self, key, values):
            yield key, len(values)

    finished = local.run(Lumpy, "x", memory_bytes=SMALL)
    assert sum(count for _, count in finished.pairs) == 19_999
    assert finished.counters["spills"] == 4  # 78 MB, in buffers of a third of 64 MiB.


def test_a_reducer_may_yield_its_values_whole(local):
    class Whole(Replay):
        def reducer(self, key, values):
            yield key, values

    assert shuffled(local, [("k", 1), ("k", 2)], Whole) == [("k", [1, 2])]
    assert local.text(Whole, "0\n0", params={"pairs": [("k", 1)]}) == "k\t[1, 1]\n"


def test_values_on_disk_can_be_gone_over_twice_and_at_once(local):
    class Twice(Job):
        def mapper(self, offset, line):
            for number in range(int(line)):
                yield line, float(number)

        def reducer(self, key, values):
            same = all(a == b for a, b in zip(values, values, strict=True))
            yield key, (len(values), same, sum(values), next(values), len(values), min(values))

    assert local.pairs(Twice, "3\n600000\n") == [
        ("3", (3, True, 3.0, 0.0, 2, 1.0)),
        ("600000", (600000, True, 599999 * 300000.0, 0.0, 599999, 1.0)),
    ]


def test_a_combiner_may_drop_keys_but_not_change_them(local):
    class Dropping(Replay):
        def combiner(self, key, values):
            if key != "drop":
                yield key, sum(values)

    class Changing(Replay):
        def combiner(self, key, values):
            yield key.upper(), sum(values)

    pairs = [("a", 1), ("drop", 1), ("a", 2)]
    assert shuffled(local, pairs, Dropping, split_bytes=100) == [("a", [3])]
    with pytest.raises(JobFailed, match="the combiner changed the key 'a' to 'A'"):
        shuffled(local, pairs, Changing)


@pytest.mark.parametrize("total", [False, True])
def test_secondary_sort_keeps_ties_in_input_order(local, total):
    class Ordered(Replay):
        total_order = total

        def order_by(self, value):
            return -value["rank"]

    rng = Random(2)
    pairs = [(rng.randrange(9), {"rank": rng.randrange(5), "n": n}) for n in range(400)]
    found = shuffled(local, pairs, Ordered, reducers=3)
    assert (found if total else sorted(found)) == [
        (key, sorted((v for k, v in pairs if k == key), key=lambda v: -v["rank"]))
        for key in range(9)
    ]


def test_a_custom_partitioner(local):
    class ByLength(Job):
        reducers = 3

        def partition(self, key, reducers):
            return len(key) - 1

    assert local.parts(ByLength, "bb\na\naa\n") == [b"a\n", b"aa\nbb\n", b""]
    with pytest.raises(JobFailed, match="partition returned 3 for the key 'dddd'"):
        local.run(ByLength, "dddd")


def test_sampled_ranges_balance_skewed_keys(local):
    class Numbers(Job):
        total_order = True

        def mapper(self, offset, line):
            yield float(line), None

    rng = Random(3)
    numbers = [rng.paretovariate(0.5) for _ in range(8000)]
    parts = [p.split() for p in local.parts(Numbers, "\n".join(map(str, numbers)), reducers=4)]
    assert [float(line) for part in parts for line in part] == sorted(numbers)
    assert max(map(len, parts)) < 2300


@pytest.mark.parametrize("odd", [True, 1.0, [1], None])
@pytest.mark.parametrize("before", [1, 2, 5000])
def test_an_odd_value_after_many_of_the_same_keeps_its_place(local, odd, before):
    pairs = [(n % 3, 1) for n in range(before)] + [(0, odd), (0, 1), (3, 1)]
    expected = [(k, [v for key, v in pairs if key == k]) for k in sorted(dict(pairs))]
    assert repr(shuffled(local, pairs)) == repr(expected)
