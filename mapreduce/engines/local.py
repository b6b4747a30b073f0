"""The local engine: the same tasks, one after another, in this process.

It is for pdb and unit tests, so the user's own exception comes out of `run` untouched. It cuts
even a tiny input into several splits, so that code which counts on seeing everything fails here
and not first on a cluster.
"""

import contextlib
import glob
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from msgspec.structs import replace

import dfs
from dfs.client import reads
from dfs.protocol import paths
from dfs.protocol.errors import DfsError, InvalidArgument, NotAFolder
from dfs.protocol.requests import Peer
from mapreduce.errors import JobFailed
from mapreduce.inputs.listing import Entry, is_passed_over, vacant
from mapreduce.inputs.unpacking import HEAD_BYTES, is_plain
from mapreduce.job import Job
from mapreduce.master.jobs import JobRun
from mapreduce.master.steps import StepRun
from mapreduce.shipping.receiving import Loaded
from mapreduce.shuffle.runs import MAP_OUTPUT, Run
from mapreduce.spec import InputFile, JobStatus, PythonProgram, Submission
from mapreduce.splits import MAX_SPLIT_BYTES, kept_whole
from mapreduce.tasks import side_files
from mapreduce.tasks.context import Scratch, Task
from mapreduce.tasks.run import run_task
from mapreduce.urls import is_remote

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem
    from mapreduce.engines.cluster import ClusterStorage

SCHEME = "dfs://"
SPLITS = 4
HERE = Peer("local", "", "")


class LocalStorage:
    """Local files and, for reading, those of the cluster if their path says so."""

    advice = "the local engine reads local files, and the cluster's as dfs:///PATH"

    def __init__(self) -> None:
        self._fs: FileSystem | None = None

    @property
    def fs(self) -> "FileSystem":
        """The cluster, which a job on local files never asks for."""
        self._fs = self._fs or dfs.connect()
        return self._fs

    def close(self) -> None:
        if self._fs:
            self._fs.close()

    def absolute(self, path: str) -> str:
        if is_remote(path):
            raise InvalidArgument(
                f"{path}: the local engine takes only local paths and dfs:/// input; drop --engine"
            )
        if _is_in_cluster(path):
            return SCHEME + self.fs.resolve(path)
        return str(Path(paths.local(path)).absolute())

    def literal(self, path: str) -> Entry | None:
        if _is_in_cluster(path):
            entry = self._cluster().literal(paths.without_scheme(path))
            return entry and _with_scheme(entry)
        return _entry(Path(path)) if Path(path).exists() else None

    def matches(self, pattern: str) -> list[Entry]:
        if _is_in_cluster(pattern):
            return list(map(_with_scheme, self._cluster().matches(pattern)))
        return [_entry(Path(path)) for path in glob.glob(pattern, include_hidden=True)]  # noqa: PTH207

    def children(self, folder: str) -> list[Entry]:
        if _is_in_cluster(folder):
            return list(map(_with_scheme, self._cluster().children(folder)))
        return [_entry(path) for path in Path(folder).iterdir()]

    def open(self, path: str) -> IO[bytes]:
        return self.fs.open(path) if _is_in_cluster(path) else Path(path).open("rb")

    def exists(self, path: str) -> bool:
        """Asked only of an output."""
        if _is_in_cluster(path):
            raise InvalidArgument(f"{path}: the local engine writes only locally; drop --engine")
        return Path(path).exists()

    def located(self, submission: Submission) -> Submission:
        """With the layout of each file in the cluster, and the path that its tasks would see."""
        if any(file.stored and _is_in_cluster(file.stored) for file in submission.spec.files):
            submission = self._cluster().with_side_files_located(submission)

        def with_layout(file: InputFile) -> InputFile:
            layout = self.fs.locate(file.path)
            return replace(file, path=layout.status.path, size=layout.status.size, layout=layout)

        inputs = [with_layout(f) if _is_in_cluster(f.path) else f for f in submission.inputs]
        return replace(submission, inputs=inputs)

    def _cluster(self) -> "ClusterStorage":
        from mapreduce.engines.cluster import ClusterStorage

        return ClusterStorage(self.fs)


def _is_in_cluster(path: str) -> bool:
    return paths.without_scheme(path) != path


def _with_scheme(entry: Entry) -> Entry:
    return entry._replace(path=SCHEME + entry.path)


