"""What a job leaves out of its input, it counts and names."""

import pytest

from mapreduce import InvalidJob, Job, JobFailed
from tests.mapreduce.jobs import WordCount

MARKERS = ["_SUCCESS", ".a.crc", ".DS_Store", "_started_1", "_tmp/_SUCCESS"]


class Numbers(Job):
    skip_bad_records = 100

    def mapper(self, offset, line):
        yield int(line), None


def test_hidden_and_half_copied_files_are_named_and_markers_are_not(local):
    for name in ["a", "a._COPYING_", ".b", "_tmp/c", "sub/_d", *MARKERS]:
        local.file("word\n", name)
    local.file("", "_empty")
    folder = local.folder / "in"
    for given in (folder, folder / "*"):
        finished = local.run(WordCount, given)
        assert (finished.pairs, finished.counters["left_out_files"]) == ([("word", 1)], 4)
        names = [".b", "_tmp/", "a._COPYING_", "sub/_d"]
        assert finished.status.examples == {"left_out_files": [f"{folder}/{n}" for n in names]}
    named = local.run(WordCount, [folder / "sub", folder / "sub/_d"])
    assert (named.pairs, named.status.examples) == ([("word", 1)], {})


def test_markers_alone_are_an_empty_input_but_hidden_data_is_refused(local):
    for name in MARKERS:
        local.file("x", name)
    local.file("", "part-00000")
    assert local.pairs(WordCount, local.folder / "in") == []
    local.file("word", "_data")
    with pytest.raises(InvalidJob, match=r"all of the input was left out.*in/_data"):
        local.run(WordCount, local.folder / "in")


@pytest.mark.parametrize(
    "parts, text",
    [
        ({}, "a\nb\nc\nd\n"),
        ({"input_format": "jsonl"}, "{\n{\n"),
        ({"input_format": "csv"}, "Sales, May\na,b,c\n1,2,3\n"),
        ({"input_format": "csv", "csv_skip_rows": 9}, "a,b\n1,2\n"),
    ],
)
def test_a_job_that_skips_every_record_fails(local, parts, text):
    with pytest.raises(JobFailed, match=r"all of the input was left out.*input\.txt"):
        local.output(type("Set", (Numbers,), parts), text)
    assert not list(local.folder.glob("out*"))


def test_the_first_skipped_records_are_named_whatever_the_splits(local):
    for split_bytes in (2, 1000):
        finished = local.run(Numbers, "x\n" * 9 + "1\n", split_bytes=split_bytes)
        assert (finished.pairs, finished.counters["skipped_records"]) == ([(1, None)], 9)
        places = [text.split(": ")[0] for text in finished.status.examples["skipped_records"]]
        assert places == [f"{local.folder}/in/input.txt, offset {2 * n}" for n in range(5)]


def test_what_a_job_run_by_prepare_skipped_is_reported_too(local):
    class Outer(WordCount):
        def prepare(self, plan):
            plan.collect(Numbers)

    finished = local.run(Outer, "1\nx\n")
    assert finished.counters["Numbers.skipped_records"] == 1
    assert list(finished.status.examples) == ["Numbers.skipped_records"]


def test_the_summary_on_a_cluster(cluster, fs, root, tmp_path):
    job = "import mapreduce\nclass J(mapreduce.Job): input_format = 'csv'; skip_bad_records = 1"
    (tmp_path / "job.py").write_text(job + "; mapper = lambda self, at, row: row.items()")
    fs.write_bytes(f"{root}/in/a", b"Visits\na;b\n1;2\n3\n4;5\n")
    fs.write_bytes(f"{root}/in/b._COPYING_", b"a;b\n1")
    said = cluster.out("run", tmp_path / "job.py", "-i", f"{root}/in", "-o", f"{root}/out")
    assert f"left_out_files: 1\n  {root}/in/b._COPYING_\n" in said
    assert f"lines_above_header: 1\n  {root}/in/a: 'Visits'\n" in said
    assert f"skipped_records: 1\n  {root}/in/a, offset 15: the row has 1 fields" in said
    places = ["-input", f"{root}/in", "-output", f"{root}/streamed"]
    streamed = cluster.json("streaming", *places, "-mapper", "cat")
    assert streamed["examples"] == {"left_out_files": [f"{root}/in/b._COPYING_"]}
