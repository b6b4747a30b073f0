"""Running one attempt. Every engine comes through here."""

import numbers
from typing import Protocol

from mapreduce.errors import BadRecord, Hopeless, brief, printable
from mapreduce.job import only_sorts_lines
from mapreduce.shipping.receiving import Loaded
from mapreduce.spec import Result
from mapreduce.streaming.task import StreamingTask
from mapreduce.tasks.context import Task
from mapreduce.tasks.python import PythonTask

MAX_COUNTERS = 1000


class Program(Protocol):
    """It has a method for each phase of its steps."""

    def map(self) -> None: ...
    def reduce(self) -> None: ...


def run_task(task: Task, loaded: Loaded | None) -> Result:
    """`loaded` is a Python job, or None for a Streaming one."""
    try:
        getattr(_program(task, loaded), task.order.phase)()
    except BadRecord as error:
        raise Hopeless(
            "; ".join([f"{task.place()}: {error}", *getattr(error, "__notes__", [])])
        ) from None
    except KeyError as error:
        if task.columns:
            error.add_note(f"the file's header names the columns {brief(task.columns, 300)}")
        raise
    if task.order.phase == "map":
        task.result.used_data |= task.counters["map_input_records"] > task.records_mapped_in_vain
        task.counters.update(map_input_bytes=task.total_bytes, spills=len(task.result.spills))
    task.result.counters = _checked_counters(task)
    return task.result


def _program(task: Task, loaded: Loaded | None) -> Program:
    if loaded is None:
        return StreamingTask(task)
    job = loaded.job
    if not job.steps and task.order.reducers and task.order.folder and only_sorts_lines(job):
        from mapreduce.tasks.line_sort import LineSort  # Imports Arrow, which is slow.

        return LineSort(task, job.compression)
    return PythonTask(task, job, loaded.params)


def _checked_counters(task: Task) -> dict[str, int]:
    if len(task.counters) > MAX_COUNTERS:
        raise Hopeless(
            f"a task may use at most {MAX_COUNTERS} counters; count such things by yielding pairs"
        )
    for name, amount in task.counters.items():
        if not (isinstance(amount, numbers.Integral) and abs(amount) < 1 << 63):
            raise Hopeless(f"the counter {brief(name)} is {brief(amount)}; count in whole numbers")
    return {printable(str(name)): int(amount) for name, amount in task.counters.items()}
