"""`dfs token`: the cluster's token, or a token file for Hadoop and Spark."""

from pathlib import Path
from typing import Annotated

import typer

from cli.cluster import PANEL
from cli.shared.output import note
from dfs.client.discovery import discover, home
from dfs.protocol.errors import NoCluster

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
        from gateway.webhdfs.token_file import write_token_file

        print(write_token_file(discover(), hadoop, gateway))
        place = hadoop.absolute()
        return note(f"Set HADOOP_TOKEN_FILE_LOCATION to {place}. It gives access to every file.")
    if gateway:
        raise typer.BadParameter("it goes with --hadoop FILE", param_hint="--gateway")
    try:
        return print(discover().credentials.token)
    except NoCluster:
        return print(LocalCluster(home()).token())
