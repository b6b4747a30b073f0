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
from pathlib import Path

from dfs.wire.messages.cluster import CollectGarbage, Describe
from tests.load import Load
from tests.support import KIB, Cluster, wait_for

SETTINGS = {"chunkservers": 5, "chunk_size": 256 * KIB, "jobs": False, "shadows": 1}
ACTIVE, SHADOW = "namenode", "shadow"  # Roles, which change hands.


class Chaos:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.rng = random.Random(seed)
        self.load = Load(cluster.local.connect)

    def run(self, seconds, faults=4):
        """It goes on until both the time has passed and so many faults have struck."""
        with self.load as load:
            deadline = time.monotonic() + seconds
            for names, how in self.faults():
                load.await_progress()
                load.tally["faults"] += 1
                self.strike(names, how)
                if time.monotonic() > deadline and load.tally["faults"] >= faults:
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
            fs.call(CollectGarbage((status := fs.call(Describe())).mark.position))
            return len(self.cluster.replica_files()) == 3 * status.chunks

        wait_for(only_wanted_replicas_remain, seconds=120)


def main():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--faults", type=int, default=4, help="go on until so many have struck")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    options = parser.parse_args()
    print(f"Seed {options.seed}, for {options.seconds:g} s", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="cairn-chaos-"))
    cluster = Cluster(folder, **SETTINGS)
    try:
        (chaos := Chaos(cluster, options.seed)).run(options.seconds, options.faults)
        chaos.verify()
    except BaseException:
        cluster.local.down()
        print(f"The cluster's data and logs are kept in {folder}")
        raise
    cluster.stop()
    print("Every acknowledged byte is there:", dict(chaos.load.tally))


if __name__ == "__main__":
    main()
