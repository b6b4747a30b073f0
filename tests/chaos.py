"""Real processes under kill -9 and SIGSTOP, while clients write, append and read.

Afterwards every acknowledged byte must be there, once, and nothing that was refused.
`scripts/chaos` runs this for longer than the tests do.
"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from dfs.protocol.messages.cluster import CollectGarbage, GetClusterStatus
from tests.load import Load
from tests.support import KIB, Cluster, wait_for

SETTINGS = {"chunkservers": 5, "chunk_size": 256 * KIB, "jobs": False, "shadows": 1}
ACTIVE, SHADOW = "namenode", "shadow"  # Roles, which change hands.
# A long run is checked, and its files deleted, this often. Otherwise they would grow without bound.
FAULTS_PER_CHECK = 50


class Chaos:
    def __init__(self, cluster, seed, pause_seconds=0.01):
        self.cluster = cluster
        self.rng = random.Random(seed)
        self.load = Load(cluster.local.connect, pause_seconds)

    def run(self, seconds, faults=4):
        """It ends when the time has passed and so many faults have struck, or a check is due."""
        with self.load as load:
            deadline = time.monotonic() + seconds
            for names, how in self.faults():
                load.await_progress()
                load.tally["faults"] += 1
                self.strike(names, how)
                is_done = time.monotonic() > deadline and load.tally["faults"] >= faults
                if is_done or load.tally["faults"] == FAULTS_PER_CHECK:
                    break

    def faults(self):
        """Each round kills and stops both the namenode and chunkservers, in some order."""
        servers = [f"cs{number + 1}" for number in range(SETTINGS["chunkservers"])]
        while True:
            some = [self.rng.sample(servers, self.rng.randint(1, 2)) for _ in range(2)]
            kills = [[ACTIVE, *self.rng.choice([[], servers, [SHADOW, *servers]])], some[0]]
            faults = [(names, "kill") for names in kills] + [([ACTIVE], "stop"), (some[1], "stop")]
            yield from self.rng.sample(faults, len(faults))

    def strike(self, names, how):
        roles = {node.role: node.id for node in self.cluster.local.report().nodes}
        names = [roles.get(name, name) for name in names]
        outage = self.rng.uniform(0, 4)  # Either side of the time in which a server is given up.
        if how == "kill":
            self.cluster.local.kill(names)
            time.sleep(outage)
            self.cluster.local.start(names)
        else:
            with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as resume:
                for pid in (self.cluster.node(name).pid for name in names):
                    os.kill(pid, signal.SIGSTOP)
                    resume.callback(os.kill, pid, signal.SIGCONT)
                time.sleep(outage)

    def verify(self):
        fs = self.cluster.fs
        self.load.verify(fs)

        def only_wanted_replicas_remain():
            fs.call(CollectGarbage((status := fs.call(GetClusterStatus())).log_position.position))
            return len(self.cluster.replica_files()) == 3 * status.chunks

        wait_for(only_wanted_replicas_remain, seconds=120)


def main():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, help="by default 300, or 0 with --faults")
    parser.add_argument("--faults", type=int, help="go on until so many have struck")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    options = parser.parse_args()
    if options.seconds is None:
        options.seconds = 0 if options.faults else 300
    options.faults = options.faults or 4
    print(f"Seed {options.seed}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="cairn-chaos-"))
    cluster = Cluster(folder, **SETTINGS)
    tally, deadline = Counter(), time.monotonic() + options.seconds
    try:
        while tally["faults"] < options.faults or time.monotonic() < deadline:
            chaos = Chaos(cluster, options.seed + tally["faults"], pause_seconds=0.04)
            chaos.run(deadline - time.monotonic(), options.faults - tally["faults"])
            chaos.verify()
            tally += chaos.load.tally
            print("Every acknowledged byte is there:", dict(tally), flush=True)
            for path in ("/log", "/files"):
                cluster.fs.delete(path, recursive=True)
    except BaseException:
        cluster.local.down()
        print(f"The cluster's data and logs are kept in {folder}")
        raise
    cluster.stop()


if __name__ == "__main__":
    main()
