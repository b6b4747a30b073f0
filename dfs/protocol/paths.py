"""Paths in the namespace: absolute, separated by `/`, in UTF-8, and compared as they are."""

import re

from dfs.protocol.errors import InvalidArgument

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4096
MAX_DEPTH = 256

# The cluster's own folder. It can be read by name, but is left out of listings of the root.
SYSTEM = "/.cairn"
UPLOADS = f"{SYSTEM}/uploads"
HIDDEN = f"{SYSTEM}/hidden"

_NOT_NAMES = {"", ".", ".."}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_CLUSTER_SCHEME = re.compile(r"^h?dfs:(//[^/]*/?|/)")
_URL = re.compile(r"file:/|(\w+::)*[a-zA-Z][\w+.-]*://")


def split(path: str) -> list[str]:
    """The names along a path. Anything but a clean absolute path is refused."""
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"{path!a}: a name must be valid UTF-8; rename it") from None
    if len(encoded) > MAX_PATH_BYTES:
        raise InvalidArgument(f"{path[:60]!r}...: a path may have at most {MAX_PATH_BYTES} bytes")
    if _CONTROL.search(path):
        raise InvalidArgument(f"{path!r}: a name may not hold control characters; rename it")
    if path == "/":
        return []
    root, *names = path.split("/")
    if root or not names or not _NOT_NAMES.isdisjoint(names):
        raise InvalidArgument(f"{path!r}: not an absolute path without '.', '..' or empty names")
    if len(names) > MAX_DEPTH:
        raise InvalidArgument(f"{path[:60]}...: a path may be at most {MAX_DEPTH} names deep")
    if len(encoded) > MAX_NAME_BYTES and max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise InvalidArgument(f"{path}: a name may have at most {MAX_NAME_BYTES} bytes")
    return names


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def name(path: str) -> str:
    return path.rpartition("/")[2]


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder itself, or lies below it."""
    return path == folder or path.startswith(join(folder, ""))


def without_scheme(path: str) -> str:
    """The path in a URL: `dfs:///a`, `hdfs:/a` and `hdfs://host:8020/a` all mean `/a`."""
    return _CLUSTER_SCHEME.sub("/", path)


def is_foreign(url: str) -> bool:
    """Whether it names a place outside the cluster, as `s3://bucket/a` and `file:///a` do."""
    return bool(_URL.match(url)) and not _CLUSTER_SCHEME.match(url)


def local(url: str) -> str:
    """The local path in a URL: `file:///a` and `file:/a` both mean `/a`."""
    return re.sub(r"^file:(//(localhost(?=/))?|(?=/))", "", url)
