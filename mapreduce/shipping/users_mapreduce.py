"""Letting a job use the user's own file `mapreduce.py`, which has the name of Cairn's package.

A job needs Cairn's package for `Job`, so `import mapreduce` must go on meaning that. If the job
asks it for a name that it lacks, and a `mapreduce.py` lies beside the job's file, that file is
loaded under another name, and the package passes such requests on to it. Otherwise the file is
never run, since it may well be a job or a script of its own.
"""

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mapreduce.shipping.loading import helpers_of, load_file, sources_in, syntax_nodes

PACKAGE = "mapreduce"
LOADED_AS = "cairn_users_mapreduce"


def needed_by(job_file: Path) -> Path | None:
    """The `mapreduce.py` beside a job's file, if the job or one of its helpers has a use for it."""
    path = job_file.with_name(f"{PACKAGE}.py")
    if path == job_file or not path.is_file():
        return None
    sources = [job_file, *(file for helper in helpers_of(job_file) for file in sources_in(helper))]
    return path if any(map(_may_ask_for_other_names, sources)) else None


@contextlib.contextmanager
def loaded(path: Path) -> Iterator[None]:
    """Run the file, and have the package pass requests on to it until the block ends."""
    package = vars(sys.modules[PACKAGE])
    outer = forwarder()  # One job's `prepare` may load another job.
    outer_module = sys.modules.get(LOADED_AS)
    try:
        package["__getattr__"] = partial(getattr, load_file(path, LOADED_AS))
        yield
    finally:
        package.pop("__getattr__", None)
        del sys.modules[LOADED_AS]
        if outer and outer_module:
            package["__getattr__"], sys.modules[LOADED_AS] = outer, outer_module


def forwarder() -> Callable[[str], Any] | None:
    """The function that passes requests on, if a file is loaded. A task needs it too."""
    return vars(sys.modules[PACKAGE]).get("__getattr__")


def _may_ask_for_other_names(source: Path) -> bool:
    """Whether the file may ask the package for a name that is not Cairn's."""
    nodes = syntax_nodes(source)
    imports = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    aliases = {alias.asname or PACKAGE for alias in imports if alias.name == PACKAGE}
    # A mention that has no attribute after it passes the package on, to be asked for anything.
    mentions = {node for node in nodes if isinstance(node, ast.Name) and node.id in aliases}
    names = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == PACKAGE and not node.level:
            names += [alias.name for alias in node.names if alias.name != "*"]
        elif isinstance(node, ast.Attribute) and node.value in mentions:
            names.append(node.attr)
            mentions -= {node.value}
    return bool(mentions) or not all(map(_is_cairns, names))


def _is_cairns(name: str) -> bool:
    return name in vars(sys.modules[PACKAGE]) or bool(importlib.util.find_spec(f"{PACKAGE}.{name}"))
