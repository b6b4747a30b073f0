"""The submitter's line to Spark: finding its context, and waiting for an action on it."""

import atexit
import contextlib
import json
import os
import re
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

from py4j.protocol import Py4JError  # type: ignore[import, unused-ignore]
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError

from dfs.protocol.errors import Unavailable
from mapreduce.errors import InvalidJob, JobFailed
from mapreduce.submit.engines.spark.executor import FAILURE_MARK

T = TypeVar("T")

WATCH_SECONDS = 0.25


class Activity(NamedTuple):
    done: int
    running: int


@contextlib.contextmanager
def spark_context(master: str | None) -> Iterator[SparkContext]:
    """The program's own context if it has one. Or else a new one, which later jobs share.

    Whatever Spark raises meanwhile comes out as `JobFailed`.
    """
    context = SparkContext._active_spark_context or _new_context(master)
    if master not in (None, context.master):
        raise InvalidJob(
            f"this program already uses Spark at {context.master}, and can use only one; "
            f"stop that SparkContext to use {master}"
        )
    try:
        yield context
    except Py4JError as error:
        cause = _cause(error)
        with contextlib.suppress(Py4JError, ConnectionError):  # The JVM may be gone altogether.
            if context._jsc.sc().isStopped():
                context.stop()  # So that the next job starts another.
                cause = f"Spark at {context.master} did not answer, or ended the application"
        raise JobFailed(cause) from None


def _new_context(master: str | None) -> SparkContext:
    conf = SparkConf().setAppName("cairn").set("spark.ui.showConsoleProgress", "false")
    if master:
        conf.setMaster(master)
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        context = SparkContext(conf=conf)
    except (Py4JError, PySparkRuntimeError) as error:
        raise Unavailable(
            f"Spark did not start ({_cause(error)}); check --master, and that Java is installed"
        ) from None
    atexit.register(context.stop)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, on_interrupt)  # PySpark's would call the JVM in mid-call.
    if str(context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # The `python3` on the PATH may not have Cairn.
    context.environment["PYTHONSAFEPATH"] = "1"  # The current folder may hold a mapreduce.py.
    if not context.getConf().contains("spark.log.level"):
        context.setLogLevel("OFF")  # Or each failed attempt prints pages of Java's stack.
    return context


def awaited(
    context: SparkContext, label: str, action: Callable[[], T], watch: Callable[[Activity], None]
) -> T:
    """Run an action under a label for Spark's UI. On Ctrl-C its tasks are cancelled."""
    group = uuid.uuid4().hex

    def labelled() -> T:
        context.setJobGroup(group, label, interruptOnCancel=True)
        return action()

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(labelled)
        try:
            while not wait([result], WATCH_SECONDS).done:
                watch(_activity(context, group))
            return result.result()
        finally:
            while not result.done():  # A cancellation misses an action that has yet to begin.
                context.cancelJobGroup(group)
                wait([result], WATCH_SECONDS)


def _activity(context: SparkContext, group: str) -> Activity:
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = [stage for job in jobs for n in job.stageIds if (stage := tracker.getStageInfo(n))]
    return Activity(sum(s.numCompletedTasks for s in stages), sum(s.numActiveTasks for s in stages))


def _cause(error: Exception) -> str:
    """What matters in Spark's pages of stack trace."""
    text = str(error)
    if ours := re.search(f'{FAILURE_MARK}(".*")', text):
        return str(json.loads(ours[1]))
    if missing := re.search(r"No module named '\S+'", text):
        return (
            f"the executors' Python cannot run Cairn ({missing[0]}); install cairn-dfs there, "
            "and name that interpreter in PYSPARK_PYTHON"
        )
    lines = [line.removeprefix(": ") for line in text.splitlines() if line.startswith(": ")]
    return (lines or text.splitlines() or [repr(error)])[0]
