"""Each starter fails, each solution passes, and the usual wrong turns are told apart."""

from pathlib import Path

import pytest

from course.labs import LABS
from course.labs.marking import BadAnswer, mark
from tests.support import Shell

SOLUTIONS = Path(__file__).parents[2] / "course/solutions"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path / "home")


@pytest.fixture
def missed(tmp_path):
    """The goals that some code misses."""

    def goals(name, code, seed=0):
        (path := tmp_path / "attempt.py").write_text(code)
        return [row.measure for row in mark(LABS[name], path, seed) if not row.met]

    return goals


def solution(name):
    return (SOLUTIONS / LABS[name].file_name).read_text()


@pytest.mark.slow
def test_a_student_starts_fails_and_passes_and_their_file_is_never_replaced(shell):
    assert "dfs lab start repair" in shell.error("lab", "check", "repair")
    assert "dfs lab check repair" in shell.out("lab", "start", "repair")
    said = shell.out("lab", "check", "repair", "--seed", 5, code=1)
    assert "MISSED" in said
    assert "went ahead of" in said
    assert "dfs lab check repair --seed 5" in said
    Path("repair_lab.py").write_text(solution("repair"))
    assert "may hold your work" in shell.error("lab", "start", "repair")
    assert "Passed" in shell.out("lab", "check", "repair", "--seed", 5)
    assert not shell.home.exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LABS)
def test_each_starter_fails_and_each_solution_passes(missed, name, seed):
    assert missed(name, LABS[name].starter(), seed)
    assert not missed(name, solution(name), seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "right", "wrong", "goal"),
    [
        ("placement", "(s.load, s.chunks,", "(s.chunks,", "hit the new server"),
        ("placement", "(s.load, s.chunks, rng.random())", "s.name", "Fullest"),
        ("repair", "return chunk.copies", "return chunk.copies - chunk.wanted", "ahead of a last"),
        ("locality", "waited >= 1", "waited >= 0", "input's node"),
        ("locality", "worker.rack in task.racks", "True", "input's rack"),
    ],
)
def test_a_plausible_mistake_misses_the_goal_that_it_should(missed, name, right, wrong, goal):
    assert right in solution(name)
    attempt = solution(name).replace(right, wrong)
    assert any(goal in measure for seed in range(5) for measure in missed(name, attempt, seed))


@pytest.mark.parametrize(
    ("name", "code", "told"),
    [
        ("placement", "def place(s, n, rng):\n    return 1 / 0", r'(?s)attempt.py", line 2.*Zero'),
        ("placement", "def place(s, n, rng):\n    return [s[0]] * n", "die together"),
        ("placement", "def place(s, n, rng):\n    return ['cs1']", "taken from `servers`"),
        ("placement", "def place(:", "(?s)cannot be loaded.*SyntaxError"),
        ("repair", "def urgent(chunk): ...", "no function called `urgency`"),
        ("repair", "def urgency(chunk): ...", r"(?s)Chunk\(copies=.*returned None"),
        ("locality", "def pick(tasks, worker, waited): ...", "still not done"),
    ],
)
def test_code_that_cannot_be_scored_is_told_why(missed, name, code, told):
    with pytest.raises(BadAnswer, match=told) as caught:
        missed(name, code)
    assert "marking.py" not in str(caught.value)
