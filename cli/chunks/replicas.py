"""Chunks and their replicas: chunks, fsck, setrep, gc, events."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cli.chunks import PANEL
from cli.shared.connection import connect
from cli.shared.options import Json, Paths
from cli.shared.output import note, print_json, print_table
from dfs.protocol.errors import InvalidArgument, Unavailable
from dfs.protocol.events import Event, handle_name
from dfs.protocol.messages.chunks import ChunkLocation, replica_file
from dfs.protocol.messages.files import MAX_REPLICATION, FileLayout
from dfs.protocol.sizes import format_size
from dfs.protocol.text import local_time, plural

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem

commands = typer.Typer()
POLL_SECONDS = 0.1


@commands.command(rich_help_panel=PANEL)
def chunks(path: str, json: Json = False) -> None:
    """Show a file's chunks and where their good replicas lie."""
    with connect() as fs:
        layouts = [fs.locate(match.path) for match in fs.matching(path, exact=False)]
        folders = {s.peer.id: s.folder for s in fs.admin.status().servers}
    if json:
        print_json([_chunk_json(lay, chunk, folders) for lay in layouts for chunk in lay.chunks])
    else:
        for layout in layouts:
            _print_chunks(layout)


def _chunk_json(layout: FileLayout, chunk: ChunkLocation, folders: dict[str, str]) -> object:
    file = replica_file(chunk.handle)
    return {
        "path": layout.status.path,
        "handle": handle_name(chunk.handle),
        "offset": chunk.offset,
        "length": chunk.length,
        "version": chunk.version,
        "primary": chunk.primary,
        "replicas": [
            {"node": peer.id, "rack": peer.rack, "file": f"{folders[peer.id]}/{file}"}
            for peer in sorted(chunk.replicas)
        ],
    }


def _print_chunks(layout: FileLayout) -> None:
    status = layout.status
    print(f"{status.path}: {format_size(status.size)} in {plural(len(layout.chunks), 'chunk')}")
    rows: list[list[object]] = [["HANDLE", "OFFSET", "LENGTH", "VERSION", "REPLICAS"]]
    for chunk in layout.chunks:
        places = [
            f"{peer.id} ({peer.rack}{', primary' * (peer.id == chunk.primary)})"
            for peer in sorted(chunk.replicas)
        ] + [f"{peer.id} (silent, sick or damaged)" for peer in chunk.fallbacks]
        where = "  ".join(places) or "none"
        rows.append([handle_name(chunk.handle), chunk.offset, chunk.length, chunk.version, where])
    if layout.chunks:
        print_table(rows, right=(1, 2, 3))


@commands.command(rich_help_panel=PANEL)
def fsck(
    path: Annotated[str, typer.Argument()] = "/",
    deep: Annotated[
        bool, typer.Option("--deep", help="Have every replica read, and compare their contents.")
    ] = False,
    json: Json = False,
) -> None:
    """Check that every chunk has all its replicas, on two racks. Exits 1 unless it is so."""
    with connect() as fs:
        report = fs.fsck(path, deep=deep)
    if json:
        print_json(report)
    else:
        for problem in report.problems:
            kind = problem.kind.replace("_", "-")
            print(f"{problem.path}: chunk {problem.handle} is {kind}: {problem.detail}")
        for node, cause in report.troubles.items():
            print(f"{node}: {cause}")
        verdict = "Healthy" if report.healthy else "Not healthy"
        if report.healthy and report.troubles:
            verdict = f"Files are whole, but see to {', '.join(report.troubles)}"
        print(
            f"{verdict}: {plural(report.files, 'file')}, "
            f"{plural(report.chunks, 'chunk')}; {report.under_replicated} under-replicated, "
            f"{report.missing} missing, {report.corrupt} corrupt"
        )
    raise typer.Exit(0 if report.healthy else 1)


@commands.command(rich_help_panel=PANEL)
def setrep(
    replication: Annotated[int, typer.Argument(min=1, max=MAX_REPLICATION)],
    patterns: Paths,
    wait: Annotated[bool, typer.Option("-w", help="Wait until the copies are made.")] = False,
) -> None:
    """Set how many replicas files have. For a folder, that is all the files below it."""
    with connect() as fs:
        matches = [match for pattern in patterns for match in fs.matching(pattern, exact=False)]
        servers = fs.admin.status().servers
        live = sum(server.usable for server in servers)
        if wait and live < replication:
            raise InvalidArgument(
                f"{replication} replicas cannot be made on {plural(live, 'live chunkserver')}; "
                "add servers, or leave out -w"
            )
        for match in matches:
            fs.set_replication(match.path, replication)
            print(f"Replication {replication} set: {match.path}")
        if wait:
            _await_replication(fs, [match.path for match in matches])


def _await_replication(fs: "FileSystem", paths: list[str]) -> None:
    from dfs.client.fsck import unfinished

    def remaining() -> int:
        return sum(fs.run(unfinished(fs.client, path)) for path in paths)

    await_zero(fs, remaining, "replicas are still to be made or removed; see `dfs fsck`")


def await_zero(fs: "FileSystem", remaining: Callable[[], int], stuck: str) -> None:
    """Wait for background work, for as long as it keeps getting somewhere."""
    timers = fs.cluster_info.timers
    least, since = None, time.monotonic()
    while count := remaining():
        if least is None or count < least:
            least, since = count, time.monotonic()
        elif time.monotonic() - since > timers.dead_after_seconds + timers.retry_seconds:
            raise Unavailable(f"no progress: {count} {stuck}")
        time.sleep(POLL_SECONDS)


@commands.command(rich_help_panel=PANEL)
def gc(
    now: Annotated[
        bool, typer.Option("--now", help="End the retention of all that is hidden. No undo.")
    ] = False,
    show: Annotated[bool, typer.Option("--list", help="Only list what is hidden.")] = False,
    json: Json = False,
) -> None:
    """Collect garbage: drop hidden files whose retention is over, and free their space.

    The namenode does the same by itself every few seconds.
    """
    if now and show:
        raise typer.BadParameter("--list changes nothing, so it does not go with --now")
    with connect() as fs:
        if show:
            return _list_hidden(fs, json)
        dropped = fs.admin.collect_garbage(now=now)
        await_zero(fs, lambda: fs.admin.status().orphans, "replicas are not yet deleted")
        hidden = fs.admin.status().hidden_bytes
    entries, size = dropped.entries, dropped.size
    if json:
        return print_json({"dropped": entries, "dropped_bytes": size, "hidden_bytes": hidden})
    print(f"Dropped {plural(entries, 'hidden item')}, {format_size(size)}")
    if hidden:
        note(f"{format_size(hidden)} is still hidden: see `dfs gc --list` and `dfs gc --now`.")
    return None


def _list_hidden(fs: "FileSystem", json: bool) -> None:
    entries = fs.admin.hidden()
    if json:
        print_json(entries)
    elif entries:
        rows = [
            [e.hidden_name, format_size(e.size), e.reason, local_time(e.expires_at), e.path]
            for e in entries
        ]
        print_table([["HIDDEN AS", "SIZE", "REASON", "KEPT UNTIL", "WAS"], *rows], right=(1,))
    else:
        note("Nothing is hidden.")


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
            time.sleep(2 * POLL_SECONDS)
            page = fs.admin.events(after=page)


def _as_json(event: Event) -> dict[str, object]:
    """A handle is too large for many JSON readers to keep exact as a number."""
    chunk = None if event.chunk is None else handle_name(event.chunk)
    return msgspec.structs.asdict(event) | {"chunk": chunk}
