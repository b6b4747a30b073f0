"""`dfs admin backup`, `restore`, `salvage` and `release`: the way back from a loss."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cli.shared.connection import connect
from cli.shared.options import Json
from cli.shared.output import note, print_json
from dfs.protocol.errors import AlreadyExists
from dfs.protocol.sizes import format_size
from dfs.protocol.text import local_time, plural

commands = typer.Typer()

EvenIfServersAreAway = Annotated[
    bool, typer.Option("--force", help="Even if chunkservers are away.")
]


@commands.command()
def backup(
    file: Path,
    force: Annotated[bool, typer.Option("-f", "--force", help="Replace the file.")] = False,
    json: Json = False,
) -> None:
    """Write the namenode's log to a local file, which `restore` can put into any database.

    It holds names and the chunk map. File data stays on the chunkservers.
    """
    from deploy.recovery import back_up_log

    if file.is_dir() or (file.exists() and not force):
        raise AlreadyExists.unless_forced(file)
    with connect() as fs:
        position = back_up_log(fs, file)
    size = file.stat().st_size
    if json:
        return print_json({"position": position, "size": size})
    return print(f"Backed up the log to entry {position} in {file} ({format_size(size)})")


@commands.command()
def restore(
    file: Annotated[
        Path | None, typer.Argument(help="A backup. Default: the newest log copy.")
    ] = None,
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
    from deploy.recovery import restore_log

    quietly = partial(connect, warn=False)  # The cluster's warning would be to run this command.
    point = restore_log(quietly, file, force=force, branch=branch, dry_run=dry_run)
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
        note("The cluster is in safe mode, so deletion, re-replication and appends have stopped.")
        note("Check it with `dfs fsck`. `dfs admin salvage` keeps chunks that were written later.")
        note("Then `dfs admin release` leaves safe mode.")
    return None


@commands.command()
def salvage(
    path: Annotated[str | None, typer.Argument(help="A file whose last chunk is stuck.")] = None,
    force: EvenIfServersAreAway = False,
) -> None:
    """In safe mode, make files in /lost+found of the chunks that the log does not know.

    With a path, make that file usable again when the servers of its last chunk are gone for good.
    The chunk is closed with whatever one live replica holds or, with none, at the last length in
    the log. Records that only the lost servers had are given up, so start them if you can.
    """
    from deploy.recovery import salvage_file, salvage_unclaimed

    with connect() as fs:
        if path is not None:
            status = salvage_file(fs, path)
            return print(f"{status.path} has {status.size} bytes")
        if not (folder := salvage_unclaimed(fs, force=force)):
            return print("No chunk is unclaimed")
        total = fs.total(folder)
    return print(
        f"Salvaged {plural(total.files, 'file')} ({format_size(total.size)}) into {folder}"
    )


@commands.command()
def release(force: EvenIfServersAreAway = False) -> None:
    """Leave safe mode, so that deletion, re-replication and appends resume.

    A cluster enters safe mode after a restore that may have missed the end of the log, or when it
    starts on an old log. Chunks that the log does not know, and that were not salvaged, are
    hidden like deleted files.
    """
    from deploy.recovery import leave_safe_mode

    with connect(warn=False) as fs:
        folder = leave_safe_mode(fs, force=force)
    print("Out of safe mode: deletion, re-replication and appends are on")
    if folder:
        note(f"Unclaimed chunks are hidden. `dfs undelete {folder}` brings them back.")
