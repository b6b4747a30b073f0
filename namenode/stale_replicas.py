"""Looking into a stale replica before it is deleted or overwritten (GFS 4.5 just deletes it).

Nearly always it is a prefix of the current chunk. If it has records that the chunk lacks, they
were most likely never acknowledged. But the chunk may have been closed too short: by a salvage,
or after two disks went back in time. So such a replica is hidden, like a deleted file.
"""

from dfs.wire.messages.chunks import ChunkLocation, CountExtraRecords, SetAside
from namenode.core import Core
from namenode.metadata.changes import ReplicaSetAside
from namenode.servers import Server


async def set_aside_if_it_has_more(core: Core, current: ChunkLocation, server: Server) -> bool:
    """Returns whether it was set aside. The caller holds the chunk's lock."""
    stale = server.replicas.get(current.handle)
    if not stale or not stale.length or server.is_current(core.state.chunk(current.handle)):
        return False
    if not (extra := await core.ask(server, CountExtraRecords(current))):
        return False
    why = f"{server.id}'s stale replica has {extra} record{'s' * (extra > 1)} that the chunk lacks"
    async with core.new_handle() as handle:
        core.log.record(ReplicaSetAside(current.handle, handle, stale.length), why=why)
        kept = await core.ask(server, SetAside(core.order(server), stale, handle))
        core.servers.assume(server, handle, kept)
        core.servers.assume(server, current.handle, None)
    return True
