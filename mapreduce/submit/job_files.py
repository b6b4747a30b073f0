"""Finding the job class that a user names: a built-in one, or one in a file or at a URL."""

import contextlib
import importlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from posixpath import normpath
from types import ModuleType

from dfs.protocol import paths
from dfs.protocol.errors import AccessDenied
from mapreduce.errors import InvalidJob
from mapreduce.job import Job
from mapreduce.shipping import users_mapreduce
from mapreduce.shipping.loading import (
    PRIVATE_NAME,
    helpers_of,
    imported_names,
    importing_from,
    load_file,
    sources_in,
    users_traceback,
)
from mapreduce.shipping.packages import EXAMPLES_PACKAGE, PUBLIC_PACKAGES
from mapreduce.submit.built_ins import BUILT_INS
from mapreduce.submit.remote_files import RemotePath, is_remote

_fetched_from: dict[Path, str] = {}  # The URL for which a temporary folder of code stands.


@contextlib.contextmanager
def named_job(name: str) -> Iterator[type[Job]]:
    """The job that a user means by `wordcount`, `job.py`, `job.py:Class` or `s3://b/job.py`."""
    if name in BUILT_INS:
        module, _, class_name = BUILT_INS[name].partition(":")
        yield job_in(importlib.import_module(f"{EXAMPLES_PACKAGE}.{module}"), class_name)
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
            namesake = users_mapreduce.needed_by(path)
            helpers = helpers_of(path) + (helpers_of(namesake) if namesake else [])
            stack.enter_context(importing_from(path.parent, helpers))
            if namesake:
                stack.enter_context(users_mapreduce.loaded(namesake))
            stack.enter_context(_private_name_restored())
            loaded = load_file(path)
        except (Exception, SystemExit) as error:
            raise InvalidJob(f"{file} cannot be loaded:\n{users_traceback(error)}") from None
        yield job_in(loaded, class_name)


@contextlib.contextmanager
def _private_name_restored() -> Iterator[None]:
    """Put back the outer job's module afterwards, since one job's `prepare` may load another."""
    outer = sys.modules.get(PRIVATE_NAME)
    try:
        yield
    finally:
        sys.modules.pop(PRIVATE_NAME, None)
        sys.modules.update({PRIVATE_NAME: outer} if outer else {})


def _fetch_code(url: str, path: Path) -> None:
    """Copy a job's file to `path`, and beside it the helpers that lie beside it at the URL."""
    RemotePath(url).save(path)
    home, folder, asked = url.rpartition("/")[0], path.parent, {path.stem, *PUBLIC_PACKAGES}
    while wanted := {n for file in sources_in(folder) for n in imported_names(file)} - asked:
        asked |= wanted
        for name in wanted - sys.stdlib_module_names:
            for beside in (f"{name}.py", name):
                # A store that may not be listed says this of a missing name too.
                with contextlib.suppress(AccessDenied):
                    RemotePath(f"{home}/{beside}").save(folder / beside, ".py")


def located(source: Path, name: str) -> str:
    """Where to find a name in a job's `files`: at a URL, if the job's source came from one."""
    for folder, url in _fetched_from.items():
        if source.is_relative_to(folder) and not re.match(r"[/~]|\w+:/", name):
            scheme, _, rest = url.partition("://")
            return f"{scheme}://{normpath(f'{rest}/{source.parent.relative_to(folder)}/{name}')}"
    return name


def job_in(module: ModuleType, name: str) -> type[Job]:
    """The module's job class of that name or, given none, the one that no other builds on."""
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
