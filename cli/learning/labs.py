"""`dfs lab`: write one of the cluster's decisions yourself, and try it in the simulator."""

import random
import shlex
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.learning import PANEL
from cli.shared.output import note, print_table
from dfs.protocol.errors import AlreadyExists, NotFound
from dfs.transfer.local_disk import naming_local

if TYPE_CHECKING:
    from course.labs.marking import Lab, ScoreRow

commands = typer.Typer()
lab = typer.Typer(no_args_is_help=True, help="Coding labs: your function, inside the simulator.")
commands.add_typer(lab, name="lab", rich_help_panel=PANEL)

SHOWN_MISTAKES = 3

Name = Annotated[str, typer.Argument(metavar="LAB", help="placement, repair or locality.")]
File = Annotated[Path | None, typer.Argument(dir_okay=False, help="By default, LAB_lab.py.")]


@lab.command("list")
def list_labs() -> None:
    """The labs, and the question that each asks."""
    from course.labs.catalog import LABS

    print_table([(one.name, one.question) for one in LABS.values()])
    sys.stdout.flush()
    note("\nBegin one with `dfs lab start LAB`.")


@lab.command()
def start(name: Name, file: File = None) -> None:
    """Write a starter file for you to fill in. It never replaces a file."""
    chosen = _named(name)
    path, text = file or Path(chosen.file_name), chosen.starter()
    try:
        with naming_local(path), path.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise AlreadyExists(
            f"{path}: exists, and may hold your work; for a fresh starter, name another file"
        ) from None
    print(f"Wrote {path}. Fill in `{chosen.function}`, then run: {_command(name, file)}")


@lab.command()
def check(
    name: Name,
    file: File = None,
    seed: Annotated[int | None, typer.Option(help="By default, a random one.")] = None,
) -> None:
    """Run your function in a simulated cluster, and score it beside Cairn's own.

    Exits with 1 unless it meets every goal. No real cluster is needed or touched.
    """
    from course.labs.marking import mark
    from course.labs.student import BadAnswer

    chosen = _named(name)
    path = file or Path(chosen.file_name)
    if not path.exists():
        raise NotFound(f"{path}: no such file; make it with `dfs lab start {name}`")
    seed = random.randrange(10_000) if seed is None else seed
    print(f"{textwrap.fill(chosen.scenario, 100)}\n", flush=True)
    try:
        passed = _report(mark(chosen, path, seed))
    except BadAnswer as error:
        passed = False
        print(error)
    if not passed:
        print(f"\nNot yet. To repeat this very run: {_command(name, file)} --seed {seed}")
        raise typer.Exit(1)
    print(f"\nPassed, on seed {seed}.")


def _report(rows: "list[ScoreRow]") -> bool:
    """Print the scores and the first few mistakes, and return whether every goal was met."""
    lines = [
        (r.measure, f"{r.yours:g}", f"{r.ours:g}", f"{r.limit:g}", "ok" if r.met else "MISSED")
        for r in rows
    ]
    print_table([("LOWER IS BETTER", "YOURS", "CAIRN", "ALLOWED", ""), *lines], right=(1, 2, 3))
    for row in rows:
        if not row.met:
            print(f"\n{row.measure}:")
            for mistake in row.mistakes[:SHOWN_MISTAKES]:
                print(textwrap.fill(mistake, 100, initial_indent="  - ", subsequent_indent="    "))
            if len(row.mistakes) > SHOWN_MISTAKES:
                print(f"  - and {len(row.mistakes) - SHOWN_MISTAKES} more")
    return all(row.met for row in rows)


def _named(name: str) -> "Lab":
    from course.labs.catalog import LABS

    if name not in LABS:
        raise typer.BadParameter(f"there is no lab {name!r}; there are {', '.join(LABS)}")
    return LABS[name]


def _command(name: str, file: Path | None) -> str:
    return shlex.join(["dfs", "lab", "check", name, *([str(file)] if file else [])])
