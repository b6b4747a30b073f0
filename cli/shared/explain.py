"""`--explain` and `--mermaid`: the steps that one command really caused."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.shared.connection import connect
from cli.shared.local_files import is_stream, whole_or_not_at_all
from cli.shared.output import note

if TYPE_CHECKING:
    from course.explain.recording import Recording
    from dfs.filesystem import FileSystem


def _check_diagram_path(path: Path | None) -> Path | None:
    """Refuse to write the diagram over any file but an earlier diagram.

    Someone who takes the option for a flag must not lose the file that they name next.
    """
    if path is None or is_stream(str(path)):
        return path
    from course.explain.formats import DIAGRAM

    if not path.parent.is_dir():
        raise typer.BadParameter(f"{path.parent}: no such local folder")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(DIAGRAM)) not in (b"", DIAGRAM.encode()):
                raise typer.BadParameter(f"{path} exists and is not a diagram; name a new file")
    return path


Explain = Annotated[
    bool, typer.Option("--explain", help="Afterwards, print each step that the cluster took.")
]
Mermaid = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        dir_okay=False,
        callback=_check_diagram_path,
        help="Write those steps to a local file or -, as a Mermaid sequence diagram.",
    ),
]


@contextlib.contextmanager
def explained(
    explain: bool, diagram: Path | None, *, with_jobs: bool = False
) -> Iterator["FileSystem"]:
    """Connect and, if asked to, show afterwards the steps that were taken, even on a failure."""
    with connect() as fs:
        if not (explain or diagram):
            yield fs
            return
        from course.explain.recording import Recording

        recording = Recording(fs, with_jobs=with_jobs)
        try:
            with recording.following():
                yield fs
        except Exception:
            _show_steps(recording, explain, diagram)
            raise
        _show_steps(recording, explain, diagram)


def _show_steps(recording: "Recording", explain: bool, diagram: Path | None) -> None:
    from course.explain import formats, wording

    steps = wording.steps_of(recording.events())
    sys.stdout.flush()
    if explain:
        note("\n".join(formats.numbered(steps)) or "No step reached the cluster.")
    for gap in recording.gaps:
        note(f"Steps may be missing: {gap}.")
    if diagram:
        place = diagram if is_stream(str(diagram)) else diagram.resolve()
        with whole_or_not_at_all(str(place), force=True) as file:
            file.write(formats.mermaid(steps).encode())
