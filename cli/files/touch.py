"""Making empty files and setting times: touch, touchz."""

import time
from typing import Annotated

import typer

from cli.files import PANEL
from cli.shared.connection import Failures, connect
from cli.shared.options import Paths
from dfs.protocol.errors import AlreadyExists

commands = typer.Typer()


@commands.command(rich_help_panel=PANEL)
def touchz(names: Paths) -> None:
    """Make empty files. One that exists and is not empty is an error."""
    with connect() as fs, Failures() as failures:
        for name in names:
            with failures.caught():
                status = fs.touch(name)
                if status.size:
                    raise AlreadyExists(f"{status.path}: exists and is not empty; it is unchanged")


@commands.command(rich_help_panel=PANEL)
def touch(
    names: Paths,
    only_existing: Annotated[bool, typer.Option("-c", help="Make no file.")] = False,
    stamp: Annotated[
        str | None, typer.Option("-t", metavar="YYYYMMDD:HHMMSS", help="This time, not now.")
    ] = None,
) -> None:
    """Set the time of last change, making an empty file if there is none."""
    try:
        mtime = time.mktime(time.strptime(stamp, "%Y%m%d:%H%M%S")) if stamp else time.time()
    except ValueError:
        raise typer.BadParameter(f"{stamp!r} is not a time like 20260131:235900") from None
    with connect() as fs, Failures() as failures:
        for name in names:
            with failures.caught():
                matches = fs.glob(name, exact=False)
                if not (matches or only_existing):
                    matches = [fs.touch(name)]
                for match in matches:
                    fs.set_attributes(match.path, mtime=mtime)
