"""The process of one attempt: load the job, run the task, and leave its outcome in a file."""

import contextlib
import gc
import os
import resource
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path

import msgspec

from dfs.client.discovery import ClientConfig, discover
from dfs.filesystem import FileSystem
from dfs.protocol.errors import InvalidArgument, NotFound
from mapreduce.errors import MapOutputLost, PermanentFailure, TaskFailed, printable
from mapreduce.protocol.spec import AttemptOutcome, AttemptProgress, JobSpec, PythonProgram
from mapreduce.shipping import loading
from mapreduce.shipping.environment import read_at_start, set_variables
from mapreduce.shipping.receiving import LoadedJob, received
from mapreduce.task import side_files
from mapreduce.task.context import ScratchFolder, TaskContext, interpreter
from mapreduce.task.run import run_task
from mapreduce.worker import folders
from mapreduce.worker.process_runner import kill_group
from mapreduce.worker.task_io import WorkerIO

TARGET_VARIABLE = "CAIRN_TASK_TARGET"  # Names the cluster to an attempt on a Spark executor.
REPORT_SECONDS = 0.1
MAX_LOG_BYTES = 16 << 20
MAX_ERROR_CHARS = 8000
MAX_RESERVED_BYTES = 4 << 30


def main(folder: Path, *, forked: bool = True) -> None:
    """Run the attempt that is set up in this folder. This ends the process, and never returns."""
    spec = folders.get(folder.parent / folders.SPEC, JobSpec)
    setup = folders.get(folder / folders.SETUP, folders.AttemptSetup)
    outcome = AttemptOutcome(setup.assignment.job, setup.assignment.attempt)
    task = None
    try:
        if forked and _needs_a_new_interpreter(spec):
            python = interpreter(spec.settings, setup.worker)
            words = [python, "-P", "-u", "-m", "mapreduce.worker.attempt_process", str(folder)]
            (folder / folders.STARTING).touch()
            os.execve(python, words, {**os.environ, **read_at_start(spec.settings.env)})
        (folder / folders.STARTING).unlink(missing_ok=True)
        task = _task_context(spec, setup, folder)
        set_variables(spec.settings.env)
        reporter = _ProgressReporter(task)
        threading.Thread(target=reporter.run, args=(os.getppid(),), daemon=True).start()
        # Buffers hold millions of objects, and the usual collector would keep going over them.
        gc.set_threshold(50_000, 20, 100)
        side_files.unpack(spec.files, folder.parent / folders.FILES, task.io, task.scratch)
        side_files.link(folder.parent / folders.FILES, folder / folders.WORK)
        os.chdir(folder / folders.WORK)
        with _load_job(spec, folder.parent / folders.FILES) as loaded:
            task.progress_ticks += 1  # The task timeout applies from this first tick on.
            task.path = task.assignment.ranges[0].file.name if task.assignment.ranges else ""
            # Report now, because code that is stuck in C, as a regex can be, stops the thread too.
            reporter.report()
            task.path = ""
            result = run_task(task, loaded)
        outcome.result = result
    except BaseException as error:
        _record_failure(outcome, error, task, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    outcome.peak_memory_bytes = peak if sys.platform == "darwin" else peak << 10
    folders.put(folder / folders.OUTCOME, outcome)
    os._exit(0)  # The user's threads and exit handlers get no chance to hold the slot.


def _needs_a_new_interpreter(spec: JobSpec) -> bool:
    """Whether the job asks for a Python, or for variables, that a fork cannot give it."""
    is_asked_for = spec.settings.python or read_at_start(spec.settings.env)
    return bool(is_asked_for) and isinstance(spec.program, PythonProgram)


def _task_context(spec: JobSpec, setup: folders.AttemptSetup, folder: Path) -> TaskContext:
    near = setup.chunkserver or None
    fs = FileSystem(_client_config(spec), near=near, wait_seconds=setup.retry_seconds)
    reserved_bytes = min(shutil.disk_usage(folder).total // 10, MAX_RESERVED_BYTES)
    io = WorkerIO(setup.worker, fs, spec.settings.memory_bytes)
    return TaskContext(spec, setup.assignment, io, ScratchFolder(folder, reserved_bytes))


def _client_config(spec: JobSpec) -> ClientConfig:
    """How to reach the cluster.

    The token is then taken out of the environment, or a program such as `env` would print it.
    """
    whole = os.environ.pop(TARGET_VARIABLE, None)
    target = msgspec.json.decode(whole, type=ClientConfig) if whole else discover(user=spec.user)
    os.environ.pop("DFS_TOKEN", None)
    return target


def _load_job(spec: JobSpec, files: Path) -> contextlib.AbstractContextManager[LoadedJob | None]:
    if isinstance(spec.program, PythonProgram):
        return received(spec.program, files)
    return contextlib.nullcontext()


class _ProgressReporter:
    """Keeps the attempt's progress in a file, from which the worker's heartbeats take it."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._seen: object = None
        self._beats = 0
        self._reporting = threading.Lock()

    def run(self, parent: int) -> None:
        """Report until the fork server dies, and keep the attempt's log to a bounded size."""
        log = self._task.scratch.folder / folders.LOG
        while os.getppid() == parent:
            time.sleep(REPORT_SECONDS)
            self.report()
            with contextlib.suppress(OSError):
                if log.stat().st_size > MAX_LOG_BYTES:
                    os.truncate(log, 0)  # Only its end is kept in any case.
        kill_group(os.getpid())  # The fork server is gone, so nobody else would end this attempt.

    def report(self) -> None:
        task = self._task
        # A full disk is for the task itself to report.
        with self._reporting, contextlib.suppress(OSError):
            place, counted = printable(task.place()), sum(list(task.counters.values()))
            signs = place, counted, task.progress_ticks, task.done_bytes, task.note
            if signs != self._seen:
                self._seen, self._beats = signs, self._beats + bool(task.progress_ticks)
                fraction = min(task.done_bytes / max(task.total_bytes, 1), 1)
                progress = AttemptProgress(fraction, self._beats, place, task.note)
                folders.put(task.scratch.folder / folders.PROGRESS, progress)


def _record_failure(
    outcome: AttemptOutcome, error: BaseException, task: TaskContext | None, folder: Path
) -> None:
    """Put the error into the outcome, and say whether another attempt is worth making."""
    if isinstance(error, TaskFailed):
        text = str(error)
    else:
        where = f"at {task.place()}" if task and task.place() else "at its start or end"
        text = f"{where}\n{loading.users_traceback(error)}"
        # With no frame of the user's in it, the fault may be ours, and the log gets it all.
        print(text if "Traceback" in text else traceback.format_exc(), file=sys.stderr)
    text = folders.without_scratch(text, folder)
    if len(text) > MAX_ERROR_CHARS:
        text = f"{text[: MAX_ERROR_CHARS // 2]} [...] {text[-MAX_ERROR_CHARS // 2 :]}"
    outcome.error = printable(text)
    outcome.permanent = isinstance(
        error, PermanentFailure | ImportError | NotFound | InvalidArgument
    )
    outcome.lost_map_attempts = error.attempts if isinstance(error, MapOutputLost) else []


if __name__ == "__main__":
    main(Path(sys.argv[1]), forked=False)
