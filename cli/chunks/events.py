"""`dfs events`: what has lately happened in the cluster."""

import time
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cli.chunks import PANEL
from cli.shared.connection import connect
from cli.shared.options import Json
from cli.shared.output import print_json
from dfs.protocol.events import Event, handle_name
from dfs.protocol.text import local_time

if TYPE_CHECKING:
    pass

commands = typer.Typer()
FOLLOW_SECONDS = 0.2


@commands.command(rich_help_panel=PANEL)
def events(
    follow: Annotated[bool, typer.Option("-f", help="Go on printing new events.")] = False,
    json: Json = False,
) -> None:
    """Print the cluster's latest events: who did what to which chunk or path, and why.

    With -f, --json prints one event a line.
    """
    with connect() as fs:
        page = fs.admin.events()
        if json and not follow:
            return print_json([_as_json(event) for event in page.events])
        while True:
            for event in sorted(page.events, key=lambda event: event.time):
                clock = f"{local_time(event.time, '%H:%M:%S')}.{int(event.time % 1 * 1000):03}"
                line = msgspec.json.encode(_as_json(event)).decode() if json else f"{clock} {event}"
                print(line, flush=follow)
            if not follow:
                return None
            time.sleep(FOLLOW_SECONDS)
            page = fs.admin.events(after=page)


def _as_json(event: Event) -> dict[str, object]:
    """Give an event's chunk handle as text, since many JSON readers would round the number."""
    chunk = None if event.chunk is None else handle_name(event.chunk)
    return msgspec.structs.asdict(event) | {"chunk": chunk}
