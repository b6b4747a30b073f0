"""The parts of an active namenode that its protocols share. This file only puts them together."""

from dfs.protocol.ports import Host
from dfs.protocol.tasks import Locks
from namenode.chunkservers.foreign_servers import ForeignServers
from namenode.chunkservers.leases import Leases
from namenode.chunkservers.log_quorum import LogQuorum
from namenode.chunkservers.orders import OrderSender
from namenode.chunkservers.placement import PlacementPolicy, Placer
from namenode.chunkservers.registry import ServerRegistry
from namenode.chunkservers.safe_mode import SafeMode
from namenode.log.oplog import OpLog
from namenode.metadata.state import Metadata


class NamenodeContext:
    """One epoch's metadata, log, view of the chunkservers, and locks.

    Other coroutines may change any of it during an `await`, so hold a lock or check again.
    """

    def __init__(
        self, host: Host, state: Metadata, log: OpLog, place_new_chunk: PlacementPolicy
    ) -> None:
        self.host = host
        self.state = state
        self.log = log
        self.servers = servers = ServerRegistry(host.timers, state.members, host.clock.now())
        self.foreign = ForeignServers(host, state)
        self.safe_mode = SafeMode(state, log, servers)
        self.orders = OrderSender(host, state, log, servers)
        self.leases = Leases(host, servers, self.orders)
        self.placer = Placer(
            host.rng, state, servers, self.safe_mode, self.orders.excluded, place_new_chunk
        )
        self.quorum = LogQuorum(host, state, servers)
        log.await_copies = self.quorum.wait_for
        self.chunk_lock = Locks[int]()  # By handle. Held while a chunk's replicas are changed.
        self.file_lock = Locks[str]()  # By path. Held while a file gets a new or reopened chunk.
