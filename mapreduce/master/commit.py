"""The commit: making a job's output appear whole or not at all (MapReduce 3.3).

Attempts write inside an upload that the job owns, where nobody else looks. When the last step is
done, the files of the winning attempts are gathered into one folder there, and one rename makes
that folder the output. If the job fails, dropping the upload removes every trace. In the paper each
reducer renames its own file, so a failed job can leave some parts behind.

A crash on either side of the rename is harmless. The journal has the folder's id and the rename's
request id, so the next job master can tell whether the rename happened, and repeat it if not.

It cannot tell if it comes so late that the namenode has forgotten both the request and the upload,
and the output is not there. The job then fails, because running it again might commit it twice.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from dfs.client.client import Client
from dfs.client.uploads import Upload
from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, NotFound
from dfs.protocol.tasks import map_concurrently
from mapreduce.errors import JobFailed, output_exists
from mapreduce.master.journal import CommitStarted, JobJournal
from mapreduce.master.state import JobMasterState
from mapreduce.plan.jobs import JobInProgress

GATHERED = "output"
RENAMES_IN_FLIGHT = 16


class OutputCommitter:
    """Commits one job's output, at most once, across any restarts of the job master.

    `retrying` makes a call to the file system, and repeats it while the namenode is away.
    """

    def __init__(
        self,
        master: JobMasterState,
        job: JobInProgress,
        upload: Upload,
        journal: JobJournal,
        retrying: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]],
    ) -> None:
        self._host = master.host
        self._client = master.client
        self._job = job
        self._upload = upload
        self._journal = journal
        self._retrying = retrying
        self.started: CommitStarted | None = None  # From then on the job cannot be killed.

    async def commit(self) -> None:
        """Gather the output, journal the decision to commit it, and rename it into place."""
        output = self._job.submission.output
        if output is None:  # The pairs go back to the submitter, so there is nothing to rename.
            await self._upload.abort()
            return
        if not self.started:
            # Gathering moves the winners' files, so the choice of winners must be durable first.
            await self._journal.flush(sync=True)
            gather = partial(gather_output, self._client, self._upload, self._job)
            folder_id = await self._retrying(gather)
            self.started = CommitStarted(self._host.new_id(), folder_id, at_most_once=True)
            self._journal.add(self.started)
            await self._journal.flush(sync=True)
            self._host.events.emit("output gathered", path=output, task=self._job.id)
        await self._rename(output, self.started)

    async def _rename(self, output: str, started: CommitStarted) -> None:
        rename = partial(self._upload.finish, GATHERED, output, "fail", started.request_id)
        try:
            await self._retrying(rename)
        except (NotFound, AlreadyExists) as error:
            [found] = await self._retrying(lambda: self._client.stat_all([output], exact=False))
            if found and found.id == started.folder_id:
                return  # An earlier job master did the rename.
            if isinstance(error, AlreadyExists):
                raise output_exists(output) from None
            if not started.at_most_once:  # The first release journaled it; the job starts over.
                raise
            raise JobFailed(
                f"{output}: the job master was away while publishing, and the output is not there "
                "now; run the job again, unless its output has been moved or deleted since"
            ) from None


async def gather_output(client: Client, upload: Upload, job: JobInProgress) -> int:
    """Move the winners' files into one folder of the job's upload, and return that folder's id.

    It is safe to repeat after a crash.
    """
    folder = f"{upload.folder}/{GATHERED}"
    await client.mkdir(folder)
    present = {paths.name(entry.path) for entry in await client.listdir(folder, exact=False)}

    async def move_part(part: str) -> None:
        await client.rename(part, paths.join(folder, paths.name(part)))

    waiting = [part for part in job.parts() if paths.name(part) not in present]
    await map_concurrently(waiting, move_part, limit=RENAMES_IN_FLIGHT)
    if job.spec.settings.success_marker and "_SUCCESS" not in present:
        await upload.add([client.new_file(f"{GATHERED}/_SUCCESS", None, None)])
    return (await client.stat(folder, exact=False)).id
