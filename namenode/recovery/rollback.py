"""Living with a log that has lost its end, as after a restore.

The chunkservers then hold data that the log has never heard of, and what looks like garbage may
be a file that was acknowledged. So nothing is deleted until an operator has spoken. Such unclaimed
chunks become files, one each: in the open if they are salvaged, and hidden if they are released.
"""

import asyncio

from dfs.protocol import paths
from dfs.protocol.auth import Principal
from dfs.protocol.errors import DfsError, Unavailable
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import epoch_of
from dfs.protocol.messages.cluster import LeaveSafeMode, SalvageUnclaimed
from dfs.protocol.tasks import in_slices
from namenode.chunks.repair import Repair
from namenode.core import Core
from namenode.metadata import changes
from namenode.metadata.state import Metadata

ADVICE = (
    "Until `dfs admin release`, no stored chunk is deleted, repaired or changed. Before that, "
    "`dfs admin salvage` makes files of chunks that were written later."
)


def hold(state: Metadata, cause: str) -> list[changes.Change]:
    """Uploads end: one that went on could publish a tree from which the log has lost files."""
    return [*map(changes.UploadAbandoned, state.uploads), changes.DeletionHeld(cause)]


class Rollback:
    def __init__(self, core: Core, repair: Repair) -> None:
        self._core = core
        self._state = core.state
        self._repair = repair
        self._turn = asyncio.Lock()

    async def salvage(self, request: SalvageUnclaimed, caller: Principal) -> None:
        if self._state.deletion_held:  # Otherwise the log has lost nothing.
            await self._gather(request, caller)

    async def release(self, request: LeaveSafeMode, caller: Principal) -> None:
        log, why = self._core.log, f"released by {caller.user}"
        if self._state.deletion_held:
            await self._gather(request, caller)
            if self._state.tree.find(request.folder):
                log.record(changes.Deleted(request.folder, recursive=True), why=why)
        log.record(changes.DeletionHeld(""), request.request_id, why)
        self._repair.notice_all()
        # Until the servers have stored a mark of this log, a restart would find the rollback anew.
        await asyncio.sleep(2 * self._core.host.timers.heartbeat_seconds)

    async def _gather(self, request: SalvageUnclaimed | LeaveSafeMode, caller: Principal) -> None:
        """Each step is in the log by itself, so a retry goes on where this left off."""
        core, state, folder = self._core, self._state, request.folder
        core.check_started()
        if (away := core.servers.absent()) and not request.force:
            raise DfsError(
                f"{', '.join(away)} may hold unclaimed chunks; start them, or add --force to "
                "give up what only they have"
            )
        holders = [holding.holder for holding in core.servers.holdings()]
        async with self._turn:
            await state.deferred.finish()  # Only then does a chunk know all of its files.
            for hidden in [h for h in state.hidden.values() if h.reason == "abandoned" and h.size]:
                path = paths.join(folder, f"upload-{hidden.id}")
                core.log.record(changes.Undeleted(hidden.id, path))
            async for handles in in_slices(core.servers.sweep(core.servers.holdings())):
                for change in filter(None, (self._claim(h, folder, caller.user) for h in handles)):
                    core.log.record(change, why="its replicas have more than the log knows")
        if holders != [holding.holder for holding in core.servers.holdings()]:
            raise Unavailable("a chunkserver has started meanwhile")

    def _claim(self, handle: int, folder: str, owner: str) -> changes.Change | None:
        state = self._state
        replicas = self._core.servers.replicas(handle).values()
        version, length = max(((r.version, r.length) for r in replicas), default=(0, 0))
        if not length or epoch_of(handle) == state.epoch.id or handle in state.allocated:
            return None
        if not (chunk := state.chunks.get(handle)):
            path = paths.join(folder, handle_name(handle))
            return changes.ChunkFound(path, owner, handle, version, length)
        has_grown = version >= chunk.version and length > chunk.length
        if has_grown and not chunk.open and [f.chunks[-1] for f in chunk.files] == [chunk]:
            return changes.ChunkOpened(handle)  # The fence that closes it takes the records in.
        return None
