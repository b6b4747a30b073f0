"""The operator's steps back from a loss: back up the log, restore it, salvage, leave safe mode.

docs/operations.md says when each is needed. The namenode's side is in `namenode/recovery/`.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

from deploy.local.cluster import LocalCluster
from dfs.client.discovery import discover, home
from dfs.filesystem import FileSystem
from dfs.protocol.atomic_files import replacing_file
from dfs.protocol.errors import NoCluster
from dfs.protocol.messages.cluster import RestorePoint
from dfs.protocol.messages.files import Status
from dfs.runtime.disk import RealDisk
from dfs.transfer.local_disk import SCRATCH_PREFIX, naming_local
from namenode.log.archive import START_BYTES, check_start


def back_up_log(fs: FileSystem, file: Path) -> int:
    """Save the operation log in a local file, and return the position that it reaches.

    The file appears only once it is whole and synced.
    """
    with (
        naming_local(file),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=file.parent) as folder,
    ):
        draft = f"{Path(folder).name}/backup"
        with replacing_file(RealDisk(file.parent), file.name, draft=draft) as output:
            return fs.admin.backup(output)


def restore_log(
    connect: Callable[[], FileSystem],
    file: Path | None,
    *,
    force: bool,
    branch: int | None,
    dry_run: bool,
) -> RestorePoint:
    """Fill an empty database from a backup or, without `file`, from the chunkservers' log copies.

    It connects for itself, because a local cluster may first have to be started.
    """
    data = _read_backup(file) if file else None
    local = LocalCluster(home()) if _is_local() else None
    if local:
        local.up_for_a_restore()
    with connect() as fs:
        point = fs.admin.prepare_restore(data, force=force, branch=branch)
        if not dry_run:
            fs.admin.restore(point)
    if local and not dry_run:
        local.up()
    return point


def salvage_unclaimed(fs: FileSystem, *, force: bool) -> str | None:
    """Make a file of each chunk that the log does not know, and return their folder, if any."""
    fs.admin.salvage_unclaimed(folder := _lost_and_found(fs), force=force)
    return folder if fs.exists(folder) else None


def salvage_file(fs: FileSystem, path: str) -> Status:
    """Close a file's last chunk with whatever its live replicas hold."""
    for chunk in fs.locate(path, exact=False).chunks[-1:]:
        fs.admin.salvage_chunk(chunk)
    return fs.stat(path)


def leave_safe_mode(fs: FileSystem, *, force: bool) -> str | None:
    """End safe mode. If that hides unclaimed chunks, return the path that undeletes them."""
    hidden_bytes = fs.admin.status().hidden_bytes
    fs.admin.leave_safe_mode(folder := _lost_and_found(fs), force=force)
    return folder if fs.admin.status().hidden_bytes > hidden_bytes else None


def _read_backup(path: Path) -> bytes:
    """Read a backup, but refuse a file of another kind before reading all of it."""
    with path.open("rb") as file:
        check_start(start := file.read(START_BYTES), str(path))
        return start + file.read()


def _lost_and_found(fs: FileSystem) -> str:
    """Name an unused folder for salvaged chunks, after the log position, which only rises."""
    return f"/lost+found/{fs.admin.status().log_position.position}"


def _is_local() -> bool:
    """Whether commands use the local cluster, which they also do when it is down."""
    try:
        return discover().is_local
    except NoCluster:
        return True
