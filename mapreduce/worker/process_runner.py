"""Running attempts as real processes, by way of the fork server."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from dfs.protocol.tasks import await_uncancelled
from dfs.runtime.threads import in_thread
from mapreduce.errors import how_it_ended
from mapreduce.protocol.messages import WorkerInfo
from mapreduce.protocol.spec import AttemptOutcome, AttemptProgress, JobSpec, TaskAssignment
from mapreduce.task.context import MAP_OUTPUT
from mapreduce.worker import folders

KEPT_LOG_BYTES = 32 << 10
LIVE_LOG_BYTES = 2 << 10
LAST_LINES = 10

TASK_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # A set has the same order in every attempt.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Page faults cost more than the copies that cause them. So malloc is to keep the blocks that a
    # task frees and wants again at once, and to use huge pages for its buffers.
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_threshold={8 << 20}:"
    f"glibc.malloc.trim_threshold={16 << 20}:glibc.malloc.hugetlb=1",
}


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


@dataclass
class _Child:
    """An attempt's process, as far as the fork server has told us of it."""

    exited: "asyncio.Future[int]"
    pid: int | None = None


class _ForkServerLink:
    """Our end of one fork server."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._children: dict[str, _Child] = {}
        self.listening = asyncio.create_task(self._listen())

    async def run(self, folder: Path, imports: list[str]) -> int:
        child = self._children[str(folder)] = _Child(asyncio.get_running_loop().create_future())
        self._say("start", str(folder), imports)
        return await await_uncancelled(child.exited, lambda: self._say("kill", str(folder)))

    async def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        await await_uncancelled(self.listening)

    def _say(self, *words: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(words).encode() + b"\n")

    async def _listen(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            news, folder, number = json.loads(line)
            if news == "started":
                self._children[folder].pid = number
            else:
                self._children.pop(folder).exited.set_result(number)
        status = await self._process.wait()
        for child in self._children.values():  # The server died, and left these to us.
            if child.pid:
                kill_group(child.pid)
            child.exited.set_result(status)


class ProcessRunner:
    """Runs each attempt in a process and a folder of its own, below `root`."""

    def __init__(
        self, root: Path, info: WorkerInfo, environment: dict[str, str], retry_seconds: float
    ) -> None:
        self._retry_seconds = retry_seconds
        self._root = root
        self._info = info
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self._environment = {**os.environ, **TASK_ENVIRONMENT, "PATH": path, **environment}
        self._forks: _ForkServerLink | None = None
        self._starting = asyncio.Lock()

    async def run(self, spec: JobSpec, assignment: TaskAssignment) -> AttemptOutcome:
        folder = self._folder(assignment)
        try:
            folder.mkdir(parents=True)
            if not (folder.parent / folders.SPEC).exists():
                folders.put(folder.parent / folders.SPEC, spec)
            setup = folders.AttemptSetup(
                assignment, self._info.peer.id, self._info.chunkserver, self._retry_seconds
            )
            folders.put(folder / folders.SETUP, setup)
            status = await (await self._fork_server()).run(
                folder, spec.steps[assignment.step].imports
            )
            return self._outcome(assignment, status)
        except OSError as error:
            return AttemptOutcome(
                assignment.job, assignment.attempt, error=f"it could not be run: {error}"
            )
        finally:
            await _remove(folder)

    def progress(self, assignment: TaskAssignment) -> AttemptProgress:
        folder = self._folder(assignment)
        try:
            progress = folders.get(folder / folders.PROGRESS, AttemptProgress)
        except FileNotFoundError:
            return AttemptProgress()
        return replace(progress, log=_log_tail(folder, LIVE_LOG_BYTES))

    async def drop(self, job: str) -> None:
        await _remove(self._root / job)

    async def close(self) -> None:
        if self._forks:
            await self._forks.close()

    def _folder(self, assignment: TaskAssignment) -> Path:
        return self._root / assignment.job / assignment.attempt

    async def _fork_server(self) -> _ForkServerLink:
        """The fork server. It starts when first needed, so a cluster that runs no job has none."""
        async with self._starting:
            if not self._forks or self._forks.listening.done():
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-u", "-m", "mapreduce.worker.fork_server", self._root),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    env=self._environment,
                    start_new_session=True,  # It must outlive us by long enough to clean up.
                )
                self._forks = _ForkServerLink(process)
            return self._forks

    def _outcome(self, assignment: TaskAssignment, status: int) -> AttemptOutcome:
        """Read how the attempt ended, or explain its crash, and keep its map output."""
        folder = self._folder(assignment)
        log = _log_tail(folder, KEPT_LOG_BYTES)
        if (folder / folders.OUTCOME).exists():
            outcome = folders.get(folder / folders.OUTCOME, AttemptOutcome)
        else:
            how = how_it_ended(status)
            if place := self.progress(assignment).place:
                how += f" at or after {place}"
            said = "".join(f"\n  {line}" for line in log.splitlines()[-LAST_LINES:])
            error = f"its process {how}{said}"
            lacks_cairn = status == 1 and (folder / folders.STARTING).exists()
            if lacks_cairn:
                error = f"its interpreter cannot run Cairn; check --python and --env{said}"
            outcome = AttemptOutcome(assignment.job, assignment.attempt, None, error, lacks_cairn)
        if outcome.result and outcome.result.spills:
            (folder / MAP_OUTPUT).rename(folders.map_output(folder.parent, assignment.attempt))
        outcome.log = log
        return outcome


def _log_tail(folder: Path, length: int) -> str:
    log = folder / folders.LOG
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        skipped = file.seek(max(log.stat().st_size - length, 0))
        text = folders.without_scratch(file.read(length).decode(errors="replace"), folder)
        return ("[...] " if skipped else "") + text
    return ""


async def _remove(folder: Path) -> None:
    await in_thread(lambda: shutil.rmtree(folder, ignore_errors=True))
