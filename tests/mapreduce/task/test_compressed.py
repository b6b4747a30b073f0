"""Compressed files and archives give all that they hold, or an error that says what they are."""

import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile
import zlib

import lz4.frame
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest

import mapreduce
from mapreduce import Job, JobFailed
from mapreduce.errors import PermanentFailure
from mapreduce.task.inputs.compression import zstd
from mapreduce.task.inputs.files import seekable_file
from mapreduce.task.inputs.unpacking import members
from tests.mapreduce.support import output_of
from tests.support import noise

FIRST, SECOND = b"WARN disk\n" * 40, b"WARN fan\n" * 40
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "deflate": zlib.compress,
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    "lz4": lambda data: lz4.frame.compress(data, content_checksum=True),
}
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x03\0\0\0abc"


class Lines(Job):
    def mapper(self, offset, line):
        yield line, None


def lines(local, data, name, **options):
    return [line for line, _ in local.pairs(Lines, local.file(data, name), **options)]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def unpacked(name, data, step=1 << 20):
    def reopen():
        return seekable_file(len(data), lambda at, length: data[at : at + length])

    pieces = (data[at : at + step] for at in range(0, len(data), step))
    return b"".join(b"".join(member.data) for member in members(name, pieces, reopen, print))


@pytest.mark.parametrize("suffix", COMPRESS)
def test_streams_that_follow_each_other_are_all_read(local, suffix):
    long, compress = "z" * 2_500_000, COMPRESS[suffix]
    data = (
        compress("\ufeffone\r\ntw".encode()) + compress(b"") + compress(f"o\n{long}\nend".encode())
    )
    for name in (f"a.{suffix}", f"A.{suffix.upper()}", f"a.{suffix}.1", "no suffix", "a.gzip"):
        assert lines(local, data, name, split_bytes=7) == ["one", "two", long, "end"]
    assert lines(local, b"", f"empty.{suffix}") == []
    with pytest.raises(JobFailed, match=f"a.{suffix} is (not a whole|damaged)"):
        lines(local, b"plain text", f"a.{suffix}")


@pytest.mark.parametrize("level", [1, 9])
def test_zlib_is_known_at_its_fastest_and_its_best(local, level):
    assert lines(local, zlib.compress(b"one\ntwo\n", level), "no suffix") == ["one", "two"]


