"""Rebuilding the user's classes in a task so that they behave as they did in the submitter.

cloudpickle makes an empty class and fills it in afterwards. Left at that, three things go wrong
without a word: instances that the class's own code uses are made and hashed before it has its
methods, hooks that ran when it was defined run again, and an enum's members lose their attributes.
"""

from collections.abc import Callable, Iterator
from enum import Enum
from types import FunctionType
from typing import Any

import msgspec

_USED_BY_UNPICKLING = ("__new__", "__hash__", "__eq__", "__setstate__", "__init__")
_PLAIN_BASES = (object, str, bytes, int, float, tuple)
_OWN_WAYS_TO_PICKLE = {
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__", "__slots__"),
}
_METACLASS_HOOKS = ("__prepare__", "__new__", "__init__")
_SET_BY_ENUM = ("_name_", "_value_", "__objclass__", "_sort_order_", "_inverted_")


class DeferredCall:
    """A call that is made when this is unpickled, and whose result takes its place."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def class_recipe(kind: type, reduced: Any, travels: Callable[[type], bool]) -> tuple[Any, ...]:
    """How to rebuild a class so that it behaves as before. `reduced` is cloudpickle's recipe."""
    if issubclass(kind, msgspec.Struct):  # Its fields cannot be added to an empty class.
        raise TypeError(f"{kind.__name__} is a msgspec.Struct, and not a dataclass")
    make, arguments, state, _, _, fill = reduced
    attributes = state[0]
    first: list[DeferredCall] = []
    members = {}
    if issubclass(kind, Enum):
        members = {name: _own_attributes(member) for name, member in kind.__members__.items()}
        values = {name: member.value for name, member in kind.__members__.items()}  # Aliases too.
        arguments = (*arguments[:3], values, *arguments[4:])
        for name in members:
            attributes.pop(name, None)
    else:
        first = [DeferredCall(setattr, kind, n, attributes[n]) for n in _needed_first(attributes)]
    hooks = [(base, "__init_subclass__") for base in kind.__mro__[1:]]
    hooks += [(meta, name) for meta in type.mro(type(kind)) for name in _METACLASS_HOOKS]
    hooks = [(owner, name) for owner, name in hooks if name in vars(owner) and travels(owner)]
    return _made, (make, arguments, hooks), (first, fill, state, members), None, None, _fill


def instance_recipe(value: Any, travels: Callable[[type], bool]) -> tuple[Any, ...] | None:
    """How to rebuild a value whose own methods pickle would misuse, or None for any other.

    Pickle runs `__new__` again on what that has already made, and asks an empty instance's
    `__getattr__` for `__setstate__`.
    """
    kind = type(value)
    has_own_new = isinstance(kind.__new__, FunctionType) and travels(kind)
    if not (has_own_new or hasattr(kind, "__getattr__")) or isinstance(value, type):
        return None
    classes = [base for base in kind.__mro__ if base not in _PLAIN_BASES]
    if any(_OWN_WAYS_TO_PICKLE & vars(base).keys() for base in classes):
        return None
    if has_own_new and all(map(travels, classes)):
        base: Any = next(base for base in kind.__mro__ if base in _PLAIN_BASES)
        contents = () if base is object else base.__getnewargs__(value)
        return base.__new__, (kind, *contents), vars(value), None, None, _set_attributes
    return *value.__reduce_ex__(5), _set_attributes


def _set_attributes(value: object, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _own_attributes(member: Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if name not in _SET_BY_ENUM}


def _needed_first(attributes: dict[str, Any]) -> Iterator[str]:
    """The methods that unpickling an instance may call, each after those that it calls."""
    seen = set()

    def with_its_helpers(name: str) -> Iterator[str]:
        value = attributes.get(name)
        function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if name not in seen and isinstance(function, FunctionType):
            seen.add(name)
            for used in function.__code__.co_names:
                yield from with_its_helpers(used)
            yield name

    for name in _USED_BY_UNPICKLING:
        yield from with_its_helpers(name)


def _made(
    make: Callable[..., type], arguments: tuple[Any, ...], hooks: list[tuple[type, str]]
) -> type:
    """The empty class. What the hooks did, such as adding it to a registry, travels anyway."""
    taken = [(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in taken:
        delattr(owner, name)
    try:
        return make(*arguments)
    finally:
        for owner, name, hook in taken:
            setattr(owner, name, hook)


def _fill(kind: Any, parts: tuple[Any, ...]) -> None:
    _, fill, state, members = parts
    fill(kind, state)
    for name, attributes in members.items():
        vars(kind[name]).update(attributes)
