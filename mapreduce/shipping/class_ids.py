"""Pickling values whose class has no name to be found by, such as one made inside a function.

Such a class goes to the tasks once, with the job. After that an id stands for it.
"""

import os
import pickle
import sys
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from mapreduce.errors import PermanentFailure

_by_id: WeakValueDictionary[str, Any] = WeakValueDictionary()
_ids: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def id_of(definition: type | FunctionType) -> str:
    """The id that stands for a class or a function in pickles. The first call makes it up."""
    if definition not in _ids:
        adopt({f"{definition.__qualname__} {os.urandom(16).hex()}": definition})
    return _ids[definition]


def adopt(definitions: dict[str, Any]) -> None:
    """Learn which definition each of these ids stands for."""
    _by_id.update(definitions)
    _ids.update({definition: id for id, definition in definitions.items()})


def with_id(id: str) -> Any:
    if id not in _by_id:
        raise PermanentFailure(
            f"{id.partition(' ')[0]} was defined inside a task, so its values cannot leave that "
            "task; define it outside the job's methods"
        )
    return _by_id[id]


def is_found_by_name(definition: type | FunctionType) -> bool:
    """Whether pickle could find the definition by its module and its name."""
    place: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        place = getattr(place, "__dict__", {}).get(name)
    return place is definition


class PicklerWithIds(pickle.Pickler):
    """Pickles an id in place of each class or function that cannot be found by name."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType) or value.__module__ == "builtins":
            return NotImplemented
        return NotImplemented if is_found_by_name(value) else (with_id, (id_of(value),))
