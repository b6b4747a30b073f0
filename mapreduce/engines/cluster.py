"""The cluster engine: hand the job to the job master, and follow it there."""

import contextlib
from typing import IO, TypeVar

from msgspec.structs import replace

from dfs.filesystem import FileSystem
from dfs.protocol.errors import DfsError
from dfs.protocol.frames import MAX_BODY_BYTES
from dfs.protocol.messages.files import Status
from dfs.protocol.requests import Request, encode
from mapreduce import messages
from mapreduce.engines import Watcher
from mapreduce.errors import InvalidJob
from mapreduce.inputs.listing import Entry
from mapreduce.job import Job
from mapreduce.link import MasterLink
from mapreduce.spec import JobStatus, Submission

T = TypeVar("T")

WATCH_SECONDS = 0.25


class ClusterStorage:
    advice = "see `dfs ls`, or store a local file first with `dfs put`"

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs

    def absolute(self, path: str) -> str:
        return self._fs.resolve(path)

    def literal(self, path: str) -> Entry | None:
        status = self._fs.run(self._fs.client.stat_all([path]))[0]
        return _entry(status) if status else None

    def matches(self, pattern: str) -> list[Entry]:
        return [_entry(status) for status in self._fs.glob(pattern)]

    def children(self, folder: str) -> list[Entry]:
        return [_entry(status) for status in self._fs.listdir(folder)]

    def open(self, path: str) -> IO[bytes]:
        return self._fs.open(path)

    def exists(self, path: str) -> bool:
        return self._fs.exists(path)

    def with_side_files_located(self, submission: Submission) -> Submission:
        files = [
            replace(file, layout=self._fs.locate(file.stored)) if file.stored else file
            for file in submission.spec.files
        ]
        return replace(submission, spec=replace(submission.spec, files=files))


def _entry(status: Status) -> Entry:
    return Entry(status.path, status.size, status.is_folder, status.chunk_size)


class ClusterEngine:
    needs_code = True

    def __init__(self, fs: FileSystem, watch: Watcher | None = None) -> None:
        self.storage = ClusterStorage(fs)
        self._fs = fs
        self._watch = watch or (lambda _: None)
        self._master = MasterLink(fs.client.link, fs.cluster_info.services.get(messages.SERVICE))

    def call(self, request: Request[T]) -> T:
        return self._fs.run(self._master.call(request))

    def run(self, submission: Submission, job: type[Job] | None) -> tuple[JobStatus, list[bytes]]:
        request, name = self._request(submission), ""
        try:
            status = self.wait(name := self.call(request))
        except KeyboardInterrupt:  # Nobody is left who wants the result.
            if not name:  # The job may have been accepted all the same, and a retry tells its id.
                with contextlib.suppress(DfsError):
                    name = self._fs.run(self._master.call(request, patience_seconds=0))
            if name:
                self.kill(name)
            raise
        collected = status.state == "succeeded" and submission.output is None
        return status, self.call(messages.Collect(name)) if collected else []

    def submit(self, submission: Submission) -> str:
        return self.call(self._request(submission))

    def wait(self, job: str) -> JobStatus:
        while True:
            status = self.call(messages.Watch(job, WATCH_SECONDS))
            self._watch(status)
            if status.state != "running":
                return status

    def kill(self, job: str) -> JobStatus:
        while True:  # A job master that restarts halfway has forgotten the request.
            self.call(messages.Kill(job))
            if (status := self.call(messages.Watch(job, WATCH_SECONDS))).state != "running":
                return status

    def _request(self, submission: Submission) -> messages.Submit:
        submission = self.storage.with_side_files_located(submission)
        request = messages.Submit(self._fs.client.link.host.new_id(), submission)
        if len(encode(request)) > MAX_BODY_BYTES:
            raise InvalidJob(
                f"a job cannot list {len(submission.inputs)} input files; merge them, or run it "
                "on some at a time"
            )
        return request
