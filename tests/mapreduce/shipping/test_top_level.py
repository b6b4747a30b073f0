"""What a job's file does at its top level holds in its tasks, though it does not run there."""

import json
import textwrap
import zipfile
from random import Random

import pytest
from numpy.random import RandomState

from tests.mapreduce.support import output_of


@pytest.fixture
def values(cluster, fs, root, tmp_path):
    """Runs a job with two map tasks, and returns what an expression gave in each."""

    def run(top, expression, *, parts="pass"):
        job = f"class J(mapreduce.Job):\n {parts}\n def mapper(self, *_): yield {expression}, None"
        (tmp_path / "job.py").write_text(f"import mapreduce\n{textwrap.dedent(top)}\n{job}")
        fs.write_bytes(f"{root}/in", b"aa\nb")
        places = ["-i", f"{root}/in", "-o", f"{root}/out", "--split-size", "2"]
        cluster.run("run", tmp_path / "job.py", *places)
        return list(map(json.loads, output_of(fs, f"{root}/out").splitlines()))

    return run


def test_classes_behave_as_they_did_where_they_were_defined(values):
    top = """
        import dataclasses, enum, typing
        from dataclasses import MISSING

        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
            def is_special(self): return self in SPECIAL

        class Word(typing.NamedTuple):
            text: str
            def is_common(self): return self in COMMON

        class Name:
            def __init__(self, text): self.text = text
            def key(self): return self.text.lower()
            def __hash__(self): return hash(self.key())
            def __eq__(self, other): return self.key() == other.key()

        SPECIAL, COMMON, Name.known = {Point(1)}, [Word("the")], {Name("A")}

        class Planet(enum.Enum):
            EARTH = TERRA = (6, 3)
            def __init__(self, mass, radius): self.mass = mass

        class Settings:
            def __init__(self, **values): self.values = values
            def __getattr__(self, name): return self.values[name]

        RULES, SETTINGS = [], Settings(day=2)

        class Listed(type):
            def __init__(kind, name, *_): RULES.append(name)

        class Rule(metaclass=Listed):
            def __init_subclass__(kind, **options): RULES.append(options)

        class Strict(Rule): pass
        """
    checks = """[
        Point(1).is_special(), Word("the").is_common(), Name("a") in Name.known,
        Planet["TERRA"].mass, dataclasses.field().default is MISSING, Strict.__name__, RULES,
        SETTINGS.day]"""
    assert (
        values(top, checks)
        == [[True, True, True, 6, True, "Strict", ["Rule", {}, "Strict"], 2]] * 2
    )


def test_objects_and_closures_arrive_as_they_were(values):
    top = """
        class Shout(str):
            def __new__(kind, text): return super().__new__(kind, text + "!")

        class Only:
            one = None
            def __new__(kind):
                kind.one = kind.one or super().__new__(kind)
                return kind.one

        def shared():
            day = 1
            def set_day(to):
                nonlocal day
                day = to
            return set_day, lambda: day

        WORD, Only().day, (set_day, get_day) = Shout("a"), 2, shared()
        """
    assert values(top, "[WORD, Only().day, set_day(3), get_day()]") == [["a!", 2, None, 3]] * 2


def test_what_was_set_inside_libraries_travels(values):
    top = """
        import calendar, csv, logging, os, random, string, threading
        import numpy as np

        random.seed(1)
        def set_seed(number): np.random.seed(number)
        set_seed(1 + 1)
        os.environ["MODE"] = "fast"
        string.punctuation = "!"
        calendar.setfirstweekday(6)
        csv.register_dialect("pipes", delimiter="|")
        csv.field_size_limit(10**7)
        logging.basicConfig(level=logging.INFO, format="said %(message)s")
        MINE = threading.local()
        MINE.day = 2
        """
    checks = """[
        random.random(), np.random.rand(), dict(os.environ).get("MODE"), string.punctuation,
        calendar.firstweekday(), next(csv.reader(["a|b"], "pipes")), csv.field_size_limit(),
        logging.root.level, logging.root.handlers[0].format(logging.makeLogRecord({})), MINE.day]"""
    seeded = [Random(1).random(), RandomState(2).rand()]
    assert values(top, checks) == [[*seeded, "fast", "!", 6, ["a", "b"], 10**7, 20, "said ", 2]] * 2


def test_tasks_do_not_share_a_generator_that_was_not_seeded(values):
    top = """
        from random import random, seed
        from numpy import random as numbers
        from numpy.random import rand
        SEED = None
        seed(SEED)
        if SEED: numbers.seed(SEED)
        import os
        seed(os.getpid())
        def set_seed(number): numbers.seed(number)
        set_seed(SEED)
        """
    first, second = values(top, "[random(), rand(), numbers.seed(3), rand()]")
    assert first[0] != second[0] and first[1] != second[1]
    assert first[3] == second[3] == RandomState(3).rand()


def test_files_and_libraries_beside_the_job_are_found_without_its_folder(values, tmp_path):
    (tmp_path / "stop.txt").write_text("the")
    (tmp_path / "vendored.py").write_text("NAME = 'vendored'")
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored.py,,")
    with zipfile.ZipFile(tmp_path / "deps.zip", "w") as archive:
        archive.writestr("zipped.py", "NAME = 'zipped'")
    top = f"""
        import os, pathlib, sys
        HERE = pathlib.Path(__file__).parent
        STOP = os.path.join(HERE, "stop.txt")
        sys.path.insert(0, "{tmp_path}/deps.zip")
        import vendored, zipped
        """
    checks = "[open(STOP).read(), str(HERE), STOP, vendored.NAME, zipped.NAME]"
    [text, here, stop, *names], _ = values(top, checks, parts="files = ['stop.txt']")
    assert (text, stop, names) == ("the", f"{here}/stop.txt", ["vendored", "zipped"])
    assert here != str(tmp_path)
