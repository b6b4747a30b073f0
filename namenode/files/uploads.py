"""Uploads: how new files appear whole or not at all.

An upload owns a private folder and the chunks allocated to it. The client writes the chunks, says
which files they make up, and one log entry moves the result into place. A chunk whose write fails
is never mended: the client takes a new one, and the old goes as garbage when the upload ends.

Until its file is complete, a written chunk is a *loose* file of its own in that folder, and so is
repaired like any other. Nothing is published before the servers have confirmed that they hold it.
"""

from collections import defaultdict

from dfs.protocol import paths
from dfs.protocol.auth import Principal
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import FIRST_VERSION, MAX_CHUNK_BYTES, Lease
from dfs.protocol.messages.files import (
    AbortUpload,
    AddFiles,
    AllocateChunks,
    BeginUpload,
    CountConfirmed,
    FinishUpload,
    LooseChunk,
    NewFile,
    RenewUpload,
    check_chunk_size,
    check_replication,
)
from dfs.protocol.sizes import format_size
from dfs.protocol.tasks import gather_or_cancel
from namenode.chunks.fencing import Fencing
from namenode.context import NamenodeContext
from namenode.files import merges
from namenode.files.confirmation import Confirmation
from namenode.files.lookups import check_batch
from namenode.metadata import changes
from namenode.metadata.upload_rules import LOOSE_CHUNKS


class Uploads:
    def __init__(self, context: NamenodeContext, fencing: Fencing) -> None:
        self._context = context
        self._state = context.state
        self._log = context.log
        self._fencing = fencing
        self._finishing: dict[str, Confirmation] = {}
        self._renewed_at = dict.fromkeys(context.state.uploads, context.host.clock.now())

    async def begin(self, request: BeginUpload, caller: Principal) -> None:
        if request.vacant:
            self._state.check_writable(request.vacant)
            self._state.tree.vacancy(request.vacant)
        if request.expected_bytes:
            self._check_room(request.expected_bytes)
        self._log.record(changes.UploadBegun(request.upload_id, caller.user), request.request_id)
        self._renew(request.upload_id)

    async def renew(self, request: RenewUpload, caller: Principal) -> None:
        self._renew(request.upload_id)

    async def allocate(self, request: AllocateChunks, caller: Principal) -> list[Lease]:
        check_batch(request.sizes)
        check_replication(request.replication)
        self._renew(request.upload_id)
        near = [request.near] if request.near else []
        leases, by_primary = [], defaultdict(list)
        for handle, size in enumerate(request.sizes, start=self._state.next_handle):
            servers = self._context.placer.place(size, request.replication, request.avoid, near)
            leases.append(Lease(handle, FIRST_VERSION, [server.peer for server in servers]))
            by_primary[servers[0].id].append(leases[-1])
        await self._log.commit(changes.HandlesMinted(len(leases), request.upload_id))
        await gather_or_cancel(*map(self._context.leases.grant_write_leases, by_primary.values()))
        return leases

    async def add_files(self, request: AddFiles, caller: Principal) -> None:
        check_batch(request.files)
        check_batch(request.folders)
        check_batch(request.loose)
        files = [*request.files, *map(_as_file, request.loose)]
        for file in files:
            check_replication(file.replication)
            check_chunk_size(file.chunk_size)
            if not all(0 < chunk.length <= file.chunk_size for chunk in file.chunks):
                raise InvalidArgument(f"{file.name}: a chunk is empty or over the chunk size")
        self._state.upload(request.upload_id)
        chunks = [chunk for file in files for chunk in file.chunks]
        # This comes first, or repair could take a heartbeat that is yet to come for a lost replica.
        await Confirmation(self._context).locate(chunks)
        change = changes.FilesAdded(request.upload_id, files, request.folders)
        why = "a chunk is kept until its file is complete" if request.loose else ""
        self._log.record(change, request.request_id, why)
        for chunk in chunks:
            self._context.leases.forget(chunk.handle)

    async def finish(self, request: FinishUpload, caller: Principal) -> None:
        folder = self._state.upload(request.upload_id)
        staged = self._state.tree.get(paths.join(folder.path, request.name))
        self._finishing[request.upload_id] = confirmation = Confirmation(self._context)
        try:
            await confirmation.require_safe(staged)
            await merges.publish(self._context, self._fencing, request)
        finally:
            self._finishing.pop(request.upload_id, None)

    async def count_confirmed(self, request: CountConfirmed, caller: Principal) -> int:
        confirmation = self._finishing.get(request.upload_id)
        return confirmation.steps if confirmation else 0

    async def abort(self, request: AbortUpload, caller: Principal) -> None:
        change = changes.UploadAbandoned(request.upload_id)
        self._log.record(change, request.request_id, "its writer gave up")

    def abandon_silent(self, seconds: float) -> None:
        oldest = self._context.host.clock.now() - seconds
        self._renewed_at = {key: self._renewed_at[key] for key in self._state.uploads}
        for upload_id, renewed_at in self._renewed_at.items():
            if renewed_at < oldest:
                self._log.record(changes.UploadAbandoned(upload_id), why="its writer fell silent")

    def _renew(self, upload_id: str) -> None:
        self._state.upload(upload_id)
        self._renewed_at[upload_id] = self._context.host.clock.now()

    def _check_room(self, size: int) -> None:
        """Refuse at the start what could only fail near the end."""
        servers = self._context.servers.by_id.values()
        free = sum(server.usage.free_bytes for server in servers)
        if size > free and servers and all(server.reported for server in servers):
            raise self._context.placer.no_space(
                f"it needs {format_size(size)} with its replicas, and {format_size(free)} is free",
                lacking_bytes=(size - free + sum(s.usage.debt_bytes for s in servers))
                // self._state.settings.replication,
            )


def _as_file(loose: LooseChunk) -> NewFile:
    name = f"{LOOSE_CHUNKS}/{handle_name(loose.chunk.handle)}"
    return NewFile(name, loose.replication, MAX_CHUNK_BYTES, [loose.chunk])
