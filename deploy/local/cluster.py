"""The local cluster: real processes on loopback, found again through their folder."""

import contextlib
import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

import dfs
from deploy.local import reconfigure, shared_database
from deploy.local.config import FIRST_NAMENODE, GATEWAY, LocalClusterConfig, LocalNode
from deploy.local.folder import STOP_SECONDS, SUPERVISOR, ClusterFolder, write_pid
from dfs.client.discovery import TOKEN_FILE, URL_FILE
from dfs.filesystem import FileSystem
from dfs.protocol.errors import (
    DfsError,
    InvalidArgument,
    NoCluster,
    NotFound,
    Unavailable,
    WrongCluster,
)
from dfs.protocol.messages.chunks import GetBytesServed
from dfs.protocol.messages.cluster import ClusterStatus, Configure, GetClusterStatus
from dfs.protocol.tasks import result_or_error
from dfs.runtime.disk import make_private_folder, write_private_file

# This is run, never imported, as systemd runs `dfs serve`. Only it knows the code of every role.
SUPERVISOR_PROGRAM = "cli.cluster.supervise"
START_SECONDS = 120.0
POLL_SECONDS = 0.02


class LocalNodeReport(msgspec.Struct):
    id: str
    role: str
    state: str
    pid: int | None
    dir: str
    rack: str | None
    paused: bool
    trouble: str | None = None  # What keeps it from storing more, as far as the namenode knows.


class LocalClusterReport(msgspec.Struct):
    url: str
    gateway_url: str | None
    nodes: list[LocalNodeReport]


