"""The cluster engine: hand the job to the job master, and follow it there."""

import contextlib
from typing import TypeVar

from dfs.filesystem import FileSystem
from dfs.protocol.errors import DfsError
from dfs.protocol.multiplexer import MAX_REQUEST_BYTES
from dfs.protocol.requests import Request, encode
from mapreduce.errors import InvalidJob
from mapreduce.job import Job
from mapreduce.protocol import messages
from mapreduce.protocol.master_link import JobMasterLink
from mapreduce.protocol.spec import JobStatus, Submission
from mapreduce.submit.engines.interface import Watcher
from mapreduce.submit.storage.cluster import ClusterStorage

T = TypeVar("T")

WATCH_SECONDS = 0.25


class ClusterEngine:
    """The client of the job master."""

    needs_code = True

    def __init__(self, fs: FileSystem, watch: Watcher | None = None) -> None:
        self.storage = ClusterStorage(fs)
        self._fs = fs
        self._watch = watch or (lambda _: None)
        self._master = JobMasterLink(fs.client, fs.cluster_info.services.get(messages.SERVICE))

    def call(self, request: Request[T]) -> T:
        return self._fs.run(self._master.call(request))

    def run(self, submission: Submission, job: type[Job] | None) -> tuple[JobStatus, list[bytes]]:
        """Submit a job and wait for its end. On Ctrl-C the job is killed."""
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
        return status, self.call(messages.CollectPairs(name)) if collected else []

    def submit(self, submission: Submission) -> str:
        """Submit a job, and return its id without waiting."""
        return self.call(self._request(submission))

    def start(self, submission: Submission) -> JobStatus:
        """Submit a job, and return its first status without waiting for it to end."""
        return self.call(messages.WatchJob(self.submit(submission)))

    def wait(self, job: str) -> JobStatus:
        """Follow a job to its end, and show each status to the watcher."""
        while True:
            status = self.call(messages.WatchJob(job, WATCH_SECONDS))
            self._watch(status)
            if status.state != "running":
                return status

    def kill(self, job: str) -> JobStatus:
        while True:  # A job master that restarts halfway has forgotten the request.
            self.call(messages.KillJob(job))
            if (status := self.call(messages.WatchJob(job, WATCH_SECONDS))).state != "running":
                return status

    def _request(self, submission: Submission) -> messages.SubmitJob:
        submission = self.storage.with_side_files_located(submission)
        request = messages.SubmitJob(self._fs.client.host.new_id(), submission)
        if len(encode(request)) > MAX_REQUEST_BYTES:
            raise InvalidJob(
                f"a job cannot list {len(submission.inputs)} input files; merge them, or run it "
                "on some at a time"
            )
        return request
