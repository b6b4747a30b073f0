"""cloudpickle, taught what a job needs besides.

cloudpickle sends a function with its own copy of the globals that it names. Here a function of the
user's shares them with its module, as it did in the submitter, so `helper.load()` still changes
`helper.TABLE`. Code also keeps its file name, so that tracebacks can show its source.
"""

import contextlib
import dis
import functools
import inspect
import io
import marshal
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mapreduce.protocol.spec import MAX_SHIPPED_BYTES
from mapreduce.shipping.class_ids import is_found_by_name
from mapreduce.shipping.libraries import shared_objects
from mapreduce.shipping.loading import PRIVATE_NAME
from mapreduce.shipping.rebuilding import DeferredCall, class_recipe, instance_recipe
from mapreduce.shipping.receiving import module_named

_CACHED_FUNCTION = type(functools.cache(print))
_DISPATCHER_CODE = vars(functools)["singledispatch"](print).__code__
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_registering = threading.Lock()


class TooLarge(Exception):
    """The job's pickles have outgrown what may travel with it."""


class _BoundedBuffer(io.BytesIO):
    """Stops the pickler as soon as the job is too large to send."""

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_SHIPPED_BYTES:
            raise TooLarge
        return super().write(data)


@contextlib.contextmanager
def by_value(names: list[str]) -> Iterator[None]:
    """Have cloudpickle send these modules' definitions, and not just their names."""
    with _registering:
        known = cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names if name not in known]
        modules = [m for m in dict.fromkeys(modules) if m.__name__ in names]  # Not an alias.
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a job by value, and records the code it meets. `own` comes from `own_modules`."""

    def __init__(self, own: dict[str, Path | None]) -> None:
        self.buffer = _BoundedBuffer()
        super().__init__(self.buffer)
        self.own = own
        self._cells: dict[int, CellType] = {}  # By the id of the cell that each stands for.
        self._shared = shared_objects()
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        self.modules: dict[str, ModuleType] = {}  # All that get a copy in the task.
        self.modules_in_use: dict[str, ModuleType] = {}  # Code holds the module itself.
        self.sources: dict[str, list[str]] = {}

    def is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self.own and name in sys.modules

    def copy_of(self, module: ModuleType) -> DeferredCall:
        """What becomes the task's copy of the module, which is empty until it is filled."""
        self.modules[module.__name__] = module
        file = vars(module).get("__file__")
        file = self.short_name(file) if file else None
        is_package = "__path__" in vars(module)
        return DeferredCall(module_named, module.__name__, module.__package__, file, is_package)

    def reducer_override(self, value: Any) -> Any:
        """Pickle the values that cloudpickle would refuse, or would rebuild wrongly."""
        if isinstance(value, ModuleType) and self.is_own(value.__name__):
            self.modules_in_use[value.__name__] = value
            return self.copy_of(value).__reduce__()
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(self._with_source(value)),)
        if id(value) in self._shared:
            return self._shared[id(value)].__reduce__()
        if type(value) in _LOCKS:  # It guards nothing across processes, so a new one is as good.
            return _LOCKS[type(value)], ()
        if type(value) is threading.local:
            return threading.local, (), vars(value)
        if type(value) is struct.Struct:
            return struct.Struct, (value.format,)
        if type(value) is _CACHED_FUNCTION and not self._is_a_librarys(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and value.__code__ is _DISPATCHER_CODE:
            return self._dispatcher(value)
        if (recipe := instance_recipe(value, self._travels)) and type(
            value
        ) not in self.dispatch_table:
            return recipe
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if not isinstance(value, type):
            self.functions.append(value)
        elif len(reduced) > 2:  # NoneType has a shorter recipe.
            self.classes.append(value)
            return class_recipe(value, reduced, self._travels)
        return reduced

    def _travels(self, kind: type) -> bool:
        return not self._is_a_librarys(kind)

    def _is_a_librarys(self, function: Any) -> bool:
        return not self.is_own(function.__module__) and is_found_by_name(function)

    def _dispatcher(self, function: Any) -> Any:
        """What `functools.singledispatch` made is made anew, for its cache cannot be pickled."""
        if self._is_a_librarys(function):
            return NotImplemented
        cases = dict(function.registry)
        return functools.singledispatch, (cases[object],), cases, None, None, _register_cases

    def _function_getnewargs(self, function: FunctionType) -> tuple[Any, ...]:
        code, its_globals, *rest, _ = super()._function_getnewargs(function)
        name = function.__globals__.get("__name__", "")
        if self.is_own(name) and vars(sys.modules[name]) is function.__globals__:
            its_globals = DeferredCall(vars, self.copy_of(sys.modules[name]))
        # Functions that share a variable through their closures must go on sharing it.
        cells = [self._cells.setdefault(id(c), CellType()) for c in function.__closure__ or ()]
        return code, its_globals, *rest, tuple(cells) or None

    def _with_source(self, code: CodeType) -> CodeType:
        """The code under a file name that means the same anywhere, with its source noted."""
        name = self.short_name(code.co_filename)
        if name not in self.sources:
            self.sources[name] = []
            with contextlib.suppress(OSError):  # Python before 3.13 keeps none for its prompt.
                self.sources[name] = inspect.findsource(code)[0]
        inner = [self._with_source(c) if isinstance(c, CodeType) else c for c in code.co_consts]
        return code.replace(co_filename=name, co_consts=tuple(inner))

    def short_name(self, file: str) -> str:
        """The name of a user's file, relative to the folder that holds its package."""
        path = Path(file).absolute()
        if path == self.own.get(PRIVATE_NAME):
            return path.name
        roots = [root for root in self.own.values() if root and path.is_relative_to(root)]
        return str(path.relative_to(min(roots).parent)) if roots else file


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of all the functions and classes that are defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def global_names(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}


def _register_cases(dispatcher: Any, cases: dict[type, Any]) -> None:
    for kind, function in cases.items():
        dispatcher.register(kind, function)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
