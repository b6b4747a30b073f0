"""The parent of a local cluster's nodes. It starts them when asked, and stops them when stopped.

It imports each role once and forks its nodes, which so start at once and share their code's memory.
That is safe because it never has a thread, an event loop or an open database of its own.

A master or gateway that dies unasked is started again. A chunkserver or worker is not: the cluster
is meant to cope without it, and whoever killed it probably wants to watch.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from urllib.parse import quote

from deploy import node as server
from deploy.local import watchdog
from deploy.local.config import FIRST_NAMENODE, GATEWAY, LocalClusterConfig, LocalNode
from deploy.local.folder import STOP_SECONDS, SUPERVISOR, ClusterFolder, write_pid
from deploy.settings import NodeSettings
from dfs.client.discovery import TOKEN_FILE
from dfs.protocol.text import describe_error

POLL_SECONDS = 0.1
RESTART_SECONDS = 0.5
RESTARTED = ("nn", "jm", "gw")
WATCHDOG = "watchdog"
REQUESTS_TO_STOP = (signal.SIGTERM, signal.SIGINT)


class Supervisor:
    def __init__(self, layout: ClusterFolder, lock: int) -> None:
        self._layout = layout
        self._lock = lock  # The descriptor of its own pid file.
        self._children: dict[str, BaseProcess] = {}
        self._restart_at: dict[str, float] = {}
        self._stopping = False
        self._complaint = ""

    def run(self) -> None:
        config = self._layout.config()
        for request_to_stop in REQUESTS_TO_STOP:
            signal.signal(request_to_stop, self._stop)
        try:
            # With its folder gone nobody could find the cluster to stop it.
            while not self._stopping and (markers := self._markers()):
                self._tend(markers)
                if config.shadows and WATCHDOG not in self._children:
                    self._fork(WATCHDOG, partial(watchdog.watch, self._layout, config))
                time.sleep(POLL_SECONDS)
        finally:
            self._stop_children()

    def _tend(self, markers: list[str]) -> None:
        """A marker that cannot be written, as on a full disk, must not stop the nodes that run."""
        try:
            self._reap()
            if any(name.endswith(".start") for name in markers):
                self._start_requested()
        except OSError as error:
            if self._complaint != (complaint := str(error)):
                self._complaint = complaint
                with contextlib.suppress(OSError):
                    os.write(sys.stderr.fileno(), f"cannot start a node: {error}\n".encode())

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _markers(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            if f"{SUPERVISOR}.pid" in (names := os.listdir(self._layout.run)):  # noqa: PTH208
                return names
        return []

    def _reap(self) -> None:
        layout, now = self._layout, time.monotonic()
        for name in [name for name, child in self._children.items() if not child.is_alive()]:
            self._children.pop(name).close()
            if name.startswith(RESTARTED) and layout.marker(name, "ready").exists():
                self._restart_at[name] = now + RESTART_SECONDS
        for name in [name for name, time_due in self._restart_at.items() if time_due <= now]:
            if not layout.marker(name, "killed").exists() and name not in self._children:
                layout.marker(name, "start").touch()
            del self._restart_at[name]

    def _start_requested(self) -> None:
        layout, config = self._layout, self._layout.config()
        for node in config.nodes():
            request = layout.marker(node.id, "start")
            if not request.exists():
                continue
            if layout.pid(node.id):
                request.unlink()
            elif node.id not in self._children and not self._waits_for_the_first(node):
                self._start(config, node)

    def _waits_for_the_first(self, node: LocalNode) -> bool:
        """So that it is nn1 that begins as the active one."""
        is_starting = not self._layout.marker(FIRST_NAMENODE, "ready").exists()
        return node.is_shadow and is_starting and FIRST_NAMENODE in self._children

    def _start(self, config: LocalClusterConfig, node: LocalNode) -> None:
        """Start a node that holds the lock on its pid file, unless one already does."""
        layout = self._layout
        with contextlib.suppress(ImportError):  # The node will meet it too, and report it.
            importlib.import_module(server.MODULES[node.role])
        with layout.claim(node.id) as lock:
            if lock is not None:
                layout.marker(node.id, "ready").unlink(missing_ok=True)
                layout.marker(node.id, "paused").unlink(missing_ok=True)
                child = self._fork(node.id, partial(_serve, layout, config, node))
                write_pid(lock, child.pid or 0)
                layout.marker(node.id, "start").unlink()

    def _fork(self, name: str, work: Callable[[], None]) -> BaseProcess:
        def detached() -> None:
            os.close(self._lock)
            os.setsid()
            for request_to_stop in REQUESTS_TO_STOP:
                signal.signal(request_to_stop, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, REQUESTS_TO_STOP)
            with contextlib.suppress(OSError):  # The name that Linux's `ps` and `top` show.
                Path("/proc/self/comm").write_text(f"cairn-{name}")
            work()

        child = multiprocessing.get_context("fork").Process(target=detached, name=name)
        gc.freeze()  # Or a child's collector would touch, and so copy, every page that we have.
        signal.pthread_sigmask(signal.SIG_BLOCK, REQUESTS_TO_STOP)  # Our handler would lose one.
        child.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, REQUESTS_TO_STOP)
        self._children[name] = child
        return child

    def _stop_children(self) -> None:
        for child in self._children.values():
            child.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for child in self._children.values():
            child.join(max(0, deadline - time.monotonic()))
            child.kill()
            child.join()


def _serve(layout: ClusterFolder, config: LocalClusterConfig, node: LocalNode) -> None:
    """Do what `dfs serve` would."""
    with (layout.logs / f"{node.id}.err").open("ab") as errors:
        os.dup2(errors.fileno(), sys.stdout.fileno())
        os.dup2(errors.fileno(), sys.stderr.fileno())
    settings = NodeSettings(
        id=node.id,
        dir=str(layout.nodes / node.id),
        rack=node.rack or NodeSettings().rack,
        port=(config.namenodes() | {GATEWAY: config.gateway_port}).get(node.id),
        database=f"sqlite:///{quote(str(layout.database))}" if node.is_shadow else None,
        url=config.url,
        token_file=str(layout.home / TOKEN_FILE),
        capacity=config.capacity_bytes or None,
        log=str(layout.logs / f"{node.id}.log"),
        fast_timers=config.fast_timers,
    )
    try:
        server.run(node.role, settings, layout.marker(node.id, "ready"))
    except OSError as error:
        sys.exit(describe_error(error))


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As in cli/__main__.py.
    Supervisor(ClusterFolder(Path(sys.argv[1])), lock=int(sys.argv[2])).run()
