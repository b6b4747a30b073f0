"""Marking a lab: its scenario runs twice from one seed, with the student's policy and with
Cairn's."""

from collections.abc import Callable, Coroutine
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from course.labs.student import BadAnswer, StudentFunction, loaded
from simulator.cluster import SimCluster


class Score(NamedTuple):
    """A figure of one run, where lower is better, and the decisions that added to it."""

    value: float
    mistakes: list[str]


class Goal(NamedTuple):
    """One thing that a lab measures, and how well the student has to do at it."""

    measure: str
    limit: Callable[[float], float]  # The highest score that passes, given Cairn's own.


class Lab(NamedTuple):
    """One exercise: the function to write, the scenario that calls it, and the goals to meet."""

    name: str
    question: str
    function: str
    scenario: str
    goals: list[Goal]
    # Runs the scenario with the student's function, or with Cairn's, and scores each goal.
    run: Callable[[SimCluster, StudentFunction | None], Coroutine[Any, Any, list[Score]]]

    @property
    def file_name(self) -> str:
        return f"{self.name}_lab.py"

    def starter(self) -> str:
        return (resources.files("course.labs.starters") / self.file_name).read_text("utf-8")


class ScoreRow(NamedTuple):
    """How the student did at one goal, beside Cairn's own policy."""

    measure: str
    yours: float
    ours: float
    limit: float
    mistakes: list[str]

    @property
    def met(self) -> bool:
        return self.yours <= self.limit


def mark(lab: Lab, path: Path, seed: int) -> list[ScoreRow]:
    """Score the student's file at each of the lab's goals. Raises `BadAnswer` if it cannot be
    scored."""
    with loaded(path.absolute(), lab.function) as student:
        theirs = _run(lab, student, seed)
    if student.failure:
        raise BadAnswer(student.failure)
    return [
        ScoreRow(
            goal.measure, yours.value, ours.value, round(goal.limit(ours.value), 1), yours.mistakes
        )
        for goal, yours, ours in zip(lab.goals, theirs, _run(lab, None, seed), strict=True)
    ]


def _run(lab: Lab, student: StudentFunction | None, seed: int) -> list[Score]:
    cluster = SimCluster(seed)
    scores = cluster.loop.run(lab.run(cluster, student))
    cluster.check()
    return scores
