"""Evicting a local namenode that has stalled inside a transaction.

It holds SQLite's lock, so that no shadow can take its role. PostgreSQL would throw it out; here, it
is killed.
"""

import contextlib
import os
import signal
import time

from deploy.local import shared_database
from deploy.local.config import LocalClusterConfig
from deploy.local.folder import SUPERVISOR, ClusterFolder
from dfs.protocol.timers import FAST_TIMERS, Timers

PROBES_PER_TERM = 5


def watch(layout: ClusterFolder, config: LocalClusterConfig) -> None:
    """The lock is nearly always the role holder's. If it outlasts that one, all are killed."""
    term = (FAST_TIMERS if config.fast_timers else Timers()).role_lease_seconds
    beat, probes = -1, 0  # The role's beat, and the probes that have found it locked at that.
    while layout.pid(SUPERVISOR) == os.getppid():
        role = shared_database.read_role(layout.database)
        is_stalled = role.beat == beat and shared_database.is_locked(layout.database)
        beat, probes = role.beat, probes + 1 if is_stalled else 0
        victims = {PROBES_PER_TERM: [role.holder], 2 * PROBES_PER_TERM: [*config.namenodes()]}
        for name in victims.get(probes, []):
            if pid := layout.pid(name):
                print(f"{name} is killed, since the database has stayed locked", flush=True)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(term / PROBES_PER_TERM)
