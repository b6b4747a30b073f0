"""`dfs ui`: open the dashboard, signed in."""

from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cli.terminal import connect, note
from dfs.client.discovery import ClientConfig, discover, home, user_name
from dfs.protocol.auth import Credentials
from dfs.protocol.errors import DfsError, NoCluster, Unreachable

if TYPE_CHECKING:
    from deploy.local.cluster import LocalCluster

commands = typer.Typer()
ASK_SECONDS = 30.0


@commands.command(rich_help_panel="Cluster")
def ui(
    browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open it, or only print the link.")
    ] = True,
) -> None:
    """Open the dashboard in a browser, and print a link that signs in one more."""
    from cli.browser import open_link

    target = discover()
    url = gateway_url(target)
    if browser:
        open_link(sign_in_link(url, target.credentials, target.ca))
    print(sign_in_link(url, target.credentials, target.ca))
    note("The link signs in one browser, within ten minutes. It gives access to every file.")


def gateway_url(target: ClientConfig) -> str:
    from deploy.local.cluster import LocalCluster
    from gateway.core import SERVICE

    if target.is_local:
        return _local_gateway(LocalCluster(home()))
    if target.gateway:
        return target.gateway
    with connect() as fs:
        if url := fs.cluster_info.services.get(SERVICE):
            return url
    raise NoCluster(f"{target.url} has no gateway; start one with `dfs serve gateway`")


def open_dashboard(local: "LocalCluster") -> str:
    """Open a browser, if there is one, and return a link that signs in another."""
    from cli.browser import open_link

    url, credentials = _local_gateway(local), Credentials(local.token(), user_name())
    open_link(sign_in_link(url, credentials))
    return sign_in_link(url, credentials)


def sign_in_link(url: str, credentials: Credentials, ca: str = "") -> str:
    """The ticket follows the #, so that it is in no request line."""
    from dfs.client.loop_thread import LoopThread
    from dfs.runtime.network import RealNetwork, credential_headers

    network, background = RealNetwork(ca), LoopThread()
    try:
        headers = credential_headers(credentials)
        reply = background.run(network.exchange(url, "/api/tickets", b"{}", headers, ASK_SECONDS))
    except Unreachable as error:
        raise NoCluster(f"no gateway answers: {error}; see `dfs cluster status`") from None
    finally:
        background.close(network.close())
    if reply.status == HTTPStatus.UNAUTHORIZED:
        raise DfsError(f"the gateway at {url} refused the token; set DFS_TOKEN to the cluster's")
    if reply.status != HTTPStatus.OK:
        raise DfsError(f"{url} answered with HTTP {reply.status}, not as a running gateway")
    return f"{url}/#ticket={msgspec.json.decode(reply.body)}"


def _local_gateway(local: "LocalCluster") -> str:
    if not local.config().gateway:
        raise NoCluster("the cluster has no gateway; stop it, then `dfs cluster up --gateway`")
    if not (url := local.report().gateway_url):
        raise NoCluster("the gateway is down; start it with `dfs cluster start gw1`")
    return url
