"""`dfs hosts` and `dfs connect`: a cluster on machines of its own."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from cli.cluster import PANEL
from cli.cluster.serve import NodeRole
from cli.shared.output import note
from dfs.client.discovery import clean_urls, config_file
from dfs.protocol.errors import AccessDenied, AlreadyExists, InvalidArgument, Unavailable
from dfs.protocol.text import plural

commands = typer.Typer()
hosts = typer.Typer(help="Put a cluster on machines of its own.", no_args_is_help=True)
commands.add_typer(hosts, name="hosts", rich_help_panel=PANEL)

Folder = Annotated[Path, typer.Argument(help="Where the cluster's bundles are kept.")]


@hosts.command()
def init(
    folder: Folder,
    namenode: Annotated[
        list[str],
        typer.Option(metavar="HOST[:PORT]", help="Where a namenode will run. Repeat for shadows."),
    ],
) -> None:
    """Make a new cluster's CA, token and bundles, or change its list of namenodes.

    Set DFS_DATABASE to a PostgreSQL URL for the namenodes to share. One alone can do without.
    """
    from deploy.hosts import bundles
    from deploy.settings import PORTS, parse_address
    from dfs.runtime import certificates
    from dfs.runtime.sockets import join_address

    addresses = (join_address(h, p or PORTS["namenode"]) for h, p in map(parse_address, namenode))
    urls = [f"https://{address}" for address in dict.fromkeys(addresses)]
    if existed := (folder / bundles.JOIN_FILE).exists():
        bundle = bundles.read(folder / bundles.JOIN_FILE)
    elif (folder / bundles.CLIENT_FILE).exists():
        raise AlreadyExists(
            f"{folder} is a cluster's, but has no {bundles.JOIN_FILE}; put that back, "
            "or choose another folder for a new cluster"
        )
    else:
        bundle = bundles.Bundle("", bundles.new_token(), *certificates.make_authority())
    database = os.environ.get("DFS_DATABASE", "").strip() or bundle.database
    if len(urls) > 1 and not database.startswith("postgres"):  # Or each would be active.
        raise InvalidArgument(
            "namenodes must share a database; set DFS_DATABASE to a PostgreSQL URL"
        )
    bundles.write(folder, replace(bundle, url=",".join(urls), database=database))
    note(f"{'Kept the' if existed else 'Made a'} CA and token in {folder}. Keep it private.")
    note(f"On each host: dfs hosts join {bundles.JOIN_FILE}")
    note(f"For each user: dfs connect {bundles.CLIENT_FILE}")


@hosts.command()
def join(
    bundle: Annotated[Path, typer.Argument(help="join.toml, or - to read it from stdin.")],
    role: Annotated[
        list[NodeRole] | None,
        typer.Option(help="Repeat for several. Default: chunkserver and worker."),
    ] = None,
    rack: Annotated[str | None, typer.Option(help="The rack that it stands in.")] = None,
    address: Annotated[
        str | None, typer.Option(help="Where others reach it. Default: on the way to a namenode.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: its host name.")] = None,
    data: Annotated[Path | None, typer.Option(help="Default: /var/lib/cairn.")] = None,
    config: Annotated[
        Path | None, typer.Option(envvar="DFS_CONFIG", help="Default: /etc/cairn/cairn.toml.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="Whom the nodes and all jobs run as. Default: cairn.")
    ] = None,
    use_systemd: Annotated[
        bool, typer.Option("--systemd/--no-systemd", help="Start the nodes, or leave that to you.")
    ] = True,
    force: Annotated[
        bool,
        typer.Option("--force", help="Take a changed CA, or a token that the cluster refuses."),
    ] = False,
) -> None:
    """Make this machine a host and start its nodes, or renew its token and certificate."""
    from deploy import settings
    from deploy.hosts import bundles, joining, systemd

    config = (config or settings.DEFAULT_FILE).absolute()
    wishes = joining.Wishes([r.value for r in role or []], name, address, rack, data, force)
    host = joining.Joining(bundles.read(bundle), config, wishes)
    user = user or systemd.user_of(config.parent) or (joining.DEFAULT_USER if use_systemd else "")
    if user and os.geteuid():
        raise AccessDenied(
            f"setting nodes up to run as {user} takes root; use sudo, or --no-systemd"
        )
    if user and not re.fullmatch(r"[a-z_][a-z0-9_-]{0,30}", user):
        raise InvalidArgument(f"{user!r} is not a user's name")
    if (silence := host.check()) and "namenode" not in host.roles:
        note(f"Warning: {silence}. The nodes will keep trying.")
    os.umask(0o022)  # The nodes' user must be able to enter the folders that are made.
    if use_systemd:
        systemd.add_user(user)
        systemd.check_can_run(user)
        systemd.start(host.write(user))
    else:
        host.write(user)
    nodes = ", ".join(node["id"] for node in host.nodes.values())
    note(f"Joined at {host.address}, in {host.values['rack']}: {nodes}.")
    for one in () if use_systemd else host.roles:
        note(f"Run: dfs serve {one} --config {config}")
    if host.needs_restart:
        note("Its settings changed. Restart the nodes that were running.")


@hosts.command()
def rotate(
    folder: Folder,
    finish: Annotated[bool, typer.Option("--finish", help="Drop the old token.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Finish without asking whether all nodes are ready.")
    ] = False,
) -> None:
    """Change the token while the cluster runs: add a new one, then with --finish drop the old."""
    from cli.cluster.doctor import without_token
    from deploy.hosts import bundles

    bundle = bundles.read(folder / bundles.JOIN_FILE)
    newest, _, old = bundle.token.partition(",")
    if finish and not old:
        raise InvalidArgument(f"there is no old token; begin with `dfs hosts rotate {folder}`")
    if finish and not force and (behind := without_token(bundle.target(), newest)):
        raise Unavailable(
            f"{', '.join(behind)}: no sign of the new token; "
            "run `dfs hosts join` there, or finish with --force"
        )
    token = newest if finish else bundle.token if old else f"{bundles.new_token()},{newest}"
    bundles.write(folder, replace(bundle, token=token))
    if finish:
        note("The old token is out of the bundles. It works until each host has joined again.")
    else:
        note("The bundles hold a new token and the old. Have each host join again, and each user")
        note(f"connect again. Then run: dfs hosts rotate {folder} --finish")


@commands.command(rich_help_panel=PANEL)
def connect(
    bundle: Annotated[Path, typer.Argument(help="client.toml, or - to read it from stdin.")],
    gateway: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="Send everything through the gateway here.")
    ] = "",
) -> None:
    """Point this user's commands and programs at a cluster on other hosts."""
    from deploy.hosts import bundles
    from deploy.settings import PORTS, parse_address
    from dfs.filesystem import FileSystem
    from dfs.protocol.messages.cluster import GetClusterStatus
    from dfs.runtime.disk import make_private_folder, write_private_file
    from dfs.runtime.sockets import join_address

    given = bundles.read(bundle)
    if gateway and "://" not in gateway:
        host, port = parse_address(gateway)
        gateway = f"https://{join_address(host, port or PORTS['gateway'])}"
    gateway = clean_urls(gateway)
    with FileSystem(given.target(gateway), wait_seconds=0) as fs:
        live = sum(server.state == "live" for server in fs.call(GetClusterStatus()).servers)
    make_private_folder(config_file().parent)
    write_private_file(config_file(), bundles.toml(given.for_clients() | {"gateway": gateway}))
    route = f" through {gateway}" if gateway else ""
    note(f"Connected to {given.url}{route}, which has {plural(live, 'live chunkserver')}.")
    for variable in ("DFS_URL", "DFS_HOME", "DFS_TOKEN"):
        if os.environ.get(variable):
            note(f"Warning: {variable} is set, and comes first; unset it.")


@commands.command(rich_help_panel=PANEL)
def disconnect() -> None:
    """Forget the cluster that `dfs connect` chose, and its token."""
    config_file().unlink(missing_ok=True)
    note("Commands now use the local cluster.")
