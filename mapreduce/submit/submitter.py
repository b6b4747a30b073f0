"""Submitting a job: check it, list its input, pack its code, and hand it to an engine.

`dfs run` is a thin layer over this.
"""

import contextlib
import copy
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mapreduce.errors import InvalidJob, JobFailed
from mapreduce.job import Job, PathLike, defines
from mapreduce.protocol.left_out import LeftOutReport
from mapreduce.protocol.spec import InputFile, JobSettings, JobStatus, SideFile, Submission
from mapreduce.shipping.environment import variables_set
from mapreduce.shipping.loading import LOADING
from mapreduce.submit.checking import check_job, checked_settings, settled_params
from mapreduce.submit.engines.choice import open_engine
from mapreduce.submit.engines.interface import Engine
from mapreduce.submit.job_files import named_job
from mapreduce.submit.packing import pack
from mapreduce.submit.py_files import importable
from mapreduce.submit.storage.listing import list_inputs, vacant
from mapreduce.task.shuffle.runs import read_frames

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem


@dataclass(frozen=True)
class Finished:
    """What `run` returns for a job that succeeded."""

    status: JobStatus
    pairs: list[tuple[Any, Any]]  # The output, if the job was given no path for it.

    @property
    def counters(self) -> dict[str, int]:
        return self.status.counters


def run(
    job: type[Job] | str,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    engine: "str | FileSystem" = "cluster",
    master: str | None = None,
    reducers: int | None = None,
    files: PathLike | Iterable[PathLike] = (),
    py_files: PathLike | Iterable[PathLike] = (),
    **settings: Any,
) -> Finished:
    """Run a job and wait for it. Raises `JobFailed` unless it succeeds.

    `job` is a class, a built-in's name or a file. `engine` is "cluster", "local", "spark", or a
    connection that `dfs.connect` made. With `master`, Spark's URL, a job on such a connection runs
    on Spark. `settings` are the fields of `JobSettings`.
    """
    if LOADING.get():
        raise InvalidJob(
            f"{LOADING.get()} runs a job whenever it is imported; "
            'put the call under `if __name__ == "__main__":`'
        )
    with contextlib.ExitStack() as stack:
        chosen = checked_settings(JobSettings(**settings))
        opened = stack.enter_context(open_engine(engine, master))
        job, code = stack.enter_context(loaded_job(job, chosen, _listed(py_files)))
        submitter = Submitter(opened, _listed(inputs), chosen, _listed(files), code)
        target = None if output is None else os.fspath(output)
        return submitter.finish(job, submitter.submission(job, target, params or {}, reducers))


@contextlib.contextmanager
def loaded_job(
    job: type[Job] | str, settings: JobSettings, py_files: Iterable[str]
) -> Iterator[tuple[type[Job], list[SideFile]]]:
    """Load the job's class and its `py_files`, with this process set up as its tasks will be."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(variables_set(checked_settings(settings).env))
        files = stack.enter_context(importable(py_files))
        yield stack.enter_context(named_job(job)) if isinstance(job, str) else job, files


def _listed(paths: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


class Submitter:
    """Turns jobs into submissions for one engine and one input. It is the `Plan` of `prepare`."""

    def __init__(
        self,
        engine: Engine,
        inputs: Iterable[str],
        settings: JobSettings,
        files: Iterable[str] = (),
        py_files: Iterable[SideFile] = (),
    ) -> None:
        self._engine = engine
        self._settings = checked_settings(settings)
        self._files = list(files)
        self._py_files = list(py_files)
        listing = list_inputs(engine.storage, inputs)
        self._sizes = {file.path: file.size for file in listing.files}
        self._left_out = listing.left_out_report()
        self.inputs = [file.path for file in listing.files]  # `prepare` may change these.

    def collect(
        self, job: type[Job], inputs: PathLike | Iterable[PathLike] | None = None, /, **params: Any
    ) -> list[tuple[Any, Any]]:
        """Run another job, by default on the same input, and return its pairs."""
        submitter = copy.copy(self)
        submitter.inputs = _listed(self.inputs if inputs is None else inputs)
        submitter._left_out = LeftOutReport()
        finished = submitter.finish(job, submitter.submission(job, None, params, None))
        # Of a loop's rounds, only the last is reported.
        for counter, examples in finished.status.examples.items():
            name = f"{job.__name__}.{counter}"
            self._left_out.counters[name] = finished.counters[counter]
            self._left_out.examples[name] = examples
        return finished.pairs

    def submission(
        self, job: type[Job], output: str | None, params: Mapping[str, Any], reducers: int | None
    ) -> Submission:
        """Check the job, let its `prepare` run, and pack it with the list of its input files."""
        check_job(job)
        params = settled_params(job, params)
        output = None if output is None else vacant(self._engine.storage, output)
        if defines(job, "prepare"):
            instance = job()
            instance.params = params
            instance.prepare(self)
            params = instance.params
        spec = pack(
            job,
            params,
            self._settings,
            reducers=reducers,
            files=self._files,
            py_files=self._py_files,
            with_code=self._engine.needs_code,
        )
        inputs = [file for path in self.inputs for file in self._files_at(path)]
        return Submission(spec, inputs, output, self._left_out)

    def finish(self, job: type[Job], submission: Submission) -> Finished:
        """Run the submission on the engine to its end. Raises `JobFailed` unless it succeeds."""
        status, payloads = self._engine.run(submission, job)
        if status.state != "succeeded":
            raise JobFailed.of(status)
        pairs = [
            pair
            for payload in payloads
            for body in read_frames(io.BytesIO(payload).read)
            for pair in pickle.loads(body)
        ]
        return Finished(status, pairs)

    def _files_at(self, name: str) -> list[InputFile]:
        """The files that one of `inputs` stands for."""
        if name in self._sizes:
            return [InputFile(name, self._sizes[name])]
        listing = list_inputs(self._engine.storage, [name])
        report = listing.left_out_report()
        self._left_out.merge(report.counters, report.examples)
        return [InputFile(file.path, file.size) for file in listing.files]
