"""How much of this machine a worker may use. A container or a systemd unit can allow it less."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([count, *(math.ceil(quota / period) for quota, period in _limits("cpu.max"))])


def memory_bytes() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for (limit,) in _limits("memory.max"))])


def _limits(name: str) -> Iterator[list[int]]:
    """The limits of this name that apply to the process's control group and those above it."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for own in (Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")):
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No such control, or it says "max".
                yield [int(word) for word in (CGROUPS / group / name).read_text().split()]
