"""The library, against a real cluster with 1 MiB chunks."""

import csv
import gc
import gzip
import io
import random
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import dfs
from dfs.protocol.messages.files import MAX_BATCH
from tests.support import KIB, MIB, noise, wait_for


def names(fs, folder):
    return [entry.path.removeprefix(f"{folder}/") for entry in fs.walk(folder)]


@pytest.mark.parametrize("size", [0, 1, 64 * KIB, 128 * KIB + 1, MIB, MIB + 1, 3 * MIB - 1])
def test_what_is_written_is_read_back(fs, root, size):
    data = noise(size)
    with fs.open(f"{root}/a", "wb") as file:
        for start in range(0, size, 300_000):
            file.write(data[start : start + 300_000])
    with fs.open(f"{root}/a") as file:
        assert file.read() == data
    lengths = [chunk.length for chunk in fs.locate(f"{root}/a").chunks]
    assert lengths == [min(MIB, size - start) for start in range(0, size, MIB)]


def test_seeks_and_reads_agree_with_a_local_file(fs, root):
    data, rng = noise(20 * MIB + 123), random.Random(1)
    fs.write_bytes(f"{root}/a", data, chunk_size=3 * MIB + 7)
    with fs.open(f"{root}/a") as ours, io.BytesIO(data) as model:
        for _ in range(60):
            if rng.random() < 0.4:
                move = rng.choice([(rng.randrange(len(data) + 9), 0), (7, 1), (-100, 2)])
                assert ours.seek(*move) == model.seek(*move)
            size = rng.choice([0, 1, 70_000, 9 * MIB, -1])
            assert ours.read(size) == model.read(size)
            assert (ours.readline(), ours.tell()) == (model.readline(), model.tell())