@pytest.mark.parametrize("suffix", [*COMPRESS, "zip"])
def test_no_flipped_bit_or_cut_gives_a_wrong_answer(suffix):
    if suffix == "zip":
        first, data = b"", zipped({"a": FIRST, "b": SECOND})
    else:
        data = (first := COMPRESS[suffix](FIRST)) + COMPRESS[suffix](SECOND)
    assert all(unpacked(f"a.{suffix}", data, step) == FIRST + SECOND for step in (1, 7, 1000))
    damaged = [data[:end] for end in range(1, len(data)) if end != len(first)]
    for at in range(len(data)):
        damaged += [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
    refused = 0
    for file in damaged:
        try:
            assert unpacked(f"a.{suffix}", file) == FIRST + SECOND
        except PermanentFailure:
            refused += 1
    assert refused > len(damaged) / 2


@pytest.mark.parametrize(
    "suffix, between, after, is_legal",
    [
        ("xz", bytes(4), bytes(200_000), True),
        ("xz", bytes(3), b"", False),
        ("xz", b"", bytes(5), False),
        ("gz", b"", bytes(513), True),
        ("gz", bytes(4), b"", False),
        ("bz2", b"", bytes(7), True),
        ("bz2", b"", b"junk", False),
        ("zst", SKIPPABLE_FRAME, SKIPPABLE_FRAME, True),
        ("zst", b"", bytes(4), False),
        ("lz4", SKIPPABLE_FRAME, SKIPPABLE_FRAME, True),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_what_may_stand_between_and_after_streams(suffix, between, after, is_legal):
    data = COMPRESS[suffix](FIRST) + between + COMPRESS[suffix](SECOND) + after
    if is_legal:
        assert unpacked(f"a.{suffix}", data) == FIRST + SECOND
    else:
        with pytest.raises(PermanentFailure, match="is not a whole"):
            unpacked(f"a.{suffix}", data)


@pytest.mark.parametrize("suffix", ["gz", "zst", "lz4"])
def test_expanding_takes_little_memory_whatever_the_ratio(suffix):
    data = COMPRESS[suffix](bytes(size := 40 << 20))
    tracemalloc.start()
    [member] = members(f"a.{suffix}", [data], None, print)
    count, peak = sum(map(len, member.data)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 8 << 20) == (size, True)


def test_each_member_of_a_zip_is_a_file_of_its_own(local):
    class Rows(Job):
        input_format = "csv"

        def mapper(self, offset, row):
            yield self.input_file.partition("/in/")[2], row["n"]

    archive = {
        "b.csv": "\ufeffn,m\n1,2",
        "d/": "",
        "d/a.csv.gz": gzip.compress(b"m;n\n3;4\n"),
        "__MACOSX/._b.csv": b"\0\5",
        "_old.csv": "n\n5",
    }
    finished = local.run(Rows, local.file(zipped(archive), "a.zip"), split_bytes=9)
    assert finished.pairs == [("a.zip/b.csv", "1"), ("a.zip/d/a.csv.gz", "4")]
    assert finished.status.examples == {"left_out_files": [f"{local.folder}/in/a.zip/_old.csv"]}


def written(write):
    buffer = io.BytesIO()
    write(pa.table({"line": ["WARN"] * 3}), buffer)
    return buffer.getvalue()


def as_arrow(new):
    def write(table, buffer):
        with new(buffer, table.schema) as writer:
            writer.write(table)

    return written(write)


def as_tar(_, buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))


UNREADABLE = {
    "a.parquet": (written(pyarrow.parquet.write_table), "a Parquet file"),
    "part-0": (written(pyarrow.orc.write_table), "an ORC file"),
    "a.feather": (as_arrow(pa.ipc.new_file), "an Arrow file"),
    "a.arrows": (as_arrow(pa.ipc.new_stream), "an Arrow file"),
    "a.tar": (written(as_tar), "a tar archive"),
    "a.tgz": (gzip.compress(written(as_tar)), "a tar archive"),
    "a.zip": (zipped({"a.parquet": written(pyarrow.parquet.write_table)}), "a Parquet file"),
    "a.xlsx": (zipped({"[Content_Types].xml": "<a/>"}), "an Excel or other Office file"),
    "a.zip.gz": (gzip.compress(zipped({"a": "b"})), "a zip archive inside a compressed file"),
    "a.snappy": (pa.compress(FIRST, "snappy", asbytes=True), "compressed with Snappy"),
    "a.br": (pa.compress(FIRST, "brotli", asbytes=True), "compressed with Brotli"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_is_not_text_is_refused_by_what_it_is(local, name):
    data, kind = UNREADABLE[name]
    for job, options in [
        ("grep", {"params": {"pattern": "WARN"}}),
        ("sort", {"reducers": 2, "split_bytes": 1 << 20}),
        ("wordcount", {}),
        ("wordcount", {"encoding_errors": "replace"}),
    ]:
        with pytest.raises(JobFailed, match=f"{name}.* is {kind}") as failure:
            local.output(job, local.file(data, name), **options)
        assert "--encoding" not in str(failure.value)


@pytest.mark.parametrize("line", ["ORCID,name", "PAR1 is a gene", "BZh9 x", "SEQ 1", "PK", "ORC"])
def test_text_that_begins_like_another_format_is_text(local, line):
    assert lines(local, f"{line}\nab\n", "example.com.br") == [line, "ab"]


def test_a_job_that_takes_whole_files_as_bytes_parses_them_itself(local):
    class Whole(Lines):
        input_format = "file"
        takes_bytes = True

    for name in ("a.parquet", "a.zip"):
        data = UNREADABLE[name][0]
        assert local.pairs(Whole, local.file(data, name)) == [(data, None)]


def test_on_a_cluster_a_file_is_known_by_its_bytes_before_it_is_split(cluster, fs, root):
    text = noise(6000).hex("\n", 8).encode() + b"\n"
    files = {
        "a.log.1": gzip.compress(text),
        "b.zst": COMPRESS["zst"](text),
        "c": zipped({"c": text}),
    }
    for name, data in files.items():
        fs.write_bytes(f"{root}/in/{name}", data, chunk_size=2048)
    assert cluster.out("text", f"{root}/in/*").encode() == text * 3
    mapreduce.run("sort", f"{root}/in", f"{root}/sorted", engine=fs, reducers=2)
    assert output_of(fs, f"{root}/sorted").split() == sorted(text.split() * 3)
    places = ["-input", f"{root}/in", "-output", f"{root}/out"]
    cluster.run("streaming", *places, "-mapper", "cat", "-reducer", "NONE")
    assert output_of(fs, f"{root}/out").split() == text.split() * 3
    fs.write_bytes(f"{root}/table", UNREADABLE["a.parquet"][0])
    with pytest.raises(JobFailed, match="table is a Parquet file"):
        mapreduce.run("wordcount", f"{root}/table", engine=fs, split_bytes=50)
