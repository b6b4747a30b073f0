"""The roles that a node can have, and the code that serves each.

`deploy` starts a node of any role, but it cannot import the gateway, which is built on it. So the
choice is made here, above both, and `deploy` is handed the function to run.
"""

import enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deploy.node import Serve


class NodeRole(enum.StrEnum):
    namenode = enum.auto()
    chunkserver = enum.auto()
    jobmaster = enum.auto()
    worker = enum.auto()
    gateway = enum.auto()


def load_role(role: str) -> "Serve":
    """Import the function that serves a role. A node spends no memory on other roles' code."""
    match NodeRole(role):
        case NodeRole.namenode:
            from namenode.process import serve
        case NodeRole.chunkserver:
            from chunkserver.process import serve
        case NodeRole.jobmaster:
            from mapreduce.master.process import serve
        case NodeRole.worker:
            from mapreduce.worker.process import serve
        case NodeRole.gateway:
            from gateway.process import serve
    return serve