def test_other_libraries_take_the_file_objects(fs, root):
    rows = [["naïve", "a\r\nb"], ["日本語", ""]]
    with fs.open(f"{root}/a.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    with fs.open(f"{root}/a.csv", "r", newline="") as file:
        assert list(csv.reader(file)) == rows
    with fs.open(f"{root}/a.gz", "wb") as file, gzip.open(file, "wb") as packed:
        packed.write(b"text" * 1000)
    assert gzip.decompress(fs.read_bytes(f"{root}/a.gz")) == b"text" * 1000
    with fs.open(f"{root}/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", "hello")
    with fs.open(f"{root}/a.zip") as file:
        assert zipfile.ZipFile(file).read("inner") == b"hello"


@pytest.mark.parametrize(("mode", "text"), [("wb", b"x"), ("w", "x")])
def test_a_file_is_replaced_only_by_a_clean_close(fs, root, uploads, mode, text):
    fs.write_bytes(f"{root}/a", b"old")
    with pytest.raises(ZeroDivisionError), fs.open(f"{root}/a", mode) as file:
        file.write(text * 3 * MIB)
        file.flush()
        assert fs.read_bytes(f"{root}/a") == b"old"
        file.write(text * (1 // 0))
    forgotten = fs.open(f"{root}/a", mode)
    forgotten.write(text)
    with pytest.warns(RuntimeWarning, match="never closed"):
        del forgotten
        gc.collect()
    assert (names(fs, root), fs.read_bytes(f"{root}/a")) == (["a"], b"old")
    wait_for(lambda: not uploads())


def test_exclusive_creation_lets_one_writer_win(fs, root):
    first, second = fs.open(f"{root}/a", "xb"), fs.open(f"{root}/a", "xb")
    first.write(b"first")
    first.close()
    with pytest.raises(FileExistsError):
        second.close()
    with pytest.raises(FileExistsError):
        fs.open(f"{root}/a", "x")
    assert fs.read_bytes(f"{root}/a") == b"first"


def test_a_reader_sees_the_file_as_it_was_until_it_refreshes(fs, root):
    fs.record_append(f"{root}/a", b"one ")
    with fs.open(f"{root}/a") as file:
        fs.record_append(f"{root}/a", b"two ")
        fs.write_at(f"{root}/a", 0, b"ONE")
        assert file.read() == b"one "
        file.raw.refresh()
        assert file.read() == b"two "


def test_stream_append_is_visible_once_flushed_and_can_span_chunks(fs, root):
    fs.write_bytes(f"{root}/a", b"start ")
    with fs.open(f"{root}/a", "ab") as file:
        assert file.tell() == 6
        file.write(b"more ")
        file.flush()
        assert fs.read_bytes(f"{root}/a") == b"start more "
        file.write(noise(3 * MIB))
    with fs.open(f"{root}/a", "a") as file:
        file.write("é")
    assert fs.read_bytes(f"{root}/a") == b"start more " + noise(3 * MIB) + "é".encode()


def test_threads_share_one_connection_and_each_record_lands_once(fs, root):
    records = [noise(10_000 + n, seed=n) for n in range(300)]
    with ThreadPoolExecutor(12) as pool:
        offsets = list(pool.map(lambda record: fs.record_append(f"{root}/log", record), records))
    assert fs.read_bytes(f"{root}/log") == b"".join(
        r for _, r in sorted(zip(offsets, records, strict=True))
    )
    assert len(fs.locate(f"{root}/log").chunks) == 3


def test_write_at_spans_chunks_and_can_extend(fs, root):
    expected = bytearray(noise(2 * MIB + 10))
    fs.write_bytes(f"{root}/a", expected)
    for offset, size in [(1, 1), (MIB - 5, 10), (2 * MIB, MIB + 50), (3 * MIB + 50, 7)]:
        expected[offset : offset + size] = patch = noise(size, seed=offset)
        fs.write_at(f"{root}/a", offset, patch)
    with pytest.raises(dfs.InvalidArgument, match="outside"):
        fs.write_at(f"{root}/a", len(expected) + 1, b"x")
    assert fs.read_bytes(f"{root}/a") == expected
    assert fs.fsck(root, deep=True).healthy


def test_errors_are_pythons_own_kinds(fs, root):
    fs.write_bytes(f"{root}/a", b"")
    for kind, mistake in [
        (FileNotFoundError, lambda: fs.open(f"{root}/missing")),
        (IsADirectoryError, lambda: fs.open(root)),
        (IsADirectoryError, lambda: fs.open(root, "wb")),
        (IsADirectoryError, lambda: fs.record_append(root, b"x")),
        (NotADirectoryError, lambda: fs.open(f"{root}/a/b", "wb")),
        (NotADirectoryError, lambda: fs.listdir(f"{root}/a")),
        (PermissionError, lambda: fs.mkdir("/.cairn/mine")),
        (ValueError, lambda: fs.open(f"{root}/a", "r+b")),
        (ValueError, lambda: fs.delete("", recursive=True)),
        (ValueError, lambda: fs.record_append(f"{root}/a", b"")),
        (ValueError, lambda: fs.record_append(f"{root}/a", bytes(256 * KIB + 1))),
        (TypeError, lambda: fs.record_append(f"{root}/a", 5)),
    ]:
        with pytest.raises(kind):
            mistake()
    assert (names(fs, root), fs.stat(f"{root}/a").size) == (["a"], 0)


def test_a_listing_of_several_pages_is_whole_and_in_order(fs, root, tmp_path):
    expected = sorted(f"f{n}" for n in range(2 * MAX_BATCH + 1))
    for name in expected:
        (tmp_path / name).touch()
    fs.put(tmp_path, f"{root}/many")
    assert names(fs, f"{root}/many") == expected


def test_globs(fs, root):
    for name in ("a.txt", "b.txt", "c.log", "[ab].txt", "d/a.txt", "e[1]/x"):
        fs.write_bytes(f"{root}/{name}", b"")

    def matches(pattern):
        return [entry.path.removeprefix(f"{root}/") for entry in fs.glob(f"{root}/{pattern}")]

    assert matches("?.txt") == ["a.txt", "b.txt"]
    assert matches("{a,c}.{txt,log}") == ["a.txt", "c.log"]
    assert matches("*/a.*") == ["d/a.txt"]
    assert matches("[ab].txt") == ["[ab].txt"]
    assert matches("e[1]/*") == ["e[1]/x"]
    assert matches("*.zip") == []


def test_closing_the_connection_flushes_appenders_and_ends_its_use(cluster, root):
    with cluster.local.connect() as fs:
        file = fs.open(f"{root}/a", "a")
        file.write("kept")
    with pytest.raises(ValueError, match="closed"):
        fs.stat("/")
    assert cluster.fs.read_bytes(f"{root}/a") == b"kept"


def test_no_move_or_copy_makes_a_path_that_cannot_be_named(fs, root):
    deep = "/d" * 200
    for name in "ab":
        fs.mkdir(f"{root}/{name}{deep}")
    for move in (fs.rename, fs.snapshot):
        with pytest.raises(dfs.InvalidArgument, match="deep"):
            move(f"{root}/a", f"{root}/b{deep}/a")


def test_the_clusters_own_folder_cannot_be_put_over(fs, tmp_path):
    (tmp_path / ".cairn").mkdir()
    with pytest.raises(PermissionError):
        fs.put(tmp_path / ".cairn", "/", overwrite=True)


def test_after_a_failed_flush_an_appender_never_reports_success(fs, root):
    file = fs.open(f"{root}/a", "ab")
    file.write(b"one")
    fs.delete(f"{root}/a")
    fs.mkdir(f"{root}/a")
    with pytest.raises(IsADirectoryError):
        file.flush()
    fs.delete(f"{root}/a")
    for later in (file.flush, lambda: file.write(b"two"), file.close):
        with pytest.raises(dfs.DfsError, match="a write has failed"):
            later()
    assert file.closed


def test_a_callback_that_uses_the_connection_fails_rather_than_hangs(fs, root):
    with pytest.raises(RuntimeError, match="callback"):
        fs.put(__file__, f"{root}/a", progress=lambda done, total: done and fs.stat("/"))


def test_a_script_can_fork_leave_threads_running_and_forget_to_close(cluster, fs, root):
    script = f"""
import os, threading, dfs
def read():
    assert len(dfs.connect().read_bytes("{root}/big")) == {MIB}
fs = dfs.connect()
fs.write_bytes("{root}/big", bytes({MIB}))
log = fs.open("{root}/log", "a")
log.write("at exit")
if os.fork() == 0:
    read()
    os._exit(0)
assert os.wait()[1] == 0
def late():
    threading.main_thread().join()
    read()
    fs.write_bytes("{root}/late", b"")
threading.Thread(target=late).start()
"""
    subprocess.run([sys.executable, "-c", script], env=cluster.env, check=True, timeout=60)
    assert (names(fs, root), fs.read_bytes(f"{root}/log")) == (["big", "late", "log"], b"at exit")
