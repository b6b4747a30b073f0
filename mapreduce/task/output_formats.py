"""The output formats: each turns a pair into one line."""

import base64
import json
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from mapreduce.errors import PermanentFailure, brief
from mapreduce.task.shuffle.keys import in_order
from mapreduce.task.shuffle.values import Values

_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})

Format = Callable[[Any, Any], bytes]


def text_line(key: Any, value: Any) -> bytes:
    """The format "text": the key, a tab and the value."""
    if type(key) is str and type(value) is int and key.isprintable():  # The commonest case.
        return f"{key}\t{value}\n".encode()
    if value is None:
        return _encoded(f"{_text(key)}\n")
    return _encoded(f"{_text(value)}\n" if key is None else f"{_text(key)}\t{_text(value)}\n")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else value.translate(_ESCAPES)
    if type(value) is int:
        return str(value)
    if isinstance(value, bytes):
        return _text(value.decode("utf-8", "surrogateescape"))
    if isinstance(value, tuple | list | dict | set | frozenset | Values) or getattr(
        value, "ndim", None
    ):
        return _as_json(_TEXT_JSON, value)
    return "" if value is None else _text(str(value))


def _encoded(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise PermanentFailure(
            f'{brief(text)} cannot be written as UTF-8; output_format = "jsonl" can keep it'
        ) from None


def raw_line(key: Any, value: Any) -> bytes:
    """The format "lines": the key exactly as it is."""
    line = _encoded(key) if isinstance(key, str) else key
    if value is not None or not isinstance(line, bytes) or b"\n" in line or b"\r" in line:
        raise PermanentFailure(
            f'output_format "lines" cannot write {brief((key, value))}; yield one line and None, '
            'or use "text" or "jsonl"'
        )
    return line + b"\n"


def json_line(key: Any, value: Any) -> bytes:
    """The format "jsonl": an object with the key and the value."""
    try:
        text = _as_json(_JSON, {"key": key, "value": value})
    except TypeError as error:
        raise PermanentFailure(
            f"{brief((key, value))} cannot be written as JSON ({error})"
        ) from None
    return text.encode("utf-8", "backslashreplace") + b"\n"  # Python's escape is JSON's too.


def _as_json(encoder: json.JSONEncoder, value: Any) -> str:
    try:
        return encoder.encode(value)
    except TypeError:  # The encoder asks us about a value that it does not know, but not a key.
        return encoder.encode(_with_text_keys(value))


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list | tuple | Values):
        return list(map(_with_text_keys, value))
    if not isinstance(value, dict):
        return value
    converted = {_text_key(key): _with_text_keys(item) for key, item in value.items()}
    if len(converted) < len(value):
        raise PermanentFailure(
            f"two keys of {brief(value)} are the same in JSON; give them one type"
        )
    return converted


def _text_key(key: Any) -> str:
    plain = key if isinstance(key, str | int | float | tuple | None) else _for_text(key)
    return plain if isinstance(plain, str) else _TEXT_JSON.encode(plain)


def _for_json(value: Any) -> Any:
    """A stand-in for a value that JSON has no type for."""
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, set | frozenset):
        return in_order(value)
    if isinstance(value, Values):
        return list(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):  # Most readers of JSON would round a number.
        return str(value)
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return value.tolist()
    raise TypeError(f"JSON has no {type(value).__name__}")


def _for_text(value: Any) -> Any:
    """The same for the text format, which can write any value."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    try:
        return _for_json(value)
    except TypeError:
        return str(value)  # As it would be written if it stood alone.


_JSON = json.JSONEncoder(ensure_ascii=False, default=_for_json)
_TEXT_JSON = json.JSONEncoder(ensure_ascii=False, default=_for_text)

FORMATS: dict[str, Format] = {"text": text_line, "lines": raw_line, "jsonl": json_line}
