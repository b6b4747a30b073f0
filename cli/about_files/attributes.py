"""Modes and owners: chmod, chown, chgrp."""

import re
from collections.abc import Callable
from typing import Annotated

import typer

from cli.about_files import PANEL
from cli.shared.connection import Failures, connect
from cli.shared.options import Paths
from dfs.protocol import modes
from dfs.protocol.errors import InvalidArgument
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


@commands.command(rich_help_panel=PANEL, hidden=True)
def chgrp(group: str, patterns: Paths, recursive: Recursive = False) -> None:
    """The same as `chown :GROUP`."""
    chown(f":{group}", patterns, recursive)


def _change(patterns: list[str], request: Callable[[Status], Mutating[None]]) -> None:
    def change(entry: Status) -> None:
        fs.run(fs.client.link.change(request(entry), entry.path))

    with connect() as fs, Failures() as failures:
        failures.each(fs, patterns, change)
