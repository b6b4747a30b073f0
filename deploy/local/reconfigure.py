"""Turning what `dfs cluster up` was given into the local cluster's settings."""

import contextlib
import random
from collections import Counter

from msgspec.structs import replace

from deploy.local.config import MAX_CHUNKSERVERS, LocalClusterConfig
from deploy.settings import MAX_RACK_CHARS
from dfs.protocol.errors import DfsError, InvalidArgument
from dfs.protocol.messages.cluster import ClusterSettings
from dfs.runtime import sockets

DEFAULT_CHUNKSERVERS = 4
# Below the ports that systems hand to outgoing connections, one of which could otherwise take the
# namenode's while it restarts.
FREE_PORTS = range(20_000, 32_000)
_NEED_RESTART = ("racks", "port", "shadows", "fast_timers", "capacity_bytes", "jobs", "gateway")


def updated(
    old: LocalClusterConfig, given: dict[str, object], *, running: bool
) -> LocalClusterConfig:
    """Apply what was given to a copy of the config, and refuse a change that cannot be made now."""
    given = {name: value for name, value in given.items() if value is not None}
    count = given.pop("chunkservers", len(old.chunkservers) or DEFAULT_CHUNKSERVERS)
    assert isinstance(count, int)
    if running and given.get("port") in (0, old.bound_port):
        del given["port"]
    new = replace(old, chunkservers=dict(old.chunkservers), **given)
    if running and (changed := [n for n in _NEED_RESTART if getattr(new, n) != getattr(old, n)]):
        what = changed[0].removesuffix("_bytes").removeprefix("fast_")
        raise InvalidArgument(f"to change its {what}, first stop it with `dfs cluster down`")
    if count < len(old.chunkservers):
        raise InvalidArgument(
            f"the cluster has {len(old.chunkservers)} chunkservers, which may hold data; "
            "take one out with `dfs admin drain NODE` and `dfs cluster remove NODE`"
        )
    if (new.replication or 1) > 1 == count:
        raise InvalidArgument("one chunkserver can keep only one replica; use --replication 1")
    if new.racks != old.racks:
        new.chunkservers = {}
        for number in old.chunkservers:
            new.chunkservers[number] = _emptiest_rack(new)
    while len(new.chunkservers) < count:
        add_chunkserver(new, None)
    return new


def add_chunkserver(config: LocalClusterConfig, rack: str | None) -> int:
    """Add a chunkserver to the config, and return its number."""
    if len(config.chunkservers) >= MAX_CHUNKSERVERS:
        raise InvalidArgument(f"a local cluster can have at most {MAX_CHUNKSERVERS} chunkservers")
    if rack and (len(rack) > MAX_RACK_CHARS or not rack.isprintable()):
        raise InvalidArgument(f"a rack's name has at most {MAX_RACK_CHARS} printable characters")
    config.last_number += 1
    config.chunkservers[config.last_number] = rack or _emptiest_rack(config)
    return config.last_number


def _emptiest_rack(config: LocalClusterConfig) -> str:
    used = Counter(config.chunkservers.values())
    racks = (f"rack{n}" for n in range(1, min(config.racks, MAX_CHUNKSERVERS) + 1))
    return min(racks, key=lambda rack: used[rack])


def with_ports(config: LocalClusterConfig) -> LocalClusterConfig:
    """Choose the ports for a start of the cluster.

    The namenode gets the one that was asked for. The others keep their last, if it is free.
    """
    taken: list[int] = []

    def free(*preferred: int) -> int:
        for port in [*filter(None, preferred), *random.sample(FREE_PORTS, 100)]:
            if port not in taken:
                with contextlib.suppress(DfsError, OverflowError), sockets.listen(port):
                    taken.append(port)
                    return port
        raise DfsError("no free port was found; name one with --port")

    if config.port:
        sockets.listen(config.port).close()
    first = free(config.port or config.bound_port * (config.bound_port in FREE_PORTS))
    gateway = free(config.port and config.port + 1, config.gateway_port)
    shadows = [free(*config.shadow_ports[n : n + 1]) for n in range(config.shadows)]
    return replace(config, bound_port=first, gateway_port=gateway, shadow_ports=shadows)


def cluster_settings(config: LocalClusterConfig) -> ClusterSettings:
    """The settings for the namenode. A small cluster keeps as many replicas as it can."""
    default = ClusterSettings()
    retention = config.retention_seconds
    return ClusterSettings(
        config.chunk_size or default.chunk_size,
        config.replication or min(default.replication, len(config.chunkservers)),
        default.retention_seconds if retention is None else retention,
    )
