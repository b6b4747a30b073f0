"""Saying which of a job's values cannot travel. Pickle names only a type, not where it lies."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from dfs.protocol.sizes import format_size
from mapreduce.protocol.spec import MAX_SHIPPED_BYTES
from mapreduce.shipping.own_code import SCRIPTS
from mapreduce.shipping.pickler import JobPickler, TooLarge, global_names, nested_code


class _DataPickler(JobPickler):
    """Pickles data but not code, so that a function is not blamed for a value that it uses."""

    def persistent_id(self, value: Any) -> str | None:
        return "code" if isinstance(value, FunctionType | type) else None


def why_not(own: dict[str, Path | None], value: object) -> str:
    """Why the value cannot be sent, or nothing if it can."""
    return _failure(JobPickler(own), value)


def _failure(pickler: JobPickler, value: object) -> str:
    try:
        pickler.dump(value)
    except Exception as error:  # A value's own __reduce__ may raise anything.
        return _reason(error)
    return ""


def _reason(error: Exception) -> str:
    if isinstance(error, TooLarge):
        return f"at most {format_size(MAX_SHIPPED_BYTES)} travel with a job"
    return str(error) or repr(error)


def label(module: ModuleType, name: str) -> str:
    """How a message names a variable of this module."""
    return name if module.__name__ in SCRIPTS else f"{module.__name__}.{name}"


def cannot_travel(what: str, why: str) -> str:
    return (
        f"{what} cannot travel to the job's tasks ({why}); "
        "make it in the job's setup(), from a side file if it needs data"
    )


def refusal(failed: JobPickler, params: Mapping[str, Any], error: Exception) -> str:
    """The message for a job that `failed` could not pickle."""
    for what, value in _suspects(failed, params):
        if why := _failure(_DataPickler(failed.own), value):
            return cannot_travel(what, why)
    return cannot_travel("what the job's code uses", _reason(error))


def _suspects(failed: JobPickler, params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The values that may have made the pickler fail, each with words that say where it is."""
    for function in reversed(failed.functions):
        code, used_by = function.__code__, f"which {function.__qualname__} uses,"
        for name in sorted({name for inner in nested_code(code) for name in global_names(inner)}):
            yield f"{name}, {used_by}", function.__globals__.get(name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield f"{name}, {used_by}", cell
        defaults = function.__defaults__, function.__kwdefaults__
        yield f"a default argument of {function.__qualname__}", defaults
    for kind in reversed(failed.classes):
        for name, value in vars(kind).items():
            if not name.startswith(("__", "_abc_")):
                yield f"{kind.__name__}.{name}", value
    for name, value in params.items():
        yield f"the parameter {name}", value
