"""A `Host` for a real process: the machine's clocks, TCP, and true randomness."""

import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

from dfs.protocol.auth import Credentials
from dfs.protocol.events import EventLog
from dfs.protocol.ports import Host
from dfs.protocol.timers import Timers
from dfs.runtime.network import RealNetwork, RelayedNetwork

# The clock that runs on while the machine sleeps has another name on macOS.
if sys.platform == "linux":
    UPTIME_CLOCK = time.CLOCK_BOOTTIME
else:
    UPTIME_CLOCK = time.CLOCK_MONOTONIC_RAW


class RealClock:
    """The clock port, on the operating system's clocks."""

    def now(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def uptime(self) -> float:
        return time.clock_gettime(UPTIME_CLOCK)

    def boot_id(self) -> str:
        """If the system does not tell, a new id is safe: no earlier uptime is then relied on."""
        try:
            if sys.platform == "linux":
                found = Path("/proc/sys/kernel/random/boot_id").read_text()
            else:
                command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
                found = subprocess.run(command, capture_output=True, text=True).stdout
        except OSError:
            found = ""
        return found.strip() or uuid.uuid4().hex


def real_host(
    name: str, credentials: Credentials, timers: Timers, ca: str = "", gateway_url: str = ""
) -> Host:
    clock = RealClock()
    network = RelayedNetwork(ca, gateway_url, credentials) if gateway_url else RealNetwork(ca)
    events = EventLog(name, clock.wall)
    return Host(name, credentials, timers, clock, network, random.SystemRandom(), events)
