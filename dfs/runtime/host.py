"""A real process's share of the world, and the settings of a server process."""

import functools
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dfs.protocol.auth import Credentials
from dfs.protocol.events import Event, EventLog
from dfs.protocol.ports import Host
from dfs.protocol.timers import Timers
from dfs.runtime.network import RealNetwork, RelayedNetwork

if TYPE_CHECKING:
    from dfs.runtime.endpoint import Endpoint
    from dfs.runtime.keys import Keys
    from dfs.runtime.monitor import Monitor

# The clock that runs on while the machine sleeps has another name on macOS.
if sys.platform == "linux":
    UPTIME_CLOCK = time.CLOCK_BOOTTIME
else:
    UPTIME_CLOCK = time.CLOCK_MONOTONIC_RAW


class RealClock:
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


@dataclass(frozen=True, kw_only=True)
class NodeConfig:
    """What `dfs serve` hands to the role that it runs."""

    id: str
    role: str
    dir: Path  # Exists, and belongs to this process alone.
    rack: str
    bind: str
    port: int  # 0 takes a free one.
    advertise: str  # The name or address by which others reach this host.
    advertise_port: int | None  # If that differs too, as behind NAT.
    namenode_url: str  # Or several, with commas between.
    keys: "Keys"
    timers: Timers
    log: Callable[[Event], None]
    ready: Callable[[], None]  # To be called once the node is serving.
    capacity_bytes: int | None  # The most that a chunkserver may store.
    beside: str | None  # For a worker, the id of the chunkserver on its machine.
    database: str | None = field(repr=False)  # A URL, perhaps with a password.

    @property
    def credentials(self) -> Credentials:
        """As they are now. They change when the token does."""
        return self.host().credentials

    def host(self) -> Host:
        return self._host

    def listen(self) -> "Endpoint":
        from dfs.runtime.endpoint import Endpoint  # Clients load this module too.

        return Endpoint(self)

    @functools.cached_property
    def monitor(self) -> "Monitor":
        from dfs.runtime.monitor import Monitor

        return Monitor(self)

    @functools.cached_property
    def _host(self) -> Host:
        host = real_host(self.id, self.keys.credentials, self.timers, self.keys.ca)
        host.events.listeners.append(self.log)
        return host
