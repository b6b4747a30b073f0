import asyncio
import contextlib
import itertools
from random import Random

from dfs.protocol.atomic_files import replacing_file
from simulator.world.disk import Platter, SimDisk
from simulator.world.loop import Process


def write(platter, process, data):
    with replacing_file(SimDisk(platter, process), "folder/file") as file:
        file.write(0, data)


def test_a_power_cut_leaves_the_old_file_or_the_new_and_once_it_returns_the_new():
    seen = set()
    for steps, seed in itertools.product(range(7), range(10)):
        platter, process = Platter(Random(seed)), Process(None, "node")
        write(platter, process, b"old")
        platter.fuse = steps, process.kill
        returned = False
        with contextlib.suppress(asyncio.CancelledError):
            write(platter, process, b"newer")
            returned = True
        platter.fuse = None
        platter.lose_power()
        seen.add((returned, bytes(platter.files["folder/file"].data)))
    assert seen == {(False, b"old"), (False, b"newer"), (True, b"newer")}
