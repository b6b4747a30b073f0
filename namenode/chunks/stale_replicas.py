"""Looking into a stale replica before it is deleted or overwritten (GFS 4.5 just deletes it).

Nearly always it is a prefix of the current chunk. If it has records that the chunk lacks, they
were most likely never acknowledged. But the chunk may have been closed too short: by a salvage,
or after two disks lost their ends. So such a replica is hidden, like a deleted file.
"""

from dfs.protocol.messages.chunks import ChunkLocation, CompareStale, SetAside
from namenode.chunkservers.registry import Server
from namenode.core import Core
from namenode.metadata.changes import ReplicaSetAside


async def set_aside_if_it_has_more(core: Core, current: ChunkLocation, server: Server) -> bool:
    """Returns whether it was set aside. The caller holds the chunk's lock."""
    handle = current.handle
    if handle not in server.replicas or server.is_current(core.state.chunk(handle)):
        return False
    if not (stale := await core.ask(server, CompareStale(current))):
        return False
    # The hidden file is logged first, or the bytes would pass for garbage under their new handle.
    hidden = core.state.chunks.get(server.setting_aside.get(handle, 0))
    if not hidden or hidden.length != stale.length:
        why = f"{server.id}'s stale replica has bytes that the chunk lacks"
        async with core.new_handle() as new_handle:
            core.log.record(ReplicaSetAside(handle, new_handle, stale.length), why=why)
        server.setting_aside[handle] = new_handle
    order = SetAside(core.session_token(server), stale, server.setting_aside[handle])
    core.servers.assume(server, order.new_handle, await core.ask(server, order))
    core.servers.assume(server, handle, None)
    del server.setting_aside[handle]
    return True
