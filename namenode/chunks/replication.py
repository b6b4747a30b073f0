"""What a chunk needs, and the two moves that supply it: copy a replica, and trim one (GFS 4.3).

Repair, draining and balancing are all made of these. A copy always comes before the trim that it
allows, and a trim goes ahead only on fresh word from every replica that is to stay.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from dfs.protocol.errors import Unavailable
from dfs.protocol.messages.chunks import DeleteReplica, VerifyReplica
from dfs.protocol.tasks import gather_or_cancel, result_or_error
from namenode.chunks.stale_replicas import set_aside_if_it_has_more
from namenode.chunkservers import placement
from namenode.chunkservers.registry import Server, Servers, is_good
from namenode.core import Core
from namenode.metadata.nodes import Chunk


class Census(NamedTuple):
    """A chunk's replicas. One on a silent or sick server counts for a while: most recover."""

    good: list[Server]
    unwanted: list[Server]  # Stale, damaged or on a draining server, and within reach.
    replication: int

    @classmethod
    def of(cls, chunk: Chunk, servers: Servers) -> "Census":
        good, unwanted = [], []
        for server, replica in servers.replicas(chunk.handle).items():
            is_lost = server.state == "dead" or server.is_given_up
            if is_good(replica, chunk) and not (is_lost or server.draining):
                good.append(server)
            elif server.takes_writes:
                unwanted.append(server)
        return cls(good, unwanted, chunk.replication)

    def is_short(self, usable: list[Server]) -> bool:
        few = len(self.good) < self.replication
        return few or not placement.spans_racks(self.good, self.replication, usable)

    def targets(self, candidates: list[Server]) -> Iterator[Server]:
        """Those of the candidates where a copy would help."""
        if len(self.good) < self.replication:
            return (server for server in candidates if server not in self.good)
        return (server for server in candidates if server.rack not in placement.racks(self.good))

    def victim(self) -> Server | None:
        """A replica that the chunk would be no worse without."""
        if len(self.good) < self.replication:
            return None
        if self.unwanted:
            return self.unwanted[0]
        if len(self.good) > self.replication:
            surplus = placement.surplus(self.good, self.replication)
            return surplus if surplus.sick_since is None else None
        return None


async def copy(core: Core, chunk: Chunk, target: Server, why: str) -> None:
    """The caller holds the lock of the chunk, which is closed."""
    core.host.events.emit("copy ordered", why, chunk=chunk.handle, to=target.id)
    core.check_log_is_trusted()
    # Every number from the committed version to the highest tried stands for the same bytes.
    source, version = core.servers.locate(chunk), core.servers.highest_version(chunk)
    if version > chunk.reserved:  # Unless the log was rolled back, and has forgotten some.
        source = replace(source, version=version)
    await set_aside_if_it_has_more(core, source, target)
    await core.copy(source, target, version)


async def trim(core: Core, chunk: Chunk, victim: Server) -> None:
    """The caller holds the lock of the chunk, which is closed.

    Inspecting the keepers also voids any earlier order, still on its way, to delete one of them.
    """

    async def inspect(server: Server) -> str:
        inspection = await core.ask(server, VerifyReplica(chunk.handle))
        core.servers.assume(server, chunk.handle, inspection.state)
        return inspection.id

    ticket = await inspect(victim)
    others = [s for s in Census.of(chunk, core.servers).good if s is not victim]
    asked = [server for server in others if server.takes_writes]
    replies = await gather_or_cancel(*(result_or_error(inspect(server)) for server in asked))
    keepers = [
        server
        for server, reply in zip(asked, replies, strict=True)
        if isinstance(reply, str) and server.is_good(chunk)
    ]
    replication = core.state.chunk(chunk.handle).replication
    counted = [*keepers, victim] if victim.is_good(chunk) and not victim.draining else keepers
    if len(keepers) < replication or not placement.spans_racks(keepers, replication, counted):
        raise Unavailable(f"too few of the other replicas are sound to delete {victim.id}'s")
    core.check_log_is_trusted()
    if await set_aside_if_it_has_more(core, core.servers.locate(chunk), victim):
        return
    why = "surplus" if victim.is_good(chunk) else "damaged" if victim.is_current(chunk) else "stale"
    core.host.events.emit("trim ordered", why, chunk=chunk.handle, on=victim.id)
    await core.ask(victim, DeleteReplica(core.session_token(victim), chunk.handle, ticket))
    core.servers.assume(victim, chunk.handle, None)
