"""Jobs, beside PySpark's two interfaces and a Unix pipe.

Spark is warm: its session is open and has run the job before. Cairn is timed the same way, from
`mapreduce.run` on an open connection, and also as the whole `dfs run` command. Spark reads and
writes plain local files; Cairn reads checksummed replicas and writes three synced ones.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import mapreduce
from benchmarks import compute_inputs
from benchmarks.compute_spark import Spark, SparkJob, spark_session
from benchmarks.harness import MIB, Bench, Cairn, report_ratio, run, timed
from dfs.filesystem import FileSystem

SIZE = 256 * MIB
JOBS = Path(__file__).with_name("compute_jobs.py")
RDD, FRAME = "PySpark RDD", "Spark DataFrame"
SHARED_PREFIX = b"https://www.example.org/catalogue/items/"

MAP_PY = """\
import sys
for line in sys.stdin:
    for word in line.split():
        sys.stdout.write(word + "\\t1\\n")
"""
REDUCE_PY = """\
import itertools, sys
for word, lines in itertools.groupby((line.split("\\t") for line in sys.stdin), lambda f: f[0]):
    print(word, sum(int(count) for _, count in lines), sep="\\t")
"""


def take_output(fs: FileSystem, folder: str = "/out") -> bytes:
    data = b"".join(fs.read_bytes(part.path) for part in fs.glob(f"{folder}/part-*"))
    fs.delete(folder, recursive=True)
    return data


Contestant = Callable[[Path], tuple[float, bytes]]  # From an input, to seconds and the output.


class Race:
    """Makes contestants, times them in turns, and sees that they all give the same answer."""

    def __init__(self, bench: Bench, cairn: Cairn, fs: FileSystem) -> None:
        self._bench, self._cairn, self._fs = bench, cairn, fs
        self._local_output = bench.scratch / "out"

    def run(self, source: Path, *, ordered: bool, **contestants: Contestant) -> dict[str, float]:
        if not self._fs.exists(f"/{source.name}"):
            self._fs.put(source, f"/{source.name}")
        answers: dict[Path, bytes] = {}

        def entered(contestant: Contestant) -> Callable[[], float]:
            def turn() -> float:
                seconds, output = contestant(source)
                answer = output if ordered else b"\n".join(sorted(output.splitlines()))
                if answers.setdefault(source, answer) != answer or not answer:
                    raise AssertionError("the contestants' outputs differ")
                return seconds

            return turn

        return self._bench.race(**{name: entered(one) for name, one in contestants.items()})

    def library(self, job: str, **params: str) -> Contestant:
        return self._ours(lambda at: mapreduce.run(job, at, "/out", params=params, engine=self._fs))

    def command(self, *words: object) -> Contestant:
        return self._ours(lambda at: self._cairn.dfs(*words, "--input", at, "--output", "/out"))

    def spark(self, spark: Spark, job: SparkJob) -> dict[str, Contestant]:
        target = self._local_output.as_uri()
        return {
            RDD: self._theirs(lambda at: spark.as_rdd(job, at.as_uri(), target)),
            FRAME: self._theirs(lambda at: spark.as_frame(job, at.as_uri(), target)),
        }

    def pipe(self, script: str) -> Contestant:
        line = f'mkdir "$2" && ({script}) < "$1" > "$2"/part-00000'
        target, environment = str(self._local_output), os.environ | {"LC_ALL": "C"}
        return self._theirs(lambda at: run(["sh", "-c", line, "sh", str(at), target], environment))

    def _ours(self, work: Callable[[str], object]) -> Contestant:
        return lambda source: (timed(lambda: work(f"/{source.name}")), take_output(self._fs))

    def _theirs(self, work: Callable[[Path], object]) -> Contestant:
        def contestant(source: Path) -> tuple[float, bytes]:
            seconds = timed(lambda: work(source))
            output = b"".join(map(Path.read_bytes, sorted(self._local_output.glob("part-*"))))
            shutil.rmtree(self._local_output)
            return seconds, output

        return contestant


def word_count(bench: Bench) -> None:
    """Word count of 256 MiB, written in each of three ways, and of one line, beside PySpark."""
    (one_line := bench.scratch / "one-line").write_text("to be or not to be\n")
    with bench.cluster() as cairn, cairn.connect() as fs, spark_session(bench) as spark:
        race = Race(bench, cairn, fs)
        both = {"built_in": race.library("wordcount"), **race.spark(spark, spark.word_count())}
        took = race.run(
            compute_inputs.text(bench, SIZE),
            ordered=False,
            plain=race.library(f"{JOBS}:WordCount"),
            fold=race.library(f"{JOBS}:DeclaredSum"),
            **both,
        )
        tiny = race.run(one_line, ordered=False, command=race.command("run", "wordcount"), **both)
    report_ratio("word count, per record", took["plain"], RDD, took[RDD], target=1.7)
    report_ratio("word count, declared sum", took["fold"], RDD, took[RDD], target=2.2)
    report_ratio("the built-in, with batches", took["built_in"], RDD, took[RDD], target=4)
    report_ratio("the built-in, with batches", took["built_in"], FRAME, took[FRAME], target=1)
    for peer in (RDD, FRAME):
        report_ratio("a job of one line", tiny["built_in"], peer, tiny[peer], target=1)
    report_ratio("a job of one line, as a command", tiny["command"], RDD, tiny[RDD])


def grep_and_sort(bench: Bench) -> None:
    """grep and sort of 256 MiB, beside PySpark."""
    word, regex = compute_inputs.NEEDLE, r"q[a-z]{2,}(ing|ed)\b"
    text, records = compute_inputs.text(bench, SIZE), compute_inputs.records(bench, SIZE)
    prefixed = compute_inputs.records(bench, SIZE, SHARED_PREFIX)
    with bench.cluster() as cairn, cairn.connect() as fs, spark_session(bench) as spark:
        race = Race(bench, cairn, fs)
        for name, source, ours, theirs, target in [
            ("grep for a word", text, race.library("grep", pattern=word), spark.find(word), 6),
            ("grep for a regex", text, race.library("grep", pattern=regex), spark.grep(regex), 0),
            ("sort", records, race.library("sort"), spark.sort(), 6),
            ("sort, with a long shared prefix", prefixed, race.library("sort"), spark.sort(), 0),
        ]:
            took = race.run(source, ordered=True, ours=ours, **race.spark(spark, theirs))
            report_ratio(name, took["ours"], RDD, took[RDD], target)
            report_ratio(name, took["ours"], FRAME, took[FRAME])


def streaming(bench: Bench) -> None:
    """Streaming word count of 64 MiB, beside the same scripts in `map | sort | reduce`."""
    scripts = [bench.scratch / "map.py", bench.scratch / "reduce.py"]
    for path, text in zip(scripts, (MAP_PY, REDUCE_PY), strict=True):
        path.write_text(text)
    mapper, reducer = (shlex.join([sys.executable, str(path)]) for path in scripts)
    flags = ["streaming", "-file", *scripts, "-mapper", "map.py", "-reducer", "reduce.py"]
    with bench.cluster() as cairn, cairn.connect() as fs:
        race = Race(bench, cairn, fs)
        took = race.run(
            compute_inputs.text(bench, SIZE // 4),
            ordered=False,
            plain=race.command(*flags),
            parallel=race.command(*flags, "-numReduceTasks", os.cpu_count()),
            pipe=race.pipe(f"{mapper} | sort | {reducer}"),
        )
    report_ratio("Streaming, one reducer", took["plain"], "the pipe", took["pipe"])
    report_ratio("Streaming, a reducer for each core", took["parallel"], "the pipe", took["pipe"])


BENCHMARKS = {"wordcount": word_count, "grep-sort": grep_and_sort, "streaming": streaming}
