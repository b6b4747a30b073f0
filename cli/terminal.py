"""What commands share. Results go to stdout; progress, advice and errors go to stderr."""

import contextlib
import errno
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

import dfs
from dfs.protocol.errors import DfsError, InvalidArgument
from dfs.protocol.events import Event
from dfs.protocol.messages.files import Status, check_chunk_size
from dfs.protocol.sizes import format_size, parse_size

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Human = Annotated[bool, typer.Option("-h", help="Show sizes like 1.4 M.")]
Force = Annotated[
    bool, typer.Option("--force", "-f", help="Replace files that exist, and merge folders.")
]
Paths = Annotated[list[str], typer.Argument(metavar="PATH...")]
PathsOrHome = Annotated[list[str] | None, typer.Argument(metavar="[PATH]...")]

FILES_PANEL = "Files"
HADOOP_PROGRAMS = ("hadoop", "hdfs", "mapred")
MAX_SIZE_BYTES = 1 << 60  # Messages hold 64-bit numbers.

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Plain columns, which pipes can cut and which leave users' names exactly as they are."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [
            c.rjust(widths[i]) if i in right else c.ljust(widths[i]) for i, c in enumerate(row)
        ]
        print("  ".join([*padded[:-1], padded[-1] if len(row) - 1 in right else row[-1]]))


def local_time(seconds: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(pattern, time.localtime(seconds))


def shown_size(size: int, human: bool) -> str:
    """As HDFS has it: `1023`, `1 K`, `1.0 K` for a little more, `1.4 M`."""
    for power, prefix in enumerate("KMGTPE" if human and size >= 1024 else "", start=1):
        units, rest = divmod(size, 1024**power)
        if (rounded := round(size / 1024**power, 1)) < 1024:
            return f"{rounded if rest else units} {prefix}"
    return str(size)


def plural(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def describe(error: OSError) -> str:
    if isinstance(error, DfsError) or not error.strerror:
        return str(error)
    cause = error.strerror.lower()
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause += "; make room on that disk, or write to another"
    return f"{error.filename}: {cause}" if error.filename else cause


def size_option(text: str) -> int:
    try:
        size = parse_size(text)
    except InvalidArgument as error:
        raise typer.BadParameter(str(error)) from None
    if size > MAX_SIZE_BYTES:
        raise typer.BadParameter(f"{text} is over {format_size(MAX_SIZE_BYTES)}")
    return size


def chunk_size_option(text: str) -> int:
    try:
        check_chunk_size(size := size_option(text))
    except InvalidArgument as error:
        raise typer.BadParameter(str(error)) from None
    return size


def duration_option(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", text)):
        raise typer.BadParameter(f"{text!r} is not a duration; write it like 90s, 10m, 12h or 3d")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def connect(*, warn: bool = True) -> "FileSystem":
    """Connect, pass on the cluster's warnings, and say what any long wait is for."""
    said = set()

    def explain(event: Event) -> None:
        if (
            event.what == "waiting"
            and float(event.details["seconds"]) >= 1
            and event.why not in said
        ):
            said.add(event.why)
            note(f"Waiting: {event.why}")

    fs = dfs.connect(on_event=explain)
    for warning in fs.cluster_info.warnings if warn else ():
        note(f"Warning: {warning}")
    return fs


def one_match(fs: "FileSystem", pattern: str) -> str:
    """For commands that work on a single path."""
    first, *others = fs.matching(pattern, exact=False)
    if others:
        raise InvalidArgument(f"{pattern}: matches {1 + len(others)} paths; name just one")
    return first.path


class Failures:
    """For commands with several paths: report each failure, go on, and exit 1 at the end."""

    def __init__(self) -> None:
        self._any = False

    def add(self, error: DfsError) -> None:
        sys.stdout.flush()
        note(f"dfs: {error}")
        self._any = True

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except DfsError as error:
            self.add(error)

    def each(
        self,
        fs: "FileSystem",
        patterns: Sequence[str],
        work: Callable[[Status], object],
        *,
        exact: bool = False,
    ) -> None:
        """Do `work` on all that the patterns match. One that matches nothing is a failure."""
        for pattern in patterns:
            with self.caught():
                for match in fs.matching(pattern, exact=exact):
                    with self.caught():
                        work(match)

    def __enter__(self) -> "Failures":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._any and kind is None:
            raise typer.Exit(1)


@contextlib.contextmanager
def byte_progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
