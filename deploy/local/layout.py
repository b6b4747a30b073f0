"""The local cluster's folder: its settings, its nodes, and how to tell which are running.

cluster.json    settings            nodes/ID/       a node's data
token, url      for clients         logs/ID.log     its events; ID.err has crashes
run/ID.pid      locked for as long as the node lives, so a stale pid is never believed
run/ID.start    asks the supervisor to start it; ID.ready and ID.killed say what came of it
run/ID.paused   it has been sent SIGSTOP
run/spare       disk space for the next cluster.json or url, so that it can start on a full disk
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from dfs.protocol.errors import Damaged, NoCluster
from dfs.runtime.disk import write_private_file
from namenode.log.store import DATABASE_FILE

DEFAULT_PORT = 7870
MAX_CHUNKSERVERS = 64
MAX_SHADOWS = 4
FIRST_NAMENODE = "nn1"
SUPERVISOR = "supervisor"
GATEWAY = "gw1"
SPARE_BYTES = 256 << 10
STOP_SECONDS = 5.0  # For a node that is asked to stop, before it is killed.


class Config(msgspec.Struct):
    chunkservers: dict[int, str] = {}  # The rack of each, by its number.
    last_number: int = 0  # The name of a removed server is not given out again.
    racks: int = 2
    port: int = DEFAULT_PORT  # As asked for: 0 means any.
    bound_port: int = DEFAULT_PORT
    shadows: int = 0
    shadow_ports: list[int] = []
    gateway_port: int = 0
    fast_timers: bool = False
    capacity_bytes: int = 0
    jobs: bool = True  # Whether it has a job master and workers.
    gateway: bool = True  # Whether it serves the dashboard.
    chunk_size: int | None = None
    replication: int | None = None
    retention_seconds: float | None = None

    @property
    def url(self) -> str:
        return ",".join(f"http://127.0.0.1:{port}" for port in self.namenodes().values())

    def namenodes(self) -> dict[str, int]:
        """The port of each."""
        return {f"nn{n}": port for n, port in enumerate([self.bound_port, *self.shadow_ports], 1)}

    def host(self, number: int) -> list[str]:
        """A chunkserver and the worker beside it."""
        return [node.id for node in self.nodes() if node.id in (f"cs{number}", f"w{number}")]

    def nodes(self) -> list["Node"]:
        servers = sorted(self.chunkservers.items())
        nodes = [Node(name, "namenode", None) for name in self.namenodes()]
        nodes += [Node(f"cs{number}", "chunkserver", rack) for number, rack in servers]
        if self.jobs:
            nodes += [Node("jm1", "jobmaster", None)]
            nodes += [Node(f"w{number}", "worker", rack) for number, rack in servers]
        if self.gateway:
            nodes += [Node(GATEWAY, "gateway", None)]
        return nodes


class Node(NamedTuple):
    id: str
    role: str
    rack: str | None

    @property
    def is_shadow(self) -> bool:
        """At the start, that is."""
        return self.role == "namenode" and self.id != FIRST_NAMENODE


def write_pid(descriptor: int, pid: int) -> None:
    """Write over a pid file in place, which needs no new space on a disk that may be full."""
    os.pwrite(descriptor, str(pid).encode().ljust(10, b"\n"), 0)


class Layout:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.config_file = home / "cluster.json"
        self.nodes = home / "nodes"
        self.logs = home / "logs"
        self.run = home / "run"
        self.database = self.nodes / FIRST_NAMENODE / DATABASE_FILE  # Shadows share it.

    def config(self) -> Config:
        try:
            return msgspec.json.decode(self.config_file.read_bytes(), type=Config)
        except FileNotFoundError:
            raise NoCluster(f"no cluster in {self.home}; start one with `dfs cluster up`") from None
        except ValueError as error:
            raise Damaged(f"{self.config_file}: {error}; mend it and try again") from None

    def write(self, path: Path, data: bytes) -> None:
        """Replace one of the cluster's small files, even if the disk is full."""
        spare = self.run / "spare"
        try:
            write_private_file(path, data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not spare.exists():
                raise
            os.truncate(spare, max(0, spare.stat().st_size - SPARE_BYTES // 4))
            write_private_file(path, data)
        # Take back what is free, such as the replaced file's space. Less than all will do.
        with contextlib.suppress(OSError), spare.open("ab", buffering=0) as file:
            file.write(bytes(max(0, SPARE_BYTES - file.tell())))

    def marker(self, node: str, kind: str) -> Path:
        return self.run / f"{node}.{kind}"

    def is_paused(self, node: str) -> bool:
        return self.marker(node, "paused").exists() and bool(self.pid(node))

    @contextlib.contextmanager
    def claim(self, node: str) -> Iterator[int | None]:
        """The locked descriptor of a node's pid file, for it to inherit, unless it is running."""
        descriptor = os.open(self.marker(node, "pid"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            write_pid(descriptor, 0)
            yield descriptor
        finally:
            os.close(descriptor)

    def pid(self, node: str) -> int | None:
        try:
            with self.marker(node, "pid").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read() or 0) or None
        except FileNotFoundError:
            pass
        return None
