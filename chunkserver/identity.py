"""The file that says whose data a folder holds, so that no server starts on the wrong folder.

It has the folder's format, the node's name, and the latest position that the node has seen in its
cluster's log. `log_position.py` says what that position is for.
"""

from contextlib import closing

import msgspec

from dfs.protocol.atomic_files import replacing_file
from dfs.protocol.errors import Damaged, WrongCluster
from dfs.protocol.messages.cluster import LogPosition
from dfs.protocol.ports import Disk

FORMAT = 1
_FILE = "identity.json"


class Identity(msgspec.Struct):
    """The contents of `identity.json`."""

    format: int
    node: str
    seen: LogPosition | None = None


def load(disk: Disk, node: str) -> Identity:
    """The folder's identity, or a new one if it has none. Raises if this node cannot use it."""
    if _FILE not in disk.names("."):
        return Identity(FORMAT, node)
    with closing(disk.open(_FILE)) as file:
        try:
            identity = msgspec.json.decode(file.read(0, file.size()), type=Identity)
        except ValueError as error:
            raise Damaged(f"{node}: {_FILE} is damaged ({error}); remove it to rejoin") from None
    if identity.format != FORMAT:
        raise WrongCluster(f"{node}: its data is of format {identity.format}; upgrade Cairn")
    if identity.node != node:
        raise WrongCluster(f"{node}: its folder holds the data of {identity.node}")
    return identity


def save(disk: Disk, identity: Identity) -> None:
    with replacing_file(disk, _FILE) as file:
        file.write(0, msgspec.json.encode(identity))
