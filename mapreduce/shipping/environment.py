"""Environment variables, which a task must not silently see otherwise than its submitter does.

A submitter's environment holds secrets, so only the variables named with `--env` travel. Of the
others a task gets a short digest. That is enough to stop a job whose own code reads one of them
and would get another value.
"""

import contextlib
import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mapreduce.errors import PermanentFailure

DIGEST_BYTES = 4  # Too few to tell which of many guesses a secret is.

# These describe a machine or a process, so a task is right to see its own.
_OF_THE_MACHINE = re.compile(
    r"_|PATH|HOME|(OLD)?PWD|USER|LOGNAME|HOSTNAME|SHELL|SHLVL|TERM|TMPDIR|TE?MP|VIRTUAL_ENV"
    r"|(PYTHON|DFS_|XDG_|LD_|DYLD_|SPARK_).*|.*_NUM_THREADS"
)
_GO_BETWEENS = ("os", "collections.abc", "posixpath")
_READ_AT_START = re.compile(r"(PYTHON|LD_|DYLD_|LC_).*|LANG|.*_NUM_THREADS")


@contextlib.contextmanager
def variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Give the user's code in this process the environment that its tasks get."""
    before = {name: os.environ.get(name) for name in variables}
    set_variables(variables)
    try:
        yield
    finally:
        set_variables(before)


def set_variables(variables: Mapping[str, str | None]) -> None:
    """Set environment variables. A value of None removes one."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


def read_at_start(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that are read when Python or a library loads, and so need a new process."""
    return {name: value for name, value in variables.items() if _READ_AT_START.fullmatch(name)}


def describes_the_machine(name: str) -> bool:
    return bool(_OF_THE_MACHINE.fullmatch(name))


def digests() -> dict[str, bytes]:
    """A digest of each of this process's variables, for a task to compare with its own."""
    return {
        name: _digest(name, value)
        for name, value in os.environ.items()
        if not describes_the_machine(name)
    }


def _digest(name: str, value: str) -> bytes:
    return hashlib.sha256(os.fsencode(f"{name}={value}")).digest()[:DIGEST_BYTES]


@contextlib.contextmanager
def guarded(submitters: Mapping[str, bytes], is_own_file: Callable[[str], bool]) -> Iterator[None]:
    """Fail the job if the user's code asks for a variable that differs here."""
    refusals: list[PermanentFailure] = []
    differing = {
        name
        for name, digest in submitters.items()
        if name not in os.environ or _digest(name, os.environ[name]) != digest
    }
    listed: dict[str, str] = {}  # A loop over all of them, as in a copy, asks for none by name.
    environ: Any = type(os.environ)

    class Guarded(environ):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            for name in super().__iter__():
                listed[name] = name
                yield name

        def __setitem__(self, name: str, value: str) -> None:
            differing.discard(name)
            super().__setitem__(name, value)

        def __getitem__(self, name: str) -> Any:
            if name in differing and listed.get(name) is not name and is_own_file(_askers_file()):
                refusal = PermanentFailure(
                    f"the job reads the environment variable {name}, which has another value "
                    f"where it was submitted; send it with --env {name}, or with env= from Python"
                )
                refusals[:] = [refusal]
                raise refusal
            return super().__getitem__(name)

    os.environ.__class__ = Guarded
    yield
    if refusals:  # The user's code caught it, and went on with a value of its own.
        raise refusals[0]


def _askers_file() -> str:
    """The file of the code that asked, passing over such as `os.getenv` and `expandvars`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return frame.f_code.co_filename
