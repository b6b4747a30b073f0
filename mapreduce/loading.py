"""Finding a user's job class, and the helper modules that must travel with it.

A job's file is loaded under a private name, and its folder never goes to the front of `sys.path`,
so a file called `mapreduce.py` or `queue.py` cannot stand in for a module that Cairn needs.
"""

import ast
import contextlib
import importlib
import io
import pickle
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from posixpath import normpath
from types import ModuleType
from typing import Any

from dfs.protocol import paths
from dfs.protocol.errors import AccessDenied
from mapreduce.errors import InvalidJob
from mapreduce.examples import BUILT_INS
from mapreduce.job import Job
from mapreduce.urls import Remote, is_remote

PRIVATE_NAME = "cairn_job"
OURS = ("mapreduce", "dfs")
LOADING = ContextVar("the job file whose top level is running", default="")

_fetched_from: dict[Path, str] = {}  # The URL for which a temporary folder of code stands.


@contextlib.contextmanager
def named_job(name: str) -> Iterator[type[Job]]:
    """The job that a user means by `wordcount`, `job.py`, `job.py:Class` or `s3://b/job.py`."""
    if name in BUILT_INS:
        module, _, class_name = BUILT_INS[name].partition(":")
        yield job_in(importlib.import_module(f"mapreduce.examples.{module}"), class_name)
        return
    file, _, class_name = name.rpartition(":") if ".py:" in name else (name, "", "")
    with contextlib.ExitStack() as stack:
        path = Path(paths.local(file)).absolute()
        if is_remote(file):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
            _fetch_code(file, path)
            _fetched_from[path.parent] = file.rpartition("/")[0]
            stack.callback(_fetched_from.pop, path.parent)
        if not path.is_file():
            raise InvalidJob(
                f"{file}: no such file or built-in job; "
                f"the built-in ones are {', '.join(BUILT_INS)}"
            )
        try:
            stack.enter_context(importing_from(path.parent, helpers_of(path)))
            stack.enter_context(_private_name_restored())
            loaded = load_file(path)
        except (Exception, SystemExit) as error:
            raise InvalidJob(f"{file} cannot be loaded:\n{users_traceback(error)}") from None
        yield job_in(loaded, class_name)


@contextlib.contextmanager
def _private_name_restored() -> Iterator[None]:
    """One job file's `prepare` may run another job file."""
    outer = sys.modules.get(PRIVATE_NAME)
    try:
        yield
    finally:
        sys.modules.pop(PRIVATE_NAME, None)
        sys.modules.update({PRIVATE_NAME: outer} if outer else {})


def _fetch_code(url: str, path: Path) -> None:
    """Copy a job's file to `path`, and beside it the helpers that lie beside it at the URL."""
    Remote(url).save(path)
    home, folder, asked = url.rpartition("/")[0], path.parent, {path.stem, *OURS}
    while wanted := {n for file in sources_in(folder) for n in _imported_names(file)} - asked:
        asked |= wanted
        for name in wanted - sys.stdlib_module_names:
            for beside in (f"{name}.py", name):
                # A store that may not be listed says this of a missing name too.
                with contextlib.suppress(AccessDenied):
                    Remote(f"{home}/{beside}").save(folder / beside, ".py")


def located(source: Path, name: str) -> str:
    """A name in a job's `files`. If the job's source came from a URL, so does what is beside it."""
    for folder, url in _fetched_from.items():
        if source.is_relative_to(folder) and not re.match(r"[/~]|\w+:/", name):
            scheme, _, rest = url.partition("://")
            return f"{scheme}://{normpath(f'{rest}/{source.parent.relative_to(folder)}/{name}')}"
    return name


@contextlib.contextmanager
def shipped_module(name: str, files: Path) -> Iterator[ModuleType]:
    """The module of a job that came as source: a shipped file, or one with a dotted name."""
    if name.startswith("./"):
        with importing_from(files, helpers_of(files / name)):
            yield load_file(files / name)
    else:
        with importing_from(files, [files / name.partition(".")[0]]):
            with _loading(name):
                module = importlib.import_module(name)
            yield module


def load_file(path: Path) -> ModuleType:
    module = sys.modules[PRIVATE_NAME] = ModuleType(PRIVATE_NAME)
    module.__file__ = str(path)
    with _loading(path.name):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    token = LOADING.set(name)
    try:
        yield
    finally:
        LOADING.reset(token)


def unpickled(body: bytes, module_then: str, module_now: str) -> Any:
    """Unpickle what may hold the user's classes, whose module has another name in tasks."""

    class Renaming(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(module_now if module == module_then else module, name)

    return Renaming(io.BytesIO(body)).load()


def job_in(module: ModuleType, name: str) -> type[Job]:
    """The class of that name or, given none, the one that no other builds on."""
    found = {
        alias: value
        for alias, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Job) and value is not Job
    }
    if name in found:
        return found[name]
    own = [job for job in found.values() if job.__module__ == module.__name__] or [*found.values()]
    parts = {part for job in own for part in (*job.__mro__[1:], *job.steps)}
    tops = list(dict.fromkeys(job for job in own if job not in parts))
    tops = [job for job in tops if job.prepare is not Job.prepare] or tops
    if len(tops) == 1 and not name:
        return tops[0]
    file = Path(module.__file__ or "").name
    if not found:
        raise InvalidJob(f"{file} has no job in it; define a subclass of mapreduce.Job")
    raise InvalidJob(f"{file} has the jobs {', '.join(found)}; choose one with {file}:NAME")


def helpers_of(path: Path, home: Path | None = None) -> list[Path]:
    """The modules and packages that a file imports, directly or through each other, from the
    folder `home`. By default that is the file's own."""
    home = home or path.parent
    helpers: list[Path] = []
    waiting = [path]
    while waiting:
        for name in _imported_names(waiting.pop()):
            beside = [home / f"{name}.py", home / name]
            if (beside[1] / "__init__.py").exists():
                beside.reverse()
            elif name in sys.stdlib_module_names or not any(beside[1].glob("*.py")):
                beside.pop()  # A folder that only happens to have the name.
            helper = next((candidate for candidate in beside if candidate.exists()), None)
            if helper and name not in OURS and helper not in (*helpers, path):
                helpers.append(helper)
                waiting += sources_in(helper)
    return helpers


def sources_in(helper: Path) -> list[Path]:
    return sorted(helper.rglob("*.py")) if helper.is_dir() else [helper]


def _imported_names(source: Path) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # Importing it will say so, if anyone does.
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


@contextlib.contextmanager
def importing_from(folder: Path, helpers: Sequence[Path]) -> Iterator[None]:
    """Let these helpers win over other modules of their names, and forget them afterwards."""
    names = {helper.stem for helper in helpers} - set(OURS)

    class Finder:
        def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
            return PathFinder.find_spec(name, [str(folder)]) if name in names else None

    def withdraw() -> dict[str, ModuleType]:
        taken = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in taken}

    finder, hidden = Finder(), withdraw()
    sys.meta_path.insert(0, finder)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.meta_path.remove(finder)
        withdraw()
        sys.modules.update(hidden)


def users_traceback(error: BaseException) -> str:
    """The traceback without Cairn's own frames, which tell the user nothing."""
    ours = tuple(f"{Path(__file__).parents[1] / package}/" for package in (*OURS, "cli", "course"))
    examples = str(Path(__file__).parent / "examples")
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = [
            frame
            for frame in link.stack
            if frame.filename.startswith(examples)
            or not frame.filename.startswith((*ours, "<frozen", contextlib.__file__))
        ]
        link = link.__cause__ or link.__context__
    return "".join(summary.format()).rstrip()
