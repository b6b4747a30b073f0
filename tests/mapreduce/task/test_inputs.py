import gzip
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dfs
from mapreduce import Job, JobFailed
from mapreduce.errors import PermanentFailure
from mapreduce.task.inputs.lines import line_blocks, lines_of


class Echo(Job):
    def mapper(self, offset, record):
        yield offset, record


class EchoBytes(Echo):
    takes_bytes = True


class EchoJson(Echo):
    input_format = "jsonl"


class FileOfLine(Job):
    def mapper(self, offset, line):
        yield self.input_file.partition("/in/")[2], line


def records(pairs):
    return [record for _, record in pairs]


def split_lines(data, start, end, step, limit=1 << 20):
    pieces = (data[at : at + step] for at in range(start, len(data), step))
    blocks = line_blocks(pieces, start, end, name="f", max_line_bytes=limit)
    return [pair for b in blocks for pair in zip(b.offsets(), lines_of(b.data), strict=True)]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([b"a", b"bc", b"\n", b"\r", b"\r\n"]), max_size=25).map(b"".join),
    st.sets(st.integers(1, 50)),
    st.integers(1, 9),
)
def test_each_line_belongs_to_one_split_wherever_the_cuts_fall(data, cuts, step):
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    with mock.patch(
        "mapreduce.task.inputs.lines.BLOCK_BYTES", 3
    ):  # So that some lines count as long.
        found = [pair for ends in pairwise(edges) for pair in split_lines(data, *ends, step)]
    assert records(found) == data.splitlines()
    assert all(data.startswith(line, offset) for offset, line in found)
    assert len({offset for offset, _ in found}) == len(found)


def test_a_line_on_a_boundary_goes_to_the_earlier_split_as_in_hadoop():
    data = b"aaa\nbbb\nccc\n"
    found = [records(split_lines(data, start, start + 4, 64)) for start in (0, 4, 8)]
    assert found == [[b"aaa", b"bbb"], [b"ccc"], []]


@pytest.mark.parametrize("ending", [b"\n", b"\r", b"\r\n", b""])
@pytest.mark.parametrize("step", [1, 3, 10])
def test_the_limit_on_a_line_is_exact(ending, step):
    assert records(split_lines(b"x\n" + b"y" * 10 + ending, 0, None, step, 10))[1] == b"y" * 10
    with pytest.raises(PermanentFailure, match="offset 2 is longer than 10 B"):
        split_lines(b"x\n" + b"y" * 11 + ending, 0, None, step, 10)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("last", [True, False])
def test_text_reads_the_same_however_it_was_saved(local, ending, bom, last):
    lines = ["één", "", "two\x0bwords\x85and\u2028more", "三"]
    data = (bom + ending.join(lines) + ending * last).encode()
    for split_bytes in (2, 1000):
        pairs = local.pairs(Echo, data, split_bytes=split_bytes)
        assert records(pairs) == lines
        assert all(data.startswith(line.encode(), offset) for offset, line in pairs)


def test_a_line_may_be_longer_than_many_splits_and_blocks(local):
    lines = ["a", "x" * 3_000_000, "b", "c", "d"]
    for ending, split_bytes in [("\n", 400_000), ("\r\n", 10**7), ("\r", 3_000_002)]:
        assert records(local.pairs(Echo, ending.join(lines), split_bytes=split_bytes)) == lines


def test_a_split_inside_a_long_line_does_not_read_on_to_its_end():
    pieces = iter([b"x" * 10] * 1000)
    assert list(line_blocks(pieces, 20, 50, name="f", max_line_bytes=100)) == []
    assert len(list(pieces)) == 997


def test_a_line_past_the_limit_names_the_remedy(local):
    with pytest.raises(JobFailed, match=r"offset 2 is longer than 10.7 MiB.*--task-memory"):
        local.run(Echo, b"a\n" + b"x" * (11 << 20), memory_bytes=64 << 20)


