"""`dfs sample`: data to try a built-in job on."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.jobs import PANEL
from cli.shared.connection import connect
from cli.shared.local_files import whole_or_not_at_all
from cli.shared.options import size_option
from cli.shared.output import note

if TYPE_CHECKING:
    pass

commands = typer.Typer()


@commands.command(rich_help_panel=PANEL)
def sample(
    job: Annotated[str, typer.Argument(help="A built-in job, such as wordcount or nearest.")],
    folder: Annotated[
        str | None, typer.Argument(help="Where to put the data; by default samples/JOB.")
    ] = None,
    size: Annotated[
        int, typer.Option(parser=size_option, metavar="SIZE", help="About how much to make.")
    ] = "1MiB",  # type: ignore[assignment]
    local: Annotated[
        bool, typer.Option("--local", help="Write local files, for --engine local.")
    ] = False,
) -> None:
    """Make up data for a built-in job, and print the commands that run the job on it."""
    from mapreduce.examples.samples import commands_for, sample_files

    folder = (folder or f"samples/{job}").rstrip("/")
    files = sample_files(job, size)
    with contextlib.ExitStack() as stack:
        if local:
            Path(folder).mkdir(parents=True)
        fs = None if local else stack.enter_context(connect())
        for name, pieces in files.items():
            path = f"{folder}/{name}"
            with fs.open(path, "xb") if fs else whole_or_not_at_all(path, force=False) as file:
                file.writelines(pieces)
    note(f"Made {folder}. Now try:")
    print("\n".join(commands_for(job, folder, local)))
