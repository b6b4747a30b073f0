"""Jobs that the tests submit to real clusters, as `jobs.py:Name`."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from mapreduce import Job
from mapreduce.protocol.spec import AttemptProgress
from mapreduce.worker import folders


class WordCount(Job):
    def mapper(self, offset, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)

    combiner = reducer


class Reciprocal(Job):
    def mapper(self, offset, line):
        print("looking at", line)
        yield line, 1 / int(line)


class Gated(WordCount):
    """Tasks of one phase leave their process ids in a folder, and wait for a file there."""

    def setup(self):
        if self.phase == self.params["phase"]:
            gate = Path(self.params["gate"])
            child = subprocess.Popen(["sleep", "600"])
            (gate / f"pids-{os.getpid()}-{child.pid}").touch()
            print("waiting at the gate")
            while not (gate / "open").exists():
                time.sleep(0.02)


class GatedWithSideFile(Gated):
    def teardown(self):
        self.count(Path("side").read_text())


class FirstTimeUnlucky(WordCount):
    """The first attempt to meet the word "trap" goes wrong in the way that the parameters say."""

    def mapper(self, offset, line):
        trap = Path(self.params["trap"])
        if line == "trap" and trap.exists():
            trap.unlink()
            if self.params["how"] == "crash":
                print("No module named 'fast', so the slow way it is")
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)
        return super().mapper(offset, line)


class Watched(Job):
    """Yields and counts nothing. It stays on each record until it has been seen to get there."""

    def mapper(self, offset, line):
        file = Path("..", folders.PROGRESS)
        while not (
            file.exists() and (seen := folders.get(file, AttemptProgress)).place.endswith(line)
        ):
            time.sleep(0.02)
        print(seen.progress_ticks)


class Stuck(Job):
    """The regex never gives the interpreter back, so no other thread of the task runs."""

    def mapper(self, offset, line):
        yield re.match("(a+)+b", "a" * 100), None


class Dice(Job):
    def batch_mapper(self, lines):
        import numpy as np

        yield np.random.bytes(16), None


class Needy(Job):
    def mapper(self, offset, line):
        import no_such_package

        yield no_such_package, 1


class Hot(Job):
    def mapper(self, offset, line):
        for number in range(int(line)):
            yield "hot", (number, f"{number:0100}")

    def reducer(self, key, values):
        in_order = all(n == number for n, (number, _) in enumerate(values))
        yield key, (in_order, sum(number for number, _ in values))
