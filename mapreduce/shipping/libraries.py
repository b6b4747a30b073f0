"""State that lies inside libraries, and that a job's results or logs commonly depend on."""

import calendar
import contextlib
import csv
import dataclasses
import importlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from mapreduce.shipping.rebuilding import DeferredCall

# Generators that a whole process shares: the module, the name there, and its state's accessors.
_GENERATORS = [
    ("random", "_inst", "getstate", "setstate"),
    ("numpy.random.mtrand", "_rand", "get_state", "set_state"),
]
_DIALECT_PARTS = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)


def shared_objects() -> dict[int, DeferredCall]:
    """Objects of which a task must use its own, and not a copy, by their `id`.

    After `from random import random`, a copy would give every task the same numbers.
    """
    places = [(module, name) for module, name, _, _ in _GENERATORS if module in sys.modules]
    places += [("os", "environ"), (dataclasses.__name__, "MISSING")]
    return {id(_found(*place)): DeferredCall(_found, *place) for place in places}


def settings(seeded: list[Any]) -> Iterator[DeferredCall]:
    """Calls that set a task's libraries up as they are here. `seeded` is from `TopLevel`."""
    for module, name, get_state, set_state in _GENERATORS:
        if module in sys.modules and _found(module, "seed") in seeded:
            state = getattr(_found(module, name), get_state)()
            yield DeferredCall(_call_method, DeferredCall(_found, module, name), set_state, state)
    yield DeferredCall(sys.set_int_max_str_digits, sys.get_int_max_str_digits())
    yield DeferredCall(calendar.setfirstweekday, calendar.firstweekday())
    dialects = {
        name: {part: getattr(csv.get_dialect(name), part) for part in _DIALECT_PARTS}
        for name in csv.list_dialects()
    }
    yield DeferredCall(_set_csv_up, csv.field_size_limit(), dialects)
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    yield from (_logger(one) for one in loggers if isinstance(one, logging.Logger) and one.level)


def assign(module: str, name: str, value: object) -> None:
    """Set an attribute of a library. One that only the submitter has installed is passed over."""
    with contextlib.suppress(ModuleNotFoundError):
        setattr(importlib.import_module(module), name, value)


def _found(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _call_method(owner: object, name: str, argument: object) -> None:
    getattr(owner, name)(argument)


def _set_csv_up(field_size_limit: int, dialects: dict[str, dict[str, Any]]) -> None:
    csv.field_size_limit(field_size_limit)
    for name, parts in dialects.items():
        csv.register_dialect(name, **parts)


def _logger(logger: logging.Logger) -> DeferredCall:
    """A call that sets a logger's level and printing handlers. In a task they print to its log."""
    printing = [
        (handler.level, handler.formatter if type(handler.formatter) is logging.Formatter else None)
        for handler in logger.handlers
        if type(handler) is logging.StreamHandler
    ]
    return DeferredCall(_set_logger_up, logger.name, logger.level, printing)


def _set_logger_up(
    name: str, level: int, printing: list[tuple[int, logging.Formatter | None]]
) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    # A library that has just been imported may have added the same handlers already.
    for handler_level, formatter in [] if logger.handlers else printing:
        logger.addHandler(handler := logging.StreamHandler())
        handler.setLevel(handler_level)
        handler.setFormatter(formatter)
