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

import msgspec

from deploy.local.config import FIRST_NAMENODE, LocalClusterConfig
from dfs.protocol.errors import Damaged, NoCluster
from dfs.runtime.disk import write_private_file
from namenode.log.store import DATABASE_FILE

SUPERVISOR = "supervisor"
SPARE_BYTES = 256 << 10
STOP_SECONDS = 5.0  # For a node that is asked to stop, before it is killed.


def write_pid(descriptor: int, pid: int) -> None:
    """Write over a pid file in place, which needs no new space on a disk that may be full."""
    os.pwrite(descriptor, str(pid).encode().ljust(10, b"\n"), 0)


class ClusterFolder:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.config_file = home / "cluster.json"
        self.nodes = home / "nodes"
        self.logs = home / "logs"
        self.run = home / "run"
        self.database = self.nodes / FIRST_NAMENODE / DATABASE_FILE  # Shadows share it.

    def config(self) -> LocalClusterConfig:
        try:
            return msgspec.json.decode(self.config_file.read_bytes(), type=LocalClusterConfig)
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
