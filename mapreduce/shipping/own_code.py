"""Telling the user's own modules, which travel with a job, from libraries, which workers have."""

import functools
import importlib.util
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from mapreduce.shipping.loading import PRIVATE_NAME, helpers_of
from mapreduce.shipping.packages import CAIRN_FOLDERS

SCRIPTS = ("__main__", PRIVATE_NAME)  # No import statement finds their files by these names.

_SITES = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = f"{Path(functools.__file__).parent}/"


def own_modules(job_module: str) -> dict[str, Path | None]:
    """The user's top-level modules and packages that are loaded, each with its file or folder.

    They are the job's own, wherever that lies, and all that are not installed.
    """
    job_package = _import_name(job_module).partition(".")[0]
    own: dict[str, Path | None] = {}
    for name, module in list(sys.modules.items()):
        if "." in name or not isinstance(module, ModuleType):
            continue
        root = _root(module)
        if name in SCRIPTS or (
            root and root not in CAIRN_FOLDERS and (name == job_package or not _is_library(root))
        ):
            own[name] = root
    return own


def unloaded_own_root(name: str) -> Path | None:
    """Where a top-level module lies that nothing has imported yet, if it is the user's."""
    spec = importlib.util.find_spec(name)
    folder = next(iter(spec.submodule_search_locations or ()), None) if spec else None
    place = folder or (spec.origin if spec and spec.has_location else None)
    root = Path(place).absolute() if place else None
    return None if not root or root in CAIRN_FOLDERS or _is_library(root) else root


def libraries_beside(job_module: str) -> list[Path]:
    """What `pip install --target` has put beside the job's file. Workers do not have it."""
    file = getattr(sys.modules.get(job_module), "__file__", None)
    if not file or not (path := Path(file).absolute()).is_file() or path.parent.name in _SITES:
        return []
    installed = _installed_in(path.parent)
    helpers = helpers_of(path) if installed else []
    return [root for root in helpers if root.name in installed and not _is_compiled(root)]


def _import_name(name: str) -> str:
    """The name by which a module is imported: `shop.report` for `python -m shop.report`."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec.name if spec and spec.parent else name


def _root(module: ModuleType) -> Path | None:
    folder = next(iter(vars(module).get("__path__") or ()), None)
    place = folder or vars(module).get("__file__")
    return Path(place).absolute() if isinstance(place, str) else None


@functools.cache
def _is_library(root: Path) -> bool:
    """Whether workers must have it installed. Compiled code cannot go by value, so it counts."""
    return str(root).startswith(_STANDARD_LIBRARY) or _is_installed(root) or _is_compiled(root)


def _is_compiled(root: Path) -> bool:
    compiled = tuple(EXTENSION_SUFFIXES)
    files = root.rglob(f"*{compiled[-1]}") if root.is_dir() else [root]
    return any(file.name.endswith(compiled) for file in files)


def _is_installed(root: Path) -> bool:
    folder = root.parent
    if folder.name in _SITES or folder.is_file():  # Such as a zip.
        return True
    return root.name in _installed_in(folder)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """What `pip install --target` has put in a folder, which may hold the user's files too."""
    records = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}
