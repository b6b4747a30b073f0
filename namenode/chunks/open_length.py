"""How far did an open chunk get? What its replicas say, and when that is enough to go by.

The log does not know: appends go from client to primary. Every acknowledged record was synced on
every replica, so any one of them knows, unless its disk has lost something since. A server that has
kept running all along speaks from memory, and is believed. One that has restarted has only its
folder, which may be an older copy. It needs a second witness.
"""

from dataclasses import dataclass

from dfs.protocol.errors import DfsError, Unavailable
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import OpenReplicaReport, StopAppends
from dfs.protocol.tasks import gather_or_cancel, result_or_error
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext
from namenode.metadata.nodes import Chunk


@dataclass
class Hearing:
    """What the replicas of one open chunk have said."""

    witnesses: dict[Server, OpenReplicaReport]
    unheard: dict[str, str]  # The servers that may have a replica too, and why they did not say.

    def length(self, server: Server) -> int:
        return self.witnesses[server].state.length

    def least_to_keep(self) -> int | None:
        """The shortest length that is sure to cover every acknowledged record, if one is known."""
        said = list(self.witnesses.values())
        sure = [one.state.length for one in said if not one.restarted]
        sure += sorted(one.state.length for one in said)[1:2]  # Two have no more than this.
        if said and not self.unheard:  # There is nothing more to learn.
            undamaged = [one for one in said if not one.state.damaged]
            sure.append(max(one.state.length for one in undamaged or said))
        return min(sure, default=None)

    def settled_length(self) -> int | None:
        """A length to show readers, which no later fence can take back, if there is one."""
        if self.unheard or (length := self.least_to_keep()) is None:
            return None
        holders = sum(self.length(server) >= length for server in self.witnesses)
        return length if holders >= min(2, len(self.witnesses)) else None

    def doubt(self, chunk: Chunk) -> Unavailable:
        """The error for a chunk whose length cannot be told."""
        name = f"chunk {handle_name(chunk.handle)}"
        path, salvage = chunk.files[0].path, "see `dfs admin salvage --help`"
        if not self.unheard:
            return Unavailable(f"{path}: every replica of its last {name} is lost; {salvage}")
        lone = "".join(
            f"{s.id} has restarted, so it may lack records, and " for s in self.witnesses
        )
        return Unavailable(
            f"{path}: cannot tell what was appended to {name}: {lone}"
            f"{'; '.join(self.unheard.values())}. Bring one back, or if they are gone {salvage}"
        )


async def hear(context: NamenodeContext, chunk: Chunk, holders: list[Server]) -> Hearing:
    """Have these servers stop appends to the chunk, and say how long it is."""
    unheard, witnesses = _away(context, chunk), {}
    requests = (
        StopAppends(context.orders.session_token(s), chunk.handle, chunk.version) for s in holders
    )
    replies = await gather_or_cancel(
        *map(result_or_error, map(context.orders.send_now, holders, requests))
    )
    for server, reply in zip(holders, replies, strict=True):
        if isinstance(reply, DfsError):
            unheard[server.id] = str(reply)
        else:
            unheard.pop(server.id, None)
            witnesses[server] = reply
    return Hearing(witnesses, unheard)


def _away(context: NamenodeContext, chunk: Chunk) -> dict[str, str]:
    """Those of the servers in the chunk's lease that are away. A log of format 1 names none."""
    in_lease = context.state.appended_on.get(chunk.handle)
    if not in_lease:
        in_lease = context.servers.absent() if chunk.replication > 1 else []
    away = (context.servers.by_id[name] for name in in_lease)
    return {s.id: s.obstacle() for s in away if not (s.state == "live" and s.reported)}
