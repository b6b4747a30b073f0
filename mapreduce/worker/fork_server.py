"""The fork server: a process that has imported all that an attempt needs, and forks on request.

Starting Python takes 300 ms and a fork takes 5. The worker itself cannot fork safely, as it has
threads and an event loop; this process has neither.

It reads ["start", FOLDER, MODULES] and ["kill", FOLDER] as lines of JSON, and writes
["started", FOLDER, PID] and ["exited", FOLDER, STATUS]. Each attempt leads a process group, which
is killed when the attempt ends. When stdin closes the worker is gone, however it went, and this
process kills every attempt and removes their files.
"""

import contextlib
import encodings.idna  # noqa: F401
import gc
import importlib
import json
import os
import select
import shutil
import signal
import sys
import traceback
from pathlib import Path

import dfs.runtime.host  # noqa: F401  A client leaves this and idna until it connects.
import mapreduce.shipping.pickler  # noqa: F401  A job's pickles refer to it and cloudpickle.
from mapreduce.worker import attempt_process, folders
from mapreduce.worker.process_runner import kill_group


class ForkServer:
    """Forks a process for each attempt, and tells the worker when it has exited."""

    def __init__(self) -> None:
        self._children: dict[int, str] = {}
        self._signalled, self._signals = os.pipe()
        os.set_blocking(self._signals, False)
        signal.set_wakeup_fd(self._signals)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        """Obey the worker's requests until it closes our stdin."""
        unread = b""
        while True:
            if self._signalled in select.select([0, self._signalled], [], [])[0]:
                os.read(self._signalled, 4096)
                self._reap()
            elif data := os.read(0, 1 << 16):
                *lines, unread = (unread + data).split(b"\n")
                for verb, *arguments in map(json.loads, lines):
                    (self._start if verb == "start" else self._kill)(*arguments)
            else:
                return

    def kill_all(self) -> None:
        for pid in self._children:
            kill_group(pid)
            os.waitpid(pid, 0)

    def _start(self, folder: str, modules: list[str]) -> None:
        for module in modules:
            with contextlib.suppress(ImportError):  # The attempt will meet it too, and report it.
                importlib.import_module(module)
        # Without this, a child's garbage collector would touch, and so copy, all our pages.
        gc.freeze()
        pid = os.fork()
        if not pid:
            self._become_attempt(Path(folder))
        with contextlib.suppress(OSError):  # Both sides do this, so a kill cannot come too early.
            os.setpgid(pid, pid)
        self._children[pid] = folder
        _say("started", folder, pid)

    def _become_attempt(self, folder: Path) -> None:
        """Turn the forked child into an attempt, with its output in its log. Never returns."""
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(os.open(folder / folders.LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
            os.dup2(1, 2)
            if numpy_random := sys.modules.get("numpy.random"):  # Python reseeds only its own.
                numpy_random.seed()
            attempt_process.main(folder)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _kill(self, folder: str) -> None:
        for pid, its_folder in self._children.items():
            if its_folder == folder:
                kill_group(pid)

    def _reap(self) -> None:
        """Report the attempts that have exited."""
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                kill_group(pid)  # Whatever it left running.
                _say("exited", self._children.pop(pid), os.waitstatus_to_exitcode(status))


def _say(*words: object) -> None:
    os.write(1, json.dumps(words).encode() + b"\n")


if __name__ == "__main__":
    os.closerange(3, 1024)  # Among these is the lock that shows the worker to be alive.
    server = ForkServer()
    try:
        with contextlib.suppress(BrokenPipeError):
            server.serve()
    finally:
        server.kill_all()
        shutil.rmtree(sys.argv[1], ignore_errors=True)
