"""`dfs admin backup`, `restore`, `salvage` and `release`: the way back from a loss."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.shared.connection import connect
from cli.shared.options import Json
from cli.shared.output import note, print_json
from dfs.client.discovery import discover, home
from dfs.protocol.errors import AlreadyExists, NoCluster
from dfs.protocol.sizes import format_size
from dfs.protocol.text import local_time, plural

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem

commands = typer.Typer()

WithoutAll = Annotated[bool, typer.Option("--force", help="Even if chunkservers are away.")]


@commands.command()
def backup(
    file: Path,
    force: Annotated[bool, typer.Option("-f", "--force", help="Replace the file.")] = False,
    json: Json = False,
) -> None:
    """Write the namenode's log to a local file, which `restore` can put into any database.

    It holds names and the chunk map. File data stays on the chunkservers.
    """
    import tempfile

    from dfs.protocol.atomic_files import replacing_file
    from dfs.runtime.disk import RealDisk
    from dfs.transfer.local_disk import SCRATCH_PREFIX, naming_local

    if file.is_dir() or (file.exists() and not force):
        raise AlreadyExists.unless_forced(file)
    with (
        connect() as fs,
        naming_local(file),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=file.parent) as folder,
    ):
        draft = f"{Path(folder).name}/backup"
        with replacing_file(RealDisk(file.parent), file.name, draft=draft) as output:
            position = fs.admin.backup(output)
    size = file.stat().st_size
    if json:
        return print_json({"position": position, "size": size})
    return print(f"Backed up the log to entry {position} in {file} ({format_size(size)})")


@commands.command()
def restore(
    file: Annotated[Path | None, typer.Argument(help="Else the chunkservers' newest copy.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if a newer copy may exist.")] = False,
    branch: Annotated[int | None, typer.Option(help="Which history, if it finds several.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how far it reaches.")
    ] = False,
    json: Json = False,
) -> None:
    """Rebuild a lost database from the chunkservers' copies of the log, or from a backup.

    First start the namenode on an empty database, and the chunkservers. For the local cluster this
    command does that. A database that is in use is never overwritten.
    """
    from deploy.local.cluster import LocalCluster

    data = _read_backup(file) if file else None
    local = LocalCluster(home()) if _is_local() else None
    if local:
        local.up_for_a_restore()
    with connect(warn=False) as fs:  # The cluster's warning would be to run this command.
        point = fs.admin.prepare_restore(data, force=force, branch=branch)
        if not dry_run:
            fs.admin.restore(point)
    if local and not dry_run:
        local.up()
    if json:
        return print_json(point)
    when = local_time(point.time, "%Y-%m-%d %H:%M:%S")
    verb = "Can restore" if dry_run else "Restored"
    print(f"{verb} the log to entry {point.log_position.position}, of {when}, from {point.source}")
    if not point.doubt:
        print("That is the end of the log: it has every change that was acknowledged")
    else:
        note(f"That may not be the end of the log: {point.doubt}.")
    if point.doubt and not dry_run:
        note("Check it with `dfs fsck`. `dfs admin salvage` keeps chunks that were written later.")
        note("Then `dfs admin release` lets deletion, repair and appends resume.")
    return None


@commands.command()
def salvage(
    path: Annotated[str | None, typer.Argument(help="A file whose last chunk is stuck.")] = None,
    force: WithoutAll = False,
) -> None:
    """After a restore in doubt, make files in /lost+found of the chunks that the log does not know.

    With a path, make that file usable again when the servers of its last chunk are gone for good.
    The chunk is closed with whatever one live replica holds or, with none, at the last length in
    the log. Records that only the lost servers had are given up, so start them if you can.
    """
    with connect() as fs:
        if path is None:
            fs.admin.salvage_unclaimed(folder := _lost_and_found(fs), force=force)
            if not fs.exists(folder):
                return print("No chunk is unclaimed")
            found = list(fs.walk(folder))
            files = plural(sum(not status.is_folder for status in found), "file")
            size = format_size(sum(status.size for status in found))
            return print(f"Salvaged {files} ({size}) into {folder}")
        for chunk in fs.locate(path, exact=False).chunks[-1:]:
            fs.admin.salvage_chunk(chunk)
        status = fs.stat(path)
    return print(f"{status.path} has {status.size} bytes")


@commands.command()
def release(force: WithoutAll = False) -> None:
    """Let deletion, repair and appends resume after a restore in doubt, or on an old log.

    Chunks that the log does not know, and that were not salvaged, are hidden like deleted files.
    """
    with connect(warn=False) as fs:
        before = fs.admin.status().hidden_bytes
        fs.admin.leave_safe_mode(folder := _lost_and_found(fs), force=force)
        hidden = fs.admin.status().hidden_bytes - before
    print("Deletion, repair and appends are on")
    if hidden > 0:
        note(f"Unclaimed chunks are hidden. `dfs undelete {folder}` brings them back.")


def _read_backup(path: Path) -> bytes:
    from namenode.log.archive import START_BYTES, check_start

    with path.open("rb") as file:
        check_start(start := file.read(START_BYTES), str(path))
        return start + file.read()


def _lost_and_found(fs: "FileSystem") -> str:
    """A folder that has not been used, since every run logs something."""
    return f"/lost+found/{fs.admin.status().log_position.position}"


def _is_local() -> bool:
    try:
        return discover().is_local
    except NoCluster:
        return True
