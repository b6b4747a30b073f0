"""Pickling a job by value: its classes, its parameters, and the state of the user's modules.

A function takes along the globals that it names. A module that the code holds or imports could be
asked for any name, so it goes whole. The result is a series of pickles that share one memo: lists
of (owner, attributes to set on it), and lastly a `Trailer`.
"""

import decimal
import dis
import importlib.util
import inspect
import locale
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from mapreduce.errors import InvalidJob
from mapreduce.job import Job
from mapreduce.shipping import class_ids, environment, libraries, receiving, users_mapreduce
from mapreduce.shipping.loading import helpers_of, sources_in
from mapreduce.shipping.own_code import SCRIPTS, libraries_beside, own_modules, unloaded_own_root
from mapreduce.shipping.packages import EXAMPLES_PACKAGE
from mapreduce.shipping.pickler import JobPickler, by_value, global_names, nested_code
from mapreduce.shipping.rebuilding import DeferredCall
from mapreduce.shipping.receiving import PYTHON, LoadedJob, Surroundings, Trailer
from mapreduce.shipping.refusals import cannot_travel, label, refusal, why_not
from mapreduce.shipping.top_level import TopLevel

_LOOKS_AT_GLOBALS = {"globals", "eval", "exec"}
_IMPORTS_BY_NAME = {"import_module", "__import__", "modules"}
_READS_ARGUMENTS = {"argv", "parse_args", "parse_known_args"}
_LOCALE_CATEGORIES = (locale.LC_COLLATE, locale.LC_MONETARY, locale.LC_NUMERIC, locale.LC_TIME)
_SET_BY_IMPORT = {
    *("__builtins__", "__cached__", "__file__", "__loader__"),
    *("__name__", "__package__", "__path__", "__spec__"),
}


class Shipment(NamedTuple):
    """A job's code, ready to be sent."""

    code: bytes
    python: str  # The kind of interpreter that its bytecode needs, if it has any.
    roots: list[Path]  # Modules and packages whose source goes too, for what a task imports first.


def ship(job: type[Job], params: Mapping[str, Any]) -> Shipment:
    """Pickle a job and its parameters by value. Raises `InvalidJob` if any of it cannot travel."""
    own = own_modules(job.__module__)
    with by_value(list(own)):
        return _Sender(own).send(LoadedJob(job, dict(params)))


