"""`dfs doctor`: ask every node how it is and whom it can reach, and say what needs mending."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer
from msgspec.structs import replace

from cli.cluster import PANEL
from cli.shared.options import Json
from cli.shared.output import print_json, print_table
from dfs.client.discovery import ClientConfig, discover
from dfs.protocol.errors import AccessDenied, DfsError
from dfs.protocol.messages.cluster import ClusterStatus, GetClusterStatus
from dfs.protocol.requests import PROTOCOL_VERSION
from dfs.protocol.sizes import format_size
from dfs.protocol.text import local_time, plural

if TYPE_CHECKING:
    from dfs.runtime.vitals import Vitals

commands = typer.Typer()

LOW_DISK_SHARE = 0.1
EXPIRY_DAYS = 30
MAX_CLOCK_SECONDS = 60
KINDS = ("namenode", "jobmaster", "gateway")  # What nodes are called until they give their ids.


class Finding(msgspec.Struct):
    level: Literal["problem", "warning"]  # A problem is for now; a warning can wait a little.
    check: str
    nodes: list[str]
    message: str


class Rounds(msgspec.Struct):
    """What one visit to every node brought back. Nodes go by their URLs."""

    status: "ClusterStatus | DfsError"
    names: dict[str, str]
    vitals: dict[str, "Vitals"]
    silent: dict[str, DfsError]
    began: float
    ended: float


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
    target, deadline = discover(), time.monotonic() + wait
    while True:
        rounds = visit(target)
        findings = diagnose(rounds, is_local=target.is_local)
        problems = sum(finding.level == "problem" for finding in findings)
        if not problems or time.monotonic() >= deadline:
            break
        time.sleep(0.5)
    if as_json:
        nodes = [{"url": url} | msgspec.to_builtins(v) for url, v in rounds.vitals.items()]
        print_json({"healthy": not problems, "findings": findings, "nodes": nodes})
    else:
        _print(rounds, findings, problems)
    raise typer.Exit(bool(problems))


def visit(target: ClientConfig, token: str | None = None) -> Rounds:
    """With a `token`, that is what the nodes are asked with, once they have been found."""
    import asyncio

    from dfs.protocol.tasks import result_or_error
    from dfs.runtime import vitals

    async def ask_everyone() -> Rounds:
        host = target.host()
        try:
            status = await result_or_error(host.call(target.url, GetClusterStatus()))
            known = None if isinstance(status, DfsError) else status
            names, began = await vitals.directory(host, target.url, known), time.time()
            host.credentials = replace(host.credentials, token=token or host.credentials.token)
            answers = await vitals.ask_all(host, list(names), [] if token else list(names))
        finally:
            await host.network.close()
        silent = {url: a for url, a in answers.items() if isinstance(a, DfsError)}
        heard = {url: a for url, a in answers.items() if not isinstance(a, DfsError)}
        names |= {url: answer.id for url, answer in heard.items() if names[url] in KINDS}
        return Rounds(status, names, heard, silent, began, time.time())

    return asyncio.run(ask_everyone())


def without_token(target: ClientConfig, token: str) -> list[str]:
    """The nodes that do not answer to it."""
    rounds = visit(target, token)
    if isinstance(rounds.status, DfsError):
        raise rounds.status
    return [f"{rounds.names[url]} at {url}" for url in rounds.silent]


def diagnose(rounds: Rounds, *, is_local: bool) -> list[Finding]:
    if isinstance(rounds.status, AccessDenied):  # That is then why no node answers.
        return list(_cluster(rounds))
    findings = [*_cluster(rounds), *_jobs(rounds), *_addresses(rounds), *_versions(rounds)]
    findings += _disks(rounds, is_local)
    for node in rounds.vitals.values():
        findings += _node(node, rounds)
    return sorted(findings, key=lambda finding: finding.level)


def _cluster(rounds: Rounds) -> Iterator[Finding]:
    from dfs.runtime.vitals import members

    if isinstance(status := rounds.status, DfsError):
        yield Finding("problem", "namenode", [], f"no namenode describes the cluster: {status}")
        return
    for warning in status.warnings:
        yield Finding("warning", "namenode", [], warning)
    obstacles = {node.id: node.obstacle for node in rounds.vitals.values()}
    for name, cause in status.troubles.items():
        if not obstacles.get(name):  # Otherwise the node says it for itself.
            yield Finding("problem", "disk", [name], cause)
    if status.strangers:
        yield Finding("problem", "namenode", status.strangers, "its data is another cluster's")
    late = {s.peer.id for s in members(status) if s.state != "live" or not s.reported}
    late -= {rounds.names[url] for url in rounds.silent}
    if late := late | set(status.awaited):
        yield Finding("problem", "ready", sorted(late), "it does not report; check that it runs")
    if status.chunks and not status.log_copies:
        yield Finding("warning", "log", [status.namenode], "no chunkserver has a copy of its log")
    if (count := len(members(status))) < (needed := min(2, status.settings.replication)):
        message = f"a write needs {plural(needed, 'chunkserver')}, and {count} joined; add more"
        yield Finding("problem", "ready", [], message)


def _jobs(rounds: Rounds) -> Iterator[Finding]:
    """A worker or job master that is down is soon forgotten, so it shows only as a gap."""
    if isinstance(rounds.status, DfsError):
        return
    roles = {node.id: node.role for node in rounds.vitals.values()}
    alone = [n for n, role in roles.items() if role == "chunkserver" and f"w{n[2:]}" not in roles]
    if "jobmaster" not in rounds.status.services:
        yield Finding(
            "warning", "jobs", [], "no job master has announced itself, so no job can run"
        )
    elif alone and "jobmaster" in roles.values():
        yield Finding("warning", "jobs", alone, "no worker runs beside it")


def _addresses(rounds: Rounds) -> Iterator[Finding]:
    for url, name in rounds.names.items():
        causes = {v.id: v.unreachable[url] for v in rounds.vitals.values() if url in v.unreachable}
        answer = rounds.vitals.get(url)
        if answer and answer.id != name:
            message = f"its address, {url}, leads to {answer.id}; change `advertise`"
        elif url in rounds.silent and len(causes) == len(rounds.vitals):
            message = f"{rounds.silent[url]}; check that it runs, and its `advertise`"
        elif url in rounds.silent:
            message = f"from here, {rounds.silent[url]}; check the route, or use the gateway"
        elif causes:
            first = next(iter(causes.values()))
            message = f"from {', '.join(causes)}, {first}; check firewalls, and its `advertise`"
        else:
            continue
        yield Finding("problem", "address", [name], message)


def _versions(rounds: Rounds) -> Iterator[Finding]:
    from dfs.runtime.monitor import release

    groups = defaultdict(list, {(release(), PROTOCOL_VERSION): ["this client"]})
    for node in rounds.vitals.values():
        groups[node.release, node.protocol].append(node.id)
    if len(groups) > 1:
        each = (f"{r} (protocol {p}) on {', '.join(ids)}" for (r, p), ids in groups.items())
        deaf = any(protocol != PROTOCOL_VERSION for _, protocol in groups)
        message = f"releases differ: {'; '.join(each)}; install the same one everywhere"
        yield Finding("problem" if deaf else "warning", "version", [], message)


def _disks(rounds: Rounds, is_local: bool) -> Iterator[Finding]:
    disks = defaultdict(list)
    for node in rounds.vitals.values():
        disks[node.disk].append(node)
    for nodes in disks.values():
        free, size = nodes[0].free_bytes, nodes[0].capacity_bytes
        if free < size * LOW_DISK_SHARE:
            message = f"only {format_size(free)} of {format_size(size)} is free; make room"
            yield Finding("warning", "disk", [node.id for node in nodes], message)
        if len(sharers := [node.id for node in nodes if node.role == "chunkserver"]) > 1:
            advice = "as in any local cluster" if is_local else "give each a disk of its own"
            message = f"their replicas share a disk, and would be lost together; {advice}"
            yield Finding("warning", "shared disk", sharers, message)
    for server in [] if isinstance(rounds.status, DfsError) else rounds.status.servers:
        size, free = server.usage.capacity_bytes, server.usage.free_bytes
        whole = any(size == nodes[0].capacity_bytes for nodes in disks.values())
        if server.state == "live" and not whole and free < size * LOW_DISK_SHARE:
            message = (
                f"only {format_size(free)} of its `capacity` is free; raise that, or add hosts"
            )
            yield Finding("warning", "disk", [server.peer.id], message)


def _node(node: "Vitals", rounds: Rounds) -> Iterator[Finding]:
    if node.obstacle:
        yield Finding("problem", "ready", [node.id], f"not ready: {node.obstacle}")
    expires = node.certificate_expires
    if expires and expires - rounds.ended < EXPIRY_DAYS * 86400:
        message = f"its certificate ends on {local_time(expires)}; run `dfs hosts join` there"
        yield Finding("warning", "certificate", [node.id], message)
    if (off := max(rounds.began - node.time, node.time - rounds.ended)) > MAX_CLOCK_SECONDS:
        yield Finding("warning", "clock", [node.id], f"its clock is {off:.0f} s from this one's")
    if node.tokens > 1:
        message = "it still takes the old token; end with `dfs hosts rotate --finish`"
        yield Finding("warning", "token", [node.id], message)


def _print(rounds: Rounds, findings: list[Finding], problems: int) -> None:
    rows: list[list[object]] = [["NODE", "URL", "STATE", "RELEASE", "DISK FREE"]]
    for url, name in rounds.names.items():
        if node := rounds.vitals.get(url):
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
        print(f"No problems on {plural(len(rounds.vitals), 'node')}.")
