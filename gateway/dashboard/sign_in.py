"""Finding the gateway, and getting from it a link that signs a browser in to the dashboard.

This is the caller's side of `access.py`. It runs in `dfs ui` and in demos, not in the gateway.
"""

from http import HTTPStatus

import msgspec

from deploy.local.cluster import LocalCluster
from dfs.client.discovery import ClientConfig, home, user_name
from dfs.filesystem import FileSystem
from dfs.protocol.auth import Credentials
from dfs.protocol.errors import DfsError, NoCluster, Unreachable
from gateway import SERVICE
from gateway.dashboard.browser import open_link

ASK_SECONDS = 30.0


def gateway_url(target: ClientConfig) -> str:
    """Find the URL of a cluster's gateway, or say how to start one."""
    if target.is_local:
        return _local_gateway(LocalCluster(home()))
    if target.gateway:
        return target.gateway
    with FileSystem(target) as fs:
        if url := fs.cluster_info.services.get(SERVICE):
            return url
    raise NoCluster(f"{target.url} has no gateway; start one with `dfs serve gateway`")


def open_dashboard(local: LocalCluster) -> str:
    """Open a browser, if there is one, and return a link that signs in another."""
    url, credentials = _local_gateway(local), Credentials(local.token(), user_name())
    open_link(sign_in_link(url, credentials))
    return sign_in_link(url, credentials)


def sign_in_link(url: str, credentials: Credentials, ca: str = "") -> str:
    """Ask the gateway for a ticket, and return a link that works once.

    The ticket follows the #, so that the browser puts it in no request line.
    """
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


def _local_gateway(local: LocalCluster) -> str:
    if not local.config().gateway:
        raise NoCluster("the cluster has no gateway; stop it, then `dfs cluster up --gateway`")
    if not (url := local.report().gateway_url):
        raise NoCluster("the gateway is down; start it with `dfs cluster start gw1`")
    return url
