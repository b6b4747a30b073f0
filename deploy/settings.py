"""A node's settings, and where they come from.

The top of the file, its role's table, the environment and the command line each override the one
before. All four use the same names.
"""

import contextlib
import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from dfs.client.discovery import read_toml
from dfs.protocol.errors import InvalidArgument

DEFAULT_FILE = Path("/etc/cairn/cairn.toml")
PORTS = {"namenode": 7870, "gateway": 7871, "jobmaster": 7872, "chunkserver": 7873, "worker": 7874}
MAX_RACK_CHARS = 255
PATH_KEYS = ("dir", "token_file", "ca_file", "cert_file", "log")
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"

WILDCARDS = ("0.0.0.0", "::")

_LABEL = "[a-z0-9][a-z0-9-]{0,62}"
_ADDRESS = re.compile(rf"(?:\[([0-9a-f:]+)\]|({_LABEL}(?:\.{_LABEL})*))(?::([0-9]{{1,5}}))?")

Line = Annotated[str, Meta(min_length=1, pattern=r"\A[^\0\n]+\Z")]


class NodeSettings(msgspec.Struct, forbid_unknown_fields=True):
    """What the operator says about one node. docs/hosts.md describes each field."""

    id: Annotated[str, Meta(pattern=rf"\A{NAME}\Z")] | None = None
    dir: Line | None = None
    rack: Annotated[str, Meta(min_length=1, max_length=MAX_RACK_CHARS)] = "rack1"
    url: str = f"http://127.0.0.1:{PORTS['namenode']}"
    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    advertise: str | None = None
    token_file: Line | None = None
    ca_file: Line | None = None
    cert_file: Line | None = None
    capacity: int | str | None = None
    beside: Annotated[str, Meta(pattern=rf"\A{NAME}\Z")] | None = None  # A worker's chunkserver.
    database: str | None = None
    log: Line | None = None
    fast_timers: bool = False


def read_file(path: Path) -> dict[str, Any]:
    check_tables(values := read_toml(path, dict[str, Any]), path)
    return values


def check_tables(values: dict[str, Any], path: Path) -> None:
    """Refuse a settings file that has an unknown key or a bad value, under any role."""
    _checked({key: value for key, value in values.items() if key not in PORTS}, f"{path}")
    for role in PORTS:
        _checked(values.get(role, {}), f"{path}, under [{role}]")


def load(role: str, path: Path | None, given: dict[str, object]) -> NodeSettings:
    """Gather the settings of one role from the file at `path` and from `given`.

    `given` has what the environment or the command line says, and None for the rest.
    """
    values = of_role(role, read_file(path), path) if path else {}
    if os.environ.get("DFS_TOKEN"):
        values.pop("token_file", None)
    for key, value in given.items():
        if value is not None:
            values[key] = str(value.absolute()) if isinstance(value, Path) else value
    return _checked(values, "dfs serve")


def of_role(role: str, written: dict[str, Any], path: Path) -> dict[str, Any]:
    """What the file at `path` says for one role, with its paths made absolute."""
    values = {key: written[key] for key in written if key not in PORTS}
    values |= written.get(role, {})
    for key in values.keys() & PATH_KEYS:
        try:
            values[key] = str(path.absolute().parent / Path(values[key]).expanduser())
        except RuntimeError:
            raise InvalidArgument(f"{path}: `{key}` is in the home of an unknown user") from None
    return values


def parse_address(text: str) -> tuple[str, int | None]:
    """Split `HOST[:PORT]`. A wildcard such as 0.0.0.0 is refused, since nobody can reach it."""
    bare_ipv6 = text.count(":") > 1 and "[" not in text
    match = _ADDRESS.fullmatch(f"[{text.lower()}]" if bare_ipv6 else text.lower())
    if match and 0 < int(match[3] or 1) < 65536:
        host, port = match[1] or match[2], int(match[3]) if match[3] else None
        is_name = match[2] and not host.rpartition(".")[2].isdigit()
        with contextlib.suppress(ValueError):
            if (host := host if is_name else str(ipaddress.ip_address(host))) not in WILDCARDS:
                return host, port
    raise InvalidArgument(f"{text!r} is not an address like 10.0.0.5, or nn.example.com:7870")


def _checked(values: object, source: str) -> NodeSettings:
    try:
        return msgspec.convert(values, NodeSettings)
    except msgspec.ValidationError as error:
        raise InvalidArgument(f"{source}: {error}; docs/hosts.md lists the settings") from None