class _Sender:
    """Writes the series of pickles for one job."""

    def __init__(self, own: dict[str, Path | None]) -> None:
        self._own = own
        self._pickler = JobPickler(own)
        self._names: set[str] = set()  # All that the pickled code uses.
        self._roots: set[Path] = set()
        self._whole: set[str] = set()
        self._reasons: dict[str, dict[str, str]] = {}  # By module, why a name was left behind.

    def send(self, loaded: LoadedJob) -> Shipment:
        pickler, job = self._pickler, loaded.job
        top_level = TopLevel([] if _is_built_in(job) else self._own_modules())
        self._send_calls(  # First, since unpickling imports libraries.
            DeferredCall(environment.set_variables, top_level.variables),
            DeferredCall(receiving.extend_search_path, top_level.search_path),
        )
        # Cairn's own jobs go by name, so whatever was set on them since goes separately.
        built_in = [step for step in (job, *job.steps) if _is_built_in(step)]
        edits = [(step, _attributes(step)) for step in built_in]
        self._dump([(loaded, {}), *edits], loaded)
        self._send_edits_to_libraries(top_level)
        self._send_users_mapreduce()
        self._send_modules(loaded)
        self._send_paths(top_level)
        self._send_calls(*libraries.settings(top_level.seeded))
        named = [k for k in pickler.classes if class_ids.is_found_by_name(k)]
        homes = [(k, sys.modules[k.__module__]) for k in named if k.__name__ == k.__qualname__]
        own_homes = [(k, home) for k, home in homes if pickler.is_own(home.__name__)]
        pickler.dump([(pickler.copy_of(home), {k.__name__: k}) for k, home in own_homes])
        self._send_parents()
        trailer = Trailer(
            loaded,
            {name: self._left_behind(module) for name, module in pickler.modules.items()},
            pickler.sources,
            {class_ids.id_of(kind): kind for kind in pickler.classes},
            self._surroundings(),
        )
        self._dump(trailer, loaded)
        tops = {name.partition(".")[0] for name in pickler.modules} - set(SCRIPTS)
        self._roots.update(filter(None, map(self._own.get, tops)))
        self._roots.update(libraries_beside(job.__module__))
        python = PYTHON if pickler.functions or pickler.classes else ""
        return Shipment(pickler.buffer.getvalue(), python, sorted(self._roots))

    def _dump(self, value: object, loaded: LoadedJob) -> None:
        try:
            self._pickler.dump(value)
        except Exception as error:  # A value's own __reduce__ may raise anything.
            raise InvalidJob(refusal(self._pickler, loaded.params, error)) from None

    def _own_modules(self) -> list[ModuleType]:
        loaded = (m for name, m in list(sys.modules.items()) if self._pickler.is_own(name))
        return [module for module in loaded if isinstance(module, ModuleType)]

    def _send_calls(self, *calls: DeferredCall) -> None:
        self._pickler.dump([(call, {}) for call in calls])

    def _send_edits_to_libraries(self, top_level: TopLevel) -> None:
        """Send what top-level code assigned in libraries, as `string.punctuation += "£"` does."""
        for module, name in top_level.assigned:
            value = vars(module)[name]
            if not self._pickler.is_own(module.__name__):
                if why := why_not(self._own, value):
                    raise InvalidJob(cannot_travel(label(module, name), why))
                self._send_calls(DeferredCall(libraries.assign, module.__name__, name, value))

    def _send_users_mapreduce(self) -> None:
        if forwarder := users_mapreduce.forwarder():
            package = users_mapreduce.PACKAGE
            self._send_calls(DeferredCall(libraries.assign, package, "__getattr__", forwarder))

    def _send_paths(self, top_level: TopLevel) -> None:
        """Make a global such as `Path(__file__).parent` lead to the job's files on any machine."""
        for module, name in top_level.from_file:
            path, file = vars(module).get(name), vars(module)["__file__"]
            if module.__name__ in self._pickler.modules and isinstance(path, str | Path):
                depth = len(Path(self._pickler.short_name(file)).parts)
                home, place = Path(file).absolute().parents[depth - 1].resolve(), Path(path)
                if place.is_absolute() and (place := place.resolve()).is_relative_to(home):
                    moved = DeferredCall(receiving.among_files, path, str(place.relative_to(home)))
                    self._pickler.dump([(self._pickler.copy_of(module), {name: moved})])

    def _send_modules(self, loaded: LoadedJob) -> None:
        """Send whole modules until the code that has been sent can reach no more of them."""
        pickler, examined = self._pickler, 0
        while True:
            for function in pickler.functions[examined:]:
                self._examine(function)
            examined = len(pickler.functions)
            waiting = [m for n, m in pickler.modules_in_use.items() if n not in self._whole]
            if not waiting:
                return
            for module in waiting:
                self._whole.add(module.__name__)
                self._dump([(module, self._sendable_values(module))], loaded)

    def _examine(self, function: FunctionType) -> None:
        """Note the user's modules that a function may reach when it runs."""
        home = function.__globals__
        for code in nested_code(function.__code__):
            self._names.update(code.co_names)
            if _may_use_any_global(code):
                self._use(home.get("__name__", ""))
            if not _IMPORTS_BY_NAME.isdisjoint(code.co_names) and self._is_own(function):
                self._use_all(set(self._own) - set(SCRIPTS))
            for name in _imports(code, home.get("__package__") or ""):
                self._follow_import(name)

    def _is_own(self, function: FunctionType) -> bool:
        return self._pickler.is_own(function.__globals__.get("__name__", ""))

    def _follow_import(self, name: str) -> None:
        top = name.partition(".")[0]
        if name in sys.modules:
            self._use(name)
        elif root := self._own.get(top) if top in sys.modules else unloaded_own_root(top):
            self._follow_source(root)

    def _follow_source(self, root: Path) -> None:
        """Send the source of a module that a task will be the first to import, with helpers."""
        roots = {root, *(h for source in sources_in(root) for h in helpers_of(source, root.parent))}
        self._roots |= roots
        self._use_all({found.stem for found in roots})

    def _use(self, name: str) -> None:
        if self._pickler.is_own(name) and isinstance(module := sys.modules[name], ModuleType):
            self._pickler.modules_in_use[module.__name__] = module

    def _use_all(self, tops: set[str]) -> None:
        for name in [name for name in list(sys.modules) if name.partition(".")[0] in tops]:
            self._use(name)

    def _sendable_values(self, module: ModuleType) -> dict[str, Any]:
        """The module's variables that can be pickled. Any other fails only a task that uses it."""
        values = {n: value for n, value in vars(module).items() if n not in _SET_BY_IMPORT}
        if why_not(self._own, values):
            reasons = {name: why_not(self._own, value) for name, value in values.items()}
            self._reasons[module.__name__] = {name: why for name, why in reasons.items() if why}
        return {n: v for n, v in values.items() if n not in self._reasons.get(module.__name__, ())}

    def _send_parents(self) -> None:
        """Send the packages above each module, so that no `__init__.py` runs again in a task."""
        pickler = self._pickler
        for name, module in list(pickler.modules.items()):
            parent = module.__package__ if name in SCRIPTS else name.rpartition(".")[0]
            while parent and pickler.is_own(parent):
                pickler.dump([(pickler.copy_of(sys.modules[parent]), {})])
                parent = parent.rpartition(".")[0]

    def _left_behind(self, module: ModuleType) -> dict[str, str]:
        """The error message for each of the module's variables that did not travel."""
        if module.__name__ in self._whole:
            reasons = self._reasons.get(module.__name__, {})
            return {name: cannot_travel(label(module, name), why) for name, why in reasons.items()}
        advice = "use it by name in the job's own code, so that it is sent"
        names = [name for name in vars(module) if not name.startswith("__")]
        return {
            name: f"{label(module, name)} did not travel with the job; {advice}" for name in names
        }

    def _surroundings(self) -> Surroundings:
        locales = {category: locale.setlocale(category) for category in _LOCALE_CATEGORIES}
        return Surroundings(
            environment.digests(),
            os.environ.get("TZ"),
            sys.argv if self._names & _READS_ARGUMENTS else None,
            decimal.getcontext(),
            {category: name for category, name in locales.items() if name != "C"},
            sys.getrecursionlimit(),
        )


def _is_built_in(job: type[Job]) -> bool:
    return job.__module__.startswith(f"{EXAMPLES_PACKAGE}.") and class_ids.is_found_by_name(job)


def _attributes(kind: type) -> dict[str, Any]:
    return {name: value for name, value in vars(kind).items() if not name.startswith("__")}


def _may_use_any_global(code: CodeType) -> bool:
    """Whether the code may use globals that cloudpickle cannot see, as a class's body does."""
    is_class_body = "__qualname__" in code.co_names and not code.co_flags & inspect.CO_OPTIMIZED
    looks_up = not _LOOKS_AT_GLOBALS.isdisjoint(global_names(code))
    return is_class_body or looks_up or {"modules", "__name__"} <= set(code.co_names)


def _imports(code: CodeType, package: str) -> Iterator[str]:
    """The modules that the code's import statements name, and the packages above them."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            yield name
            if members.argval is None:
                yield name.partition(".")[0]  # `import a.b` binds `a`.
            elif module := sys.modules.get(name):
                yield from (f"{name}.{m}" for m in members.argval if m not in vars(module))