class LocalCluster:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._layout = ClusterFolder(home)
        self.config = self._layout.config

    # Looking

    def token(self) -> str:
        self.config()
        return (self.home / TOKEN_FILE).read_text().strip()

    def connect(self, wait_seconds: float = 0) -> FileSystem:
        return dfs.connect(self.config().url, self.token(), wait_seconds=wait_seconds)

    def report(self) -> LocalClusterReport:
        def one(node: LocalNode) -> LocalNodeReport:
            pid, folder = self._layout.pid(node.id), str(self._layout.nodes / node.id)
            state, paused = "live" if pid else "dead", self._layout.is_paused(node.id)
            role = "shadow" if node.role == "namenode" and node.id != active else node.role
            return LocalNodeReport(node.id, role, state, pid, folder, node.rack, paused)

        config = self.config()
        holder = config.shadows and shared_database.read_role(self._layout.database).holder
        active = holder or FIRST_NAMENODE
        return LocalClusterReport(
            config.url, self._gateway_url(), [one(node) for node in config.nodes()]
        )

    def report_with_troubles(self) -> LocalClusterReport:
        """A namenode that does not answer at once is not waited for."""
        report, status = self.report(), None
        with contextlib.suppress(Unavailable):
            status = self.describe()
        for node in report.nodes:
            node.trouble = status.troubles.get(node.id) if status else None
        return report

    def _gateway_url(self) -> str | None:
        layout = self._layout
        if layout.pid(GATEWAY) and layout.marker(GATEWAY, "ready").exists():
            return (layout.nodes / GATEWAY / URL_FILE).read_text()
        return None

    def _is_awake(self, name: str) -> bool:
        return bool(self._layout.pid(name)) and not self._layout.is_paused(name)

    def _has_namenode(self) -> bool:
        return any(map(self._is_awake, self.config().namenodes()))

    def describe(self) -> ClusterStatus | None:
        if self._has_namenode():
            with contextlib.suppress(NoCluster), self.connect() as fs:
                return fs.call(GetClusterStatus())
        return None

    # Starting

    def up(self, **given: object) -> ClusterStatus:
        """Takes the fields of the config, with a count for `chunkservers`; None keeps one."""
        self._prepare_folder()
        with self._exclusively():
            old = self.config() if self._layout.config_file.exists() else LocalClusterConfig()
            running = bool(self._running(old))
            config = reconfigure.updated(old, given, running=running)
            if not running:
                config = reconfigure.with_ports(config)
            self._save(config)
            if not (self.home / TOKEN_FILE).exists():
                write_private_file(self.home / TOKEN_FILE, secrets.token_hex(24).encode())
            try:
                failures = self._start([node.id for node in config.nodes()])
                status = self._configure()
            except BaseException:
                if not running:
                    self._stop()
                raise
        status.warnings += failures
        return status

    def up_for_a_restore(self) -> None:
        """Start the namenodes and chunkservers, although they may disagree about the cluster."""
        config = self.config()
        with self._exclusively():
            if not self._layout.database.exists():  # None may go on with a file that is gone.
                self._end(list(config.namenodes()), signal.SIGKILL)
            if not self._running(config):
                self._save(config := reconfigure.with_ports(config))
            self._launch([n.id for n in config.nodes() if n.role in ("namenode", "chunkserver")])

    def start(self, names: list[str]) -> None:
        self.check_names(names)
        with self._exclusively():
            self._check_up()
            _raise_any(self._start(names))

    def add(self, rack: str | None = None) -> list[str]:
        self.config()
        with self._exclusively():
            self._check_up()
            config = self.config()
            number = reconfigure.add_chunkserver(config, rack)
            self._save(config)
            _raise_any(self._start(names := config.host(number)))
            if self._has_namenode():
                self._configure()
        return names

    def _start(self, names: list[str]) -> list[str]:
        """Returns why any did not start. The others can do without them, unless it is nn1."""
        self._launch(names)
        if self._has_namenode():
            with self.connect(START_SECONDS) as fs:
                self._wait(lambda: self._have_joined(fs), "its chunkservers to report")
        return [self._last_words(name) for name in names if not self._layout.pid(name)]

    def _launch(self, names: list[str]) -> None:
        layout = self._layout
        self._resume(names)
        for name in names:
            layout.marker(name, "killed").unlink(missing_ok=True)
            if not layout.pid(name):
                layout.marker(name, "start").touch()
        layout.write(self.home / URL_FILE, self.config().url.encode())

        def is_settled(name: str) -> bool:
            if layout.marker(name, "start").exists():
                return False
            if layout.pid(name):
                return layout.marker(name, "ready").exists()
            if name == FIRST_NAMENODE:
                raise DfsError(self._last_words(name))
            return True

        def all_settled() -> bool:
            if not layout.pid(SUPERVISOR):
                self._launch_supervisor()
            return all(map(is_settled, names))

        self._wait(all_settled, "its nodes to start")

    def _launch_supervisor(self) -> None:
        layout = self._layout
        environment = {k: v for k, v in os.environ.items() if not k.startswith("DFS_")}
        with (
            layout.claim(SUPERVISOR) as lock,
            (layout.logs / f"{SUPERVISOR}.err").open("ab") as log,
        ):
            if lock is not None:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", SUPERVISOR_PROGRAM, self.home, str(lock)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.home,
                    env=environment | {"DFS_HOME": str(self.home)},
                    pass_fds=[lock],
                    start_new_session=True,
                )
                write_pid(lock, process.pid)

    def _last_words(self, name: str) -> str:
        log = self._layout.logs / f"{name}.err"
        lines = log.read_text(errors="replace").splitlines() or ["it said nothing"]
        return f"{name} did not start: {lines[-1]} (see {log})"

    def _have_joined(self, fs: FileSystem) -> bool:
        status = fs.call(GetClusterStatus())
        if status.strangers:
            raise WrongCluster(status.warnings[-1])
        awake = filter(self._is_awake, self._running(self.config()))
        running = {name for name in awake if name.startswith("cs")}
        joined = [s for s in status.servers if s.peer.id in running and s.reported]
        # A call proves that the report is this process's, and not that of one just killed.
        calls = (
            result_or_error(fs.client.link.channels.call(s.peer, GetBytesServed())) for s in joined
        )
        return len(joined) == len(running) and not any(
            isinstance(fs.run(call), DfsError) for call in calls
        )

    def _configure(self) -> ClusterStatus:
        wanted = reconfigure.cluster_settings(self.config())
        with self.connect(START_SECONDS) as fs:
            if fs.cluster_info.settings != wanted or not fs.call(GetClusterStatus()).chunks:
                fs.call(Configure(wanted))
            return fs.call(GetClusterStatus())

    # Stopping

    def kill(self, names: list[str]) -> None:
        self.check_names(names)
        with self._exclusively():
            for name in names:
                self._layout.marker(name, "killed").touch()
            self._end(names, signal.SIGKILL)

    def pause(self, names: list[str]) -> None:
        """Freeze nodes, with their connections open, until they are started."""
        self.check_names(names)
        with self._exclusively():
            if down := [name for name in names if not self._layout.pid(name)]:
                raise InvalidArgument(f"{down[0]} is down, so it cannot be paused")
            for name in names:
                self._layout.marker(name, "paused").touch()
            self._signal(names, signal.SIGSTOP)

    def _resume(self, names: list[str]) -> None:
        self._signal(names, signal.SIGCONT)
        for name in names:
            self._layout.marker(name, "paused").unlink(missing_ok=True)

    def _signal(self, names: list[str], which: signal.Signals) -> None:
        for pid in filter(None, map(self._layout.pid, names)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, which)

    def down(self) -> bool:
        """Returns whether anything was running."""
        if not self._layout.config_file.exists():
            return False
        with self._exclusively():
            return self._stop()

    def wait_until_down(self) -> None:
        while self._layout.pid(SUPERVISOR):
            time.sleep(10 * POLL_SECONDS)

    def remove(self, name: str) -> list[str]:
        self.check_names([name])
        if not name.startswith("cs"):
            raise InvalidArgument(f"{name}: only a chunkserver can be removed")
        with self._exclusively():
            status = self.describe()
            server = (
                next((s for s in status.servers if s.peer.id == name), None) if status else None
            )
            if not (server and server.draining and server.reported and not server.in_use):
                raise InvalidArgument(f"{name}: first empty it with `dfs admin drain {name}`")
            config = self.config()
            names = config.host(number := int(name.removeprefix("cs")))
            del config.chunkservers[number]
            self._end(names, signal.SIGTERM)
            self._save(config)
        return names

    def destroy(self) -> None:
        """Only what a cluster makes is removed, since DFS_HOME could be any folder."""
        layout = self._layout
        with self._exclusively():
            self._stop()
            for folder in (layout.nodes, layout.logs, layout.run):
                if folder.exists():
                    shutil.rmtree(folder)
            (self.home / TOKEN_FILE).unlink(missing_ok=True)
            layout.config_file.unlink()
        with contextlib.suppress(OSError):
            self.home.rmdir()

    def _stop(self) -> bool:
        running = self._running(self.config())
        (self.home / URL_FILE).unlink(missing_ok=True)
        self._resume(running)
        self._end([SUPERVISOR], signal.SIGTERM)
        self._end(running, signal.SIGTERM)  # Any that outlived an earlier supervisor.
        for request in self._layout.run.glob("*.start"):
            request.unlink()
        return bool(running)

    def _end(self, names: list[str], first: signal.Signals) -> None:
        for step in (first, signal.SIGKILL):
            self._signal(names, step)
            if comes_true(lambda: not any(map(self._layout.pid, names)), 2 * STOP_SECONDS):
                return
        raise DfsError(f"{', '.join(filter(self._layout.pid, names))} cannot be stopped")

    # The folder

    def _prepare_folder(self) -> None:
        layout = self._layout
        ours = (self.home / TOKEN_FILE, self.home / URL_FILE, layout.nodes, layout.logs, layout.run)
        taken = [path for path in ours if path.exists()]  # First: another `up` may be making them.
        if taken and not (layout.config_file.exists() or (layout.nodes / FIRST_NAMENODE).exists()):
            raise InvalidArgument(f"{taken[0]} is not a cluster's; set DFS_HOME to a new folder")
        make_private_folder(self.home)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Commands that change the cluster take turns."""
        lock = os.open(self.home, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def _save(self, config: LocalClusterConfig) -> None:
        layout = self._layout
        layout.write(layout.config_file, msgspec.json.format(msgspec.json.encode(config)))
        for folder in (layout.nodes, layout.logs, layout.run):
            make_private_folder(folder)

    def _running(self, config: LocalClusterConfig) -> list[str]:
        return [node.id for node in config.nodes() if self._layout.pid(node.id)]

    def _check_up(self) -> None:
        if not (self.home / URL_FILE).exists():
            raise NoCluster("the cluster is down; start it with `dfs cluster up`")

    def check_names(self, names: list[str]) -> None:
        known = [node.id for node in self.config().nodes()]
        for name in names:
            if name not in known:
                raise NotFound(f"{name}: no such node; there are {', '.join(known)}")

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        if not comes_true(condition, START_SECONDS):
            raise DfsError(f"the cluster waited in vain for {what}; see {self._layout.logs}")


def _raise_any(failures: list[str]) -> None:
    if failures:
        raise DfsError("\n".join(failures))


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
