"""Running one attempt. Every engine comes through here."""

import numbers
from typing import Protocol

from mapreduce.errors import BadRecord, PermanentFailure, brief, printable
from mapreduce.job import only_sorts_lines
from mapreduce.protocol.spec import AttemptResult
from mapreduce.shipping.receiving import LoadedJob
from mapreduce.task.context import TaskContext
from mapreduce.task.map_task import PythonTask
from mapreduce.task.streaming.task import StreamingTask

MAX_COUNTERS = 1000


class Program(Protocol):
    """It has a method for each phase of its steps."""

    def map(self) -> None: ...
    def reduce(self) -> None: ...


def run_task(task: TaskContext, loaded: LoadedJob | None) -> AttemptResult:
    """`loaded` is a Python job, or None for a Streaming one."""
    try:
        getattr(_program(task, loaded), task.assignment.phase)()
    except BadRecord as error:
        raise PermanentFailure(
            "; ".join([f"{task.place()}: {error}", *getattr(error, "__notes__", [])])
        ) from None
    except KeyError as error:
        if task.columns:
            error.add_note(f"the file's header names the columns {brief(task.columns, 300)}")
        raise
    if task.assignment.phase == "map":
        task.result.used_data |= task.counters["map_input_records"] > task.records_mapped_in_vain
        task.counters.update(map_input_bytes=task.total_bytes, spills=len(task.result.spills))
    task.result.counters = _checked_counters(task)
    return task.result


def _program(task: TaskContext, loaded: LoadedJob | None) -> Program:
    if loaded is None:
        return StreamingTask(task)
    job = loaded.job
    if (
        not job.steps
        and task.assignment.reducers
        and task.assignment.folder
        and only_sorts_lines(job)
    ):
        from mapreduce.task.fast.line_sort import LineSort  # Imports Arrow, which is slow.

        return LineSort(task, job.compression)
    return PythonTask(task, job, loaded.params)


def _checked_counters(task: TaskContext) -> dict[str, int]:
    if len(task.counters) > MAX_COUNTERS:
        raise PermanentFailure(
            f"a task may use at most {MAX_COUNTERS} counters; count such things by yielding pairs"
        )
    for name, amount in task.counters.items():
        if not (isinstance(amount, numbers.Integral) and abs(amount) < 1 << 63):
            raise PermanentFailure(
                f"the counter {brief(name)} is {brief(amount)}; count in whole numbers"
            )
    return {printable(str(name)): int(amount) for name, amount in task.counters.items()}
