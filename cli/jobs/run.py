"""Running and watching jobs: `dfs run`, `dfs job` and `dfs sample`."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from traceback import walk_tb
from typing import TYPE_CHECKING, Annotated

import typer

from cli.jobs import PANEL
from cli.jobs.display import job_progress, print_status, report_end, shown_state
from cli.jobs.engines import EngineName, Venue
from cli.shared.connection import connect
from cli.shared.explain import Explain, Mermaid
from cli.shared.local_files import whole_or_not_at_all
from cli.shared.options import Json, duration_option, size_option
from cli.shared.output import note, print_json, print_table
from dfs.protocol.errors import DfsError, without_password
from dfs.protocol.sizes import format_size
from dfs.protocol.text import local_time

if TYPE_CHECKING:
    from mapreduce.submit.engines.cluster import ClusterEngine

TUNING = "Tuning"

commands = typer.Typer()
jobs = typer.Typer(no_args_is_help=True, help="List, follow and stop jobs.")
commands.add_typer(jobs, name="job", rich_help_panel=PANEL)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="Its id, or just its number, such as 3.")]


@commands.command(rich_help_panel=PANEL)
def run(
    job: Annotated[str, typer.Argument(help="A built-in's name, FILE.py[:CLASS] or its URL.")],
    inputs: Annotated[
        list[str],
        typer.Option(
            "--input", "-i", metavar="PATH", help="A file, folder, glob or URL. Repeatable."
        ),
    ],
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="PATH", help="A folder or URL that does not exist."),
    ],
    params: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="For the job. Repeatable."),
    ] = None,
    reducers: Annotated[
        int | None, typer.Option(min=0, help="By default, one for each 64 MiB of input.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="PATH", help="A side file: local, or a URL. Repeatable."),
    ] = None,
    py_files: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A module, package or zip for the job to import. Repeatable, or with commas.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=VALUE]",
            help="An environment variable for the job; by default with its value here. Repeatable.",
        ),
    ] = None,
    encoding: Annotated[str, typer.Option(help="Of the input, such as cp1252.")] = "utf-8",
    encoding_errors: Annotated[
        str, typer.Option(help="strict, replace, ignore or surrogateescape.")
    ] = "strict",
    engine: Annotated[
        EngineName,
        typer.Option(help="local runs in this process, on local or dfs:/// input."),
    ] = EngineName.cluster,
    master: Annotated[
        str | None,
        typer.Option(metavar="URL", help="With --engine spark: such as spark://host:7077."),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and return.")
    ] = False,
    ephemeral: Annotated[
        bool,
        typer.Option(
            "--ephemeral", help="Start a cluster for just this job. Plain paths are then local."
        ),
    ] = False,
    pdb: Annotated[
        bool, typer.Option("--pdb", help="With --engine local: debug the job where it raises.")
    ] = False,
    json: Json = False,
    explain: Explain = False,
    mermaid: Mermaid = None,
    task_memory: Annotated[
        int,
        typer.Option(
            parser=size_option,
            metavar="SIZE",
            help="The budget of each task.",
            rich_help_panel=TUNING,
        ),
    ] = "512MiB",  # type: ignore[assignment]
    task_timeout: Annotated[
        float,
        typer.Option(
            parser=duration_option,
            metavar="TIME",
            help="For an attempt that makes no progress; 0 is none.",
            rich_help_panel=TUNING,
        ),
    ] = "10m",  # type: ignore[assignment]
    split_size: Annotated[
        int | None,
        typer.Option(
            parser=size_option,
            metavar="SIZE",
            help="The most input for one map.",
            rich_help_panel=TUNING,
        ),
    ] = None,
    locality: Annotated[
        bool, typer.Option(help="Run maps beside their data.", rich_help_panel=TUNING)
    ] = True,
    backups: Annotated[
        bool, typer.Option(help="Race slow attempts with second ones.", rich_help_panel=TUNING)
    ] = True,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="An interpreter on the workers, with Cairn installed.",
            rich_help_panel=TUNING,
        ),
    ] = None,
) -> None:
    """Run a MapReduce job and wait for it. Its output appears whole or not at all.

    Built in: wordcount, grep, sort, reverse-links, url-share, inverted-index,
    geo-grid, nearest and kmeans. `dfs sample NAME` makes data to try each on.

    Example: `dfs run grep -p pattern='^ERROR' --input /logs --output errors`
    """
    from mapreduce.errors import InvalidJob
    from mapreduce.protocol.spec import JobSettings
    from mapreduce.submit.submitter import Submitter, loaded_job

    if any("=" not in param for param in params or []):
        raise typer.BadParameter("write it as NAME=VALUE", param_hint="-p")
    if pdb and engine != EngineName.local:
        raise typer.BadParameter("it needs --engine local", param_hint="--pdb")
    try:
        venue = Venue(engine, master, detach, ephemeral, explain, mermaid)
    except InvalidJob as error:
        raise typer.BadParameter(str(error)) from None
    settings = JobSettings(
        encoding=encoding,
        encoding_errors=encoding_errors,
        memory_bytes=task_memory,
        split_bytes=split_size,
        timeout_seconds=task_timeout,
        map_backups=backups,
        reduce_backups=backups,
        locality=locality,
        python=python,
        env=dict(map(_variable, env or [])),
    )
    given = dict(param.partition("=")[::2] for param in params or [])
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(venue.opened())
        with _users_code(quiet=json or detach, debug=pdb):
            modules = [name for names in py_files or [] for name in names.split(",") if name]
            kind, code = stack.enter_context(loaded_job(job, settings, modules))
            plan = Submitter(runner, inputs, settings, files or [], code)
            submission = plan.submission(kind, output, given, reducers)
            status = venue.launch(runner, submission, kind)
    venue.report(status, json=json)


def _variable(option: str) -> tuple[str, str]:
    name, equals, value = option.partition("=")
    if not equals and name not in os.environ:
        raise typer.BadParameter(f"{name} is not set here; write {name}=VALUE", param_hint="--env")
    return name, value if equals else os.environ[name]


@contextlib.contextmanager
def _users_code(*, quiet: bool, debug: bool) -> Iterator[None]:
    """The user's code is about to run in this process: it may print, and it may raise."""
    from mapreduce import Job
    from mapreduce.shipping.loading import users_traceback

    try:
        with contextlib.redirect_stdout(sys.stderr if quiet else sys.stdout):
            yield
    except DfsError:
        raise
    except (Exception, SystemExit) as error:  # A mapper that exits with 0 has still made nothing.
        callers = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
        in_job = any(isinstance(caller, Job) for caller in callers)
        if isinstance(error, OSError | UnicodeEncodeError) and not in_job:
            raise  # A path that cannot be used, which `main` says in one line.
        note(without_password(users_traceback(error)))
        if debug:
            import pdb

            pdb.post_mortem(error.__traceback__)
        raise typer.Exit(1) from None