def _entry(path: Path) -> Entry:
    if not (path.is_file() or path.is_dir()):
        if is_passed_over(path.name):  # Such as an editor's lock, which is a link to nothing.
            return Entry(str(path), 0, False)
        raise InvalidArgument(f"{path} is not a regular file; save its contents to one first")
    return Entry(str(path), path.stat().st_size, path.is_dir())


class LocalSite:
    name = "this machine"
    scheme = "file://"

    def __init__(self, scratch: Path, storage: LocalStorage) -> None:
        self._scratch = scratch
        self._storage = storage

    def read(self, file: InputFile, offset: int, length: int) -> bytes | memoryview:
        if file.layout:
            fs = self._storage.fs
            return fs.run(reads.read(fs.client.link, file.layout, offset, length))
        with Path(file.path).open("rb") as opened:
            opened.seek(offset)
            data = opened.read(length)
        if len(data) < length:
            raise DfsError(f"{file.path} shrank while the job was reading it; run the job again")
        return data

    def is_plain(self, file: InputFile) -> bool:
        return is_plain(file.name, bytes(self.read(file, 0, min(HEAD_BYTES, file.size))))

    def write(self, path: str, data: Iterable[bytes]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("xb") as file:
            file.writelines(data)

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in Path(folder).glob("*"))

    def fetch(self, task: Task) -> list[Run]:
        segments = task.order.segments
        return [Run(self._scratch / s.attempt / MAP_OUTPUT, s.offset, s.length) for s in segments]


class LocalEngine:
    needs_code = False

    def __init__(self) -> None:
        self.storage = LocalStorage()

    def run(self, submission: Submission, job: type[Job] | None) -> tuple[JobStatus, list[bytes]]:
        submission = self.storage.located(submission)
        with contextlib.ExitStack() as stack:
            scratch = staging = Path(stack.enter_context(tempfile.TemporaryDirectory("-cairn")))
            if submission.output:  # Stage on the same disk, so that one rename can publish.
                near = next(path for path in Path(submission.output).parents if path.exists())
                if not near.is_dir():
                    raise NotAFolder(f"{submission.output}: {near} is a file, not a folder")
                staging = Path(stack.enter_context(tempfile.TemporaryDirectory("", "_cairn", near)))
            site = LocalSite(scratch, self.storage)
            side_files.unpack(submission.spec.files, scratch / "files", site, Scratch(scratch))
            run = JobRun("job-0", submission, time.time(), str(staging))
            files = submission.inputs
            while len(run.steps) < len(submission.spec.steps):
                split_bytes = min(sum(file.size for file in files) // SPLITS + 1, MAX_SPLIT_BYTES)
                whole = {f.path for f in run.to_look_at(files, split_bytes) if not site.is_plain(f)}
                step = run.begin_step(kept_whole(files, whole), split_bytes)
                _run_step(step, job, site, scratch)
                files = [InputFile(path, Path(path).stat().st_size) for path in step.outputs()]
            if submission.output:
                _publish(list(map(Path, run.parts())), staging, submission)
            return run.status("succeeded", ended=time.time()), run.payloads()


def _run_step(step: StepRun, job: type[Job] | None, site: LocalSite, scratch: Path) -> None:
    while not step.finished:
        attempt = step.start(next(iter(step.ready().idle.values())), HERE, time.time())
        folder = scratch / attempt.id
        folder.mkdir()
        side_files.link(scratch / "files", folder / "work")
        task = Task(step.spec, step.order(attempt), site, Scratch(folder))
        try:
            with contextlib.chdir(folder / "work"):
                result = run_task(task, _loaded(job, step.spec.program))
        except DfsError as error:
            raise JobFailed(f"{attempt.task.name} failed: {error}") from None
        except (Exception, SystemExit) as error:
            error.add_note(f"in {attempt.task.name}, at {task.place() or 'its start or end'}")
            raise
        step.succeed(attempt, result, time.time())
        shutil.rmtree(folder / "work")
        if step.error:
            raise JobFailed(step.error)


def _loaded(job: type[Job] | None, program: object) -> Loaded | None:
    if job and isinstance(program, PythonProgram):
        return Loaded(job, pickle.loads(program.params))
    return None


def _publish(parts: list[Path], staging: Path, submission: Submission) -> None:
    assert submission.output
    gathered = staging / "output"
    gathered.mkdir()
    for part in parts:
        part.rename(gathered / part.name)
    if submission.spec.settings.success_marker:
        (gathered / "_SUCCESS").touch()
    Path(submission.output).parent.mkdir(parents=True, exist_ok=True)
    gathered.rename(vacant(LocalStorage(), submission.output))
