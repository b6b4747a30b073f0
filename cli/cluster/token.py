"""`dfs token`."""

import contextlib
import socket
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from cli.cluster import PANEL
from cli.shared.output import note
from dfs.client.discovery import discover, home
from dfs.protocol.errors import InvalidArgument, NoCluster

commands = typer.Typer()


@commands.command(rich_help_panel=PANEL)
def token(
    hadoop: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            dir_okay=False,
            help="Write a token file for Hadoop and Spark instead, and print their webhdfs:// URL.",
        ),
    ] = None,
    gateway: Annotated[
        str | None,
        typer.Option(metavar="URL", help="With --hadoop: the gateway as they reach it."),
    ] = None,
) -> None:
    """Print the cluster's token. Whoever has it can read all files and run code on the cluster."""
    from deploy.local.cluster import LocalCluster

    if hadoop:
        return _write_for_hadoop(hadoop, gateway)
    if gateway:
        raise typer.BadParameter("it goes with --hadoop FILE", param_hint="--gateway")
    try:
        return print(discover().credentials.token)
    except NoCluster:
        return print(LocalCluster(home()).token())


def _write_for_hadoop(file: Path, gateway: str | None) -> None:
    from dfs.runtime.disk import write_private_file
    from gateway.dashboard.sign_in import gateway_url
    from gateway.webhdfs.tokens import Claim, Token, token_file

    target = discover()
    scheme, host, port = _parts(gateway or gateway_url(target))
    signed = Token.signed(Claim(target.credentials.user), target.credentials.token)
    tokens = [signed.addressed(scheme, f"{name}:{port}") for name in _names(host)]
    if not file.parent.is_dir():
        raise InvalidArgument(f"{file.parent}: no such local folder")
    write_private_file(file, token_file(tokens))
    protocol = "swebhdfs" if scheme == "https" else "webhdfs"
    print(f"{protocol}://[{host}]:{port}" if ":" in host else f"{protocol}://{host}:{port}")
    note(f"Set HADOOP_TOKEN_FILE_LOCATION to {file.absolute()}. It gives access to every file.")


def _parts(url: str) -> tuple[str, str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port:
            return parts.scheme, parts.hostname, parts.port
    raise InvalidArgument("the gateway's URL must be like http://127.0.0.1:7871, with its port")


def _names(host: str) -> list[str]:
    """Hadoop looks a token up by the server's address or, if so configured, by its name."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InvalidArgument(f"{host}: no such host; name the gateway with --gateway") from None
    return sorted({host, *(str(address[0]) for *_, address in found)})
