"""Killing a local namenode that has stalled inside a transaction.

Such a namenode holds SQLite's lock, so no shadow can take over from it. PostgreSQL would end its
session. SQLite cannot, so this process kills it.
"""

import contextlib
import os
import signal
import time

from deploy.local import shared_database
from deploy.local.config import LocalClusterConfig
from deploy.local.folder import SUPERVISOR, ClusterFolder
from dfs.protocol.timers import FAST_TIMERS, Timers

PROBES_PER_LEASE = 5


def watch(folder: ClusterFolder, config: LocalClusterConfig) -> None:
    """Probe the database for as long as the supervisor lives, and kill whoever keeps it locked.

    That is nearly always the active namenode, so it goes first. If the lock outlasts it, every
    namenode is killed.
    """
    lease_seconds = (FAST_TIMERS if config.fast_timers else Timers()).role_lease_seconds
    # The counter that the active namenode raises with each write, and how many probes in a row
    # have found the database locked with that counter unchanged.
    beat, probes = -1, 0
    while folder.pid(SUPERVISOR) == os.getppid():
        role = shared_database.read_role(folder.database)
        is_stalled = role.beat == beat and shared_database.is_locked(folder.database)
        beat, probes = role.beat, probes + 1 if is_stalled else 0
        victims = {PROBES_PER_LEASE: [role.holder], 2 * PROBES_PER_LEASE: [*config.namenodes()]}
        for name in victims.get(probes, []):
            if pid := folder.pid(name):
                print(f"{name} is killed, since the database has stayed locked", flush=True)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(lease_seconds / PROBES_PER_LEASE)
