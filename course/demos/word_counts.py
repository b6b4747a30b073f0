"""The jobs that the demos run. This file is shipped to the workers, as any user's would be."""

import time
from pathlib import Path

from mapreduce import Job, Pairs


class Plain(Job):
    def mapper(self, offset: int, line: str) -> Pairs:
        for word in line.split():
            yield word, 1

    def reducer(self, word: str, counts: list[int]) -> Pairs:
        yield word, sum(counts)


class Combined(Plain):
    combiner = Plain.reducer


class Straggling(Combined):
    """A word count whose maps stall on one worker, as they might on a failing disk."""

    params = {"worker": str, "seconds": float}

    def setup(self) -> None:
        if self.phase == "map" and self.params["worker"] in Path.cwd().parts:
            time.sleep(self.params["seconds"])


class Gated(Combined):
    """A word count whose map stops at the line `wait`, until the file `gate` exists."""

    params = {"gate": str}

    def mapper(self, offset: int, line: str) -> Pairs:
        while line == "wait" and not Path(self.params["gate"]).exists():
            time.sleep(0.05)
        return super().mapper(offset, line)
