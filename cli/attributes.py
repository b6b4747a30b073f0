"""Modes, owners and times: chmod, chown, chgrp, touch, touchz."""

import re
import time
from collections.abc import Callable
from typing import Annotated

import typer

from cli.reports import PANEL
from cli.terminal import FILES_PANEL, Failures, Paths, connect
from dfs.protocol import modes
from dfs.protocol.errors import AlreadyExists, InvalidArgument
from dfs.protocol.messages.files import Mutating, SetAttributes, SetTreeAttributes, Status

commands = typer.Typer()

Recursive = Annotated[bool, typer.Option("-R", help="Change all that is below, too.")]


@commands.command(rich_help_panel=PANEL)
def chmod(
    mode: Annotated[str, typer.Argument(help="Such as 750, or u+w,go-rx.")],
    patterns: Paths,
    recursive: Recursive = False,
) -> None:
    """Set modes. They are recorded and shown, but the token alone decides on access."""
    try:
        modes.check(mode)
    except InvalidArgument as error:
        raise typer.BadParameter(str(error)) from None

    def request(entry: Status) -> Mutating[None]:
        if recursive:
            return SetTreeAttributes(entry.path, mode=mode)
        return SetAttributes(entry.path, mode=modes.changed(entry.mode, mode, entry.is_folder))

    _change(patterns, request)


@commands.command(rich_help_panel=PANEL)
def chown(
    names: Annotated[str, typer.Argument(metavar="[OWNER][:GROUP]")],
    patterns: Paths,
    recursive: Recursive = False,
) -> None:
    """Set owners and groups, which are recorded and shown."""
    if not re.fullmatch(r"[^\s:]+:?|[^\s:]*:[^\s:]+", names):
        raise typer.BadParameter(f"{names!r} is not OWNER, OWNER:GROUP or :GROUP")
    owner, _, group = names.partition(":")
    kind = SetTreeAttributes if recursive else SetAttributes
    _change(patterns, lambda entry: kind(entry.path, owner or None, group or None))


@commands.command(hidden=True)
def chgrp(group: str, patterns: Paths, recursive: Recursive = False) -> None:
    """The same as `chown :GROUP`."""
    chown(f":{group}", patterns, recursive)


def _change(patterns: list[str], request: Callable[[Status], Mutating[None]]) -> None:
    def change(entry: Status) -> None:
        fs.run(fs.client.link.change(request(entry), entry.path))

    with connect() as fs, Failures() as failures:
        failures.each(fs, patterns, change)


@commands.command(rich_help_panel=FILES_PANEL)
def touchz(names: Paths) -> None:
    """Make empty files. One that exists and is not empty is an error."""
    with connect() as fs, Failures() as failures:
        for name in names:
            with failures.caught():
                status = fs.run(fs.client.touch(fs.resolve(name)))
                if status.size:
                    raise AlreadyExists(f"{status.path}: exists and is not empty; it is unchanged")


@commands.command(rich_help_panel=FILES_PANEL)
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
                    matches = [fs.run(fs.client.touch(fs.resolve(name)))]
                for match in matches:
                    request = SetAttributes(match.path, mtime=mtime)
                    fs.run(fs.client.link.change(request, match.path))
