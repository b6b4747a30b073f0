"""Checking the pairs that the user's code yields, copying them, and estimating their size."""

import pickle
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from mapreduce.errors import PermanentFailure, brief
from mapreduce.task.shuffle.runs import pickled

SCALARS = frozenset({int, float, str, bytes, bool, type(None), date, datetime, Decimal})
OBJECT_BYTES = 16  # What the allocator and the collector add to an object's own size, roughly.


def checked_pair(pair: object) -> tuple[Any, Any]:
    """The key and the value, or an error that says how to yield a pair."""
    if isinstance(pair, tuple | list) and len(pair) == 2:
        return pair[0], pair[1]
    raise PermanentFailure(
        f"the job yielded {brief(pair)}, which is not a pair; write `yield key, value`"
    )


def snapshot(value: Any) -> tuple[Any, int]:
    """The value as it is now, and about how many bytes it takes to hold.

    A copy is needed because the user's code may go on to change a list that it has yielded.
    """
    kind = type(value)
    if kind in SCALARS:
        return value, value.__sizeof__() + OBJECT_BYTES
    if kind is tuple or kind is list:
        size, items = value.__sizeof__() + OBJECT_BYTES, []
        for item in value:
            if type(item) in SCALARS:
                size += item.__sizeof__() + OBJECT_BYTES
            else:
                item, more = snapshot(item)
                size += more
            items.append(item)
        return items if kind is list else tuple(items), size
    if kind is dict:
        (names, values), size = snapshot((list(value), list(value.values())))
        return dict(zip(names, values, strict=True)), size + value.__sizeof__()
    body = pickled(value)
    copy = pickle.loads(body)
    entries = len(copy) if isinstance(copy, tuple | list | dict | set | frozenset) else 4
    return copy, len(body) + 100 * entries


def weight(value: Any) -> int:
    """About how many bytes of memory the value takes."""
    size: int = value.__sizeof__() + OBJECT_BYTES if type(value) in SCALARS else snapshot(value)[1]
    return size
