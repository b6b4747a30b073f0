"""Marking a lab: run its scenario twice from one seed, with our decision and with the student's."""

from collections.abc import Callable, Coroutine
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from mapreduce.shipping.loading import helpers_of, importing_from, load_file, users_traceback
from simulator.cluster import SimCluster


class BadAnswer(Exception):
    """The student's code cannot be scored: it raised, or answered with something impossible."""


class Student:
    """The student's function. After its first bad answer ours stands in, so that the run ends."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._name = name
        self._function = function
        self.failure = ""

    def ask(self, objection: Callable[[Any], str | None], **arguments: object) -> Any:
        """Returns its answer, which counts only if there is no `failure` afterwards."""
        if self.failure:
            return None
        copies = [list(value) if isinstance(value, list) else value for value in arguments.values()]
        try:
            answer = self._function(*copies)
        except (Exception, SystemExit) as error:
            answer, problem = None, f"raised:\n{users_traceback(error)}"
        else:
            fault = objection(answer)
            problem = f"returned {answer!r}\nbut {fault}" if fault else ""
        if problem:
            given = "".join(_shown(name, value) for name, value in arguments.items())
            self.failure = f"`{self._name}` was given:\n{given}and {problem}"
        return answer


def _shown(name: str, value: object) -> str:
    if name == "rng":
        return ""
    items = value if isinstance(value, list) else [value]
    return f"  {name} = " + f",\n{'':{len(name) + 5}}".join(map(repr, items)) + "\n"


class Score(NamedTuple):
    """A figure of one run, where lower is better, and the decisions that added to it."""

    value: float
    mistakes: list[str]


class Goal(NamedTuple):
    measure: str
    limit: Callable[[float], float]  # The most that passes, given our own score.


class Lab(NamedTuple):
    name: str
    question: str
    function: str
    scenario: str
    goals: list[Goal]
    run: Callable[[SimCluster, Student | None], Coroutine[Any, Any, list[Score]]]  # A score a goal.

    @property
    def file_name(self) -> str:
        return f"{self.name}_lab.py"

    def starter(self) -> str:
        return (resources.files("course.labs.starters") / self.file_name).read_text("utf-8")


class Row(NamedTuple):
    measure: str
    yours: float
    ours: float
    limit: float
    mistakes: list[str]

    @property
    def met(self) -> bool:
        return self.yours <= self.limit


def mark(lab: Lab, path: Path, seed: int) -> list[Row]:
    path = path.absolute()
    with importing_from(path.parent, helpers_of(path)):
        student = Student(lab.function, _function_in(path, lab.function))
        theirs = _run(lab, student, seed)
    if student.failure:
        raise BadAnswer(student.failure)
    return [
        Row(goal.measure, yours.value, ours.value, round(goal.limit(ours.value), 1), yours.mistakes)
        for goal, yours, ours in zip(lab.goals, theirs, _run(lab, None, seed), strict=True)
    ]


def _function_in(path: Path, name: str) -> Callable[..., object]:
    try:
        function: Callable[..., object] | None = getattr(load_file(path), name, None)
    except (Exception, SystemExit) as error:
        raise BadAnswer(f"{path.name} cannot be loaded:\n{users_traceback(error)}") from None
    if not callable(function):
        raise BadAnswer(f"{path.name} has no function called `{name}`")
    return function


def _run(lab: Lab, student: Student | None, seed: int) -> list[Score]:
    cluster = SimCluster(seed)
    scores = cluster.loop.run(lab.run(cluster, student))
    cluster.check()
    return scores