def test_folders_and_globs_skip_hidden_names_and_keep_their_order(local):
    for name in ["b.txt", "a.txt", "_SUCCESS", ".a.crc", "sub/c.log", "_tmp/d.txt", "[x].txt"]:
        local.file("line\n", name)
    local.file("", "empty.txt")
    folder = local.folder / "in"

    def read(*names):
        return [file for file, _ in local.pairs(FileOfLine, [folder / name for name in names])]

    assert read("") == ["[x].txt", "a.txt", "b.txt", "sub/c.log"]
    assert read("*/*.log", "?.txt") == ["sub/c.log", "a.txt", "b.txt"]
    assert read("*") == read("")
    assert read("[x].txt", "_SUCCESS") == ["[x].txt", "_SUCCESS"]
    with pytest.raises(dfs.NotFound, match=r"\*.csv: no such input"):
        read("a.txt", "*.csv")


def test_no_input_at_all_gives_an_empty_output(local):
    (local.folder / "nothing").mkdir()
    for job in ("wordcount", "sort"):
        assert local.parts(job, local.folder / "nothing", reducers=2) == [b"", b""]


def test_bytes_that_do_not_decode_name_the_place_and_the_remedies(local):
    data = "fine\ncafé\n".encode("cp1252")
    with pytest.raises(JobFailed) as failure:
        local.run(Echo, data)
    for part in ["input.txt: byte 0xe9 at offset 8", "--encoding,", "--encoding-errors", "takes_b"]:
        assert part in str(failure.value)
    assert records(local.pairs(Echo, data, encoding="cp1252")) == ["fine", "café"]
    assert records(local.pairs(Echo, data, encoding_errors="replace")) == ["fine", "caf\ufffd"]
    assert records(local.pairs(Echo, b"a\r\xff\n\xff", encoding_errors="ignore")) == ["a", "", ""]
    assert records(local.pairs(EchoBytes, data)) == [b"fine", b"caf\xe9"]
    counted = local.parts("wordcount", data, encoding_errors="surrogateescape")
    assert counted == [b"caf\xe9\t1\nfine\t1\n"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "shift_jis"])
def test_other_encodings(local, encoding):
    data = "上\r\n不\n\nx".encode(encoding)  # In UTF-16 these hold the bytes of LF and CR.
    assert records(local.pairs(Echo, data, encoding=encoding, split_bytes=3)) == [
        "上",
        "不",
        "",
        "x",
    ]


@pytest.mark.parametrize(
    "option", [{"encoding": "klingon"}, {"encoding": "hex"}, {"encoding_errors": "x"}]
)
def test_an_unknown_encoding_is_refused(local, option):
    with pytest.raises(dfs.InvalidArgument, match="--encoding"):
        local.run(Echo, "a", **option)


def test_whole_files(local):
    class Whole(Echo):
        input_format = "file"

    class WholeBytes(Whole):
        takes_bytes = True

    paths = [local.file("\ufeffa\r\nb" * 50, "a"), local.file("", "b")]
    paths.append(local.file(gzip.compress(b"c\n"), "c.gz"))
    texts = [("\ufeffa\r\nb" * 50)[1:], "", "c\n"]
    assert local.pairs(Whole, paths, split_bytes=5) == list(
        zip(map(str, paths), texts, strict=True)
    )
    assert records(local.pairs(WholeBytes, paths[:1])) == [paths[0].read_bytes()]


def test_json_lines(local):
    text = '{"a": [1, 2.5, null]}\r\n\n  \n"x\u2028y"\n7'
    assert records(local.pairs(EchoJson, text)) == [{"a": [1, 2.5, None]}, "x\u2028y", 7]
    with pytest.raises(JobFailed, match=r"offset 2: '\{oops' is not JSON.*skip_bad_records"):
        local.run(EchoJson, "1\n{oops\n")


def test_bad_records_are_skipped_up_to_a_bound_on_the_whole_job(local):
    class Tolerant(Job):
        input_format = "jsonl"
        skip_bad_records = 2

        def mapper(self, offset, number):
            self.count("seen")
            yield "before", number
            yield "after", 10 // number

    finished = local.run(Tolerant, "1\n0\n{\n5\n")
    assert finished.pairs == [("before", 1), ("after", 10), ("before", 5), ("after", 2)]
    assert (finished.counters["skipped_records"], finished.counters["seen"]) == (2, 2)
    with pytest.raises(JobFailed, match="more than 2 records were bad"):
        local.run(Tolerant, "0\n1\n1\n0\n1\n1\n0\n", split_bytes=2)
    with pytest.raises(ZeroDivisionError, match="more than 2 records were bad"):
        local.run(Tolerant, "0\n0\n0\n", split_bytes=100)
