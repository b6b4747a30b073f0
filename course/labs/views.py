"""What a student's function is shown of the cluster. These are copies, so it can break nothing."""

from typing import NamedTuple


class Server(NamedTuple):
    name: str
    rack: str
    chunks: int  # The replicas that it holds.
    load: int  # Transfers under way, and writes sent its way since its last heartbeat.


class Chunk(NamedTuple):
    copies: int  # Good replicas left; at least one.
    wanted: int  # Its file's replication.


class Task(NamedTuple):
    name: str
    nodes: frozenset[str]  # The chunkservers that hold its input,
    racks: frozenset[str]  # and their racks.


class Worker(NamedTuple):
    name: str
    node: str  # The chunkserver on the same machine.
    rack: str