@contextlib.contextmanager
def _cluster() -> Iterator["ClusterEngine"]:
    from mapreduce.submit.engines.cluster import ClusterEngine

    with connect() as fs, job_progress() as watch:
        yield ClusterEngine(fs, watch)


@jobs.command("list")
def list_jobs(json: Json = False) -> None:
    """The running jobs and the latest that have ended."""
    from mapreduce.protocol.messages import ListJobs

    with _cluster() as cluster:
        found = cluster.call(ListJobs())
    if json:
        print_json(found)
        return
    rows = [("ID", "STATE", "SUBMITTED", "SECONDS", "USER", "NAME", "OUTPUT")]
    for job in found:
        took = f"{(job.ended or time.time()) - job.submitted:.1f}"
        began = local_time(job.submitted)
        state = shown_state(job)
        rows.append((job.id, state, began, took, job.user, job.name, job.output or "-"))
    print_table(rows, right=[3])


@jobs.command()
def status(
    job: JobId,
    attempts: Annotated[bool, typer.Option("--attempts", help="List every attempt.")] = False,
    json: Json = False,
) -> None:
    """A job's progress and counters, and its attempts that are running or did not succeed."""
    from mapreduce.protocol.messages import WatchJob

    with _cluster() as cluster:
        found = cluster.call(WatchJob(job, with_attempts=True))
    if json:
        print_json(found)
        return
    print_status(found)
    rows = [
        (
            attempt.id,
            attempt.worker,
            attempt.state + " (backup)" * attempt.speculative,
            f"{(attempt.ended or time.time()) - attempt.started:.1f}",
            format_size(attempt.peak_memory_bytes) if attempt.peak_memory_bytes else "-",
            attempt.note or attempt.locality.replace("_", " "),
        )
        for attempt in found.attempts
        if attempts or attempt.state != "succeeded"
    ]
    if rows:
        print()
        print_table([("ATTEMPT", "WORKER", "STATE", "SECONDS", "MEMORY", "NOTE"), *rows], [3, 4])
    if found.error:
        print(f"\n{found.error}")


@jobs.command()
def logs(job: JobId, json: Json = False) -> None:
    """The end of what each of a job's attempts has printed, with the failed ones last."""
    from mapreduce.protocol.messages import ReadJobLogs

    with _cluster() as cluster:
        found = cluster.call(ReadJobLogs(job))
    if json:
        print_json(found)
        return
    for log in found:
        print(f"==> {log.attempt} on {log.worker} <==\n{log.text.rstrip()}")
    if not found:
        note("No attempt has printed anything.")


@jobs.command()
def wait(job: JobId, json: Json = False) -> None:
    """Follow a job to its end. Exits with 1 unless it succeeds. Ctrl-C leaves it running."""
    with _cluster() as cluster:
        ended = cluster.wait(job)
    report_end(ended, json)


@jobs.command()
def kill(job: JobId, json: Json = False) -> None:
    """Stop a job, and remove all that it has made."""
    with _cluster() as cluster:
        ended = cluster.kill(job)
    if json:
        print_json(ended)
    if ended.state != "killed":
        raise DfsError(f"{ended.id} had already {ended.state}")
    note(f"{ended.id} was killed.")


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
