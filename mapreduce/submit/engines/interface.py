"""What every engine offers the submitter."""

from collections.abc import Callable
from typing import Protocol

from mapreduce.job import Job
from mapreduce.protocol.spec import JobStatus, Submission
from mapreduce.submit.storage.listing import Storage

Watcher = Callable[[JobStatus], None]


class Engine(Protocol):
    """A place where jobs run."""

    needs_code: bool  # Whether tasks run where the job's class is not already loaded.

    @property
    def storage(self) -> Storage: ...

    def run(self, submission: Submission, job: type[Job] | None) -> tuple[JobStatus, list[bytes]]:
        """Run a job to its end. Returns its status, and its pairs if it had no output path."""
