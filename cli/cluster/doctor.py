"""`dfs doctor`: say what needs mending on the cluster's nodes."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cli.cluster import PANEL
from cli.shared.options import Json
from cli.shared.output import print_json, print_table
from dfs.client.discovery import discover
from dfs.protocol.sizes import format_size
from dfs.protocol.text import plural

if TYPE_CHECKING:
    from deploy.doctor import Checkup, Finding

commands = typer.Typer()


@commands.command(rich_help_panel=PANEL)
def doctor(
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Give problems this long to pass.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Check addresses, disks, versions, certificates and clocks on every node.

    Exits with 1 if there is a problem. Warnings alone leave it at 0.
    """
    from deploy.doctor import count_problems, examine

    checkup, findings = examine(discover(), wait)
    problems = count_problems(findings)
    if as_json:
        nodes = [{"url": url} | msgspec.to_builtins(v) for url, v in checkup.vitals.items()]
        print_json({"healthy": not problems, "findings": findings, "nodes": nodes})
    else:
        _print(checkup, findings, problems)
    raise typer.Exit(bool(problems))


def _print(checkup: "Checkup", findings: "list[Finding]", problems: int) -> None:
    rows: list[list[object]] = [["NODE", "URL", "STATE", "RELEASE", "DISK FREE"]]
    for url, name in checkup.names.items():
        if node := checkup.vitals.get(url):
            state = "not ready" if node.obstacle else "ready"
            rows.append([name, url, state, node.release, format_size(node.free_bytes)])
        else:
            rows.append([name, url, "no answer", "-", "-"])
    print_table(rows)
    print()
    alike: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for finding in findings:
        alike[finding.level, finding.message] += finding.nodes
    for (level, message), nodes in alike.items():
        print(": ".join(filter(None, [level.capitalize(), ", ".join(nodes), message])))
    if not problems:
        print(f"No problems on {plural(len(checkup.vitals), 'node')}.")
