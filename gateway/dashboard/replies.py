"""How the dashboard's routes take numbers and chunk handles, and answer in JSON."""

from typing import Annotated, Any

import fastapi
import msgspec

from dfs.protocol.events import handle_name
from gateway.context import MAX_NUMBER

HANDLE = fastapi.Path(pattern="^[0-9a-f]{16}$")
Number = Annotated[int, fastapi.Query(ge=0, le=MAX_NUMBER)]


def reply(value: object, status: int = 200) -> fastapi.Response:
    return fastapi.Response(msgspec.json.encode(value), status, media_type="application/json")


def reply_with_handles(value: object) -> fastapi.Response:
    """Answer in JSON with each chunk handle as text, since JavaScript would round the number."""
    return reply(_with_handle_names(msgspec.to_builtins(value)))


def _with_handle_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_handle_names(item) for item in value]
    if isinstance(value, dict):
        return {
            key: handle_name(item)
            if key in ("handle", "chunk") and isinstance(item, int)
            else _with_handle_names(item)
            for key, item in value.items()
        }
    return value
