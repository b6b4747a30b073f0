"""Getting from the gateway a link that signs a browser in to the dashboard.

This is the caller's side of `access.py`. It runs in `dfs ui` and in demos, not in the gateway.
"""

import asyncio
from http import HTTPStatus

import msgspec

from deploy.local.cluster import LocalCluster
from dfs.client.discovery import user_name
from dfs.client.loop_thread import LoopThread
from dfs.protocol.auth import Credentials
from dfs.protocol.errors import DfsError, NoCluster, Unreachable
from dfs.runtime import http_client
from gateway.dashboard.browser import open_link
from gateway.discovery import local_gateway_url

ASK_SECONDS = 30.0


def open_dashboard(local: LocalCluster) -> str:
    """Open a browser, if there is one, and return a link that signs in another."""
    url, credentials = local_gateway_url(local), Credentials(local.token(), user_name())
    open_link(sign_in_link(url, credentials))
    return sign_in_link(url, credentials)


def sign_in_link(url: str, credentials: Credentials, ca: str = "") -> str:
    """Ask the gateway for a ticket, and return a link that works once.

    The ticket follows the #, so that the browser puts it in no request line.
    """
    asking = http_client.request(
        "POST", url, "/api/tickets", credentials, ca=ca, timeout_seconds=ASK_SECONDS
    )
    loop = LoopThread()  # The caller's own thread may be running a loop already.
    try:
        reply = loop.run(asking)
    except Unreachable as error:
        raise NoCluster(f"no gateway answers: {error}; see `dfs cluster status`") from None
    finally:
        loop.close(asyncio.sleep(0))
    if reply.status_code == HTTPStatus.UNAUTHORIZED:
        raise DfsError(f"the gateway at {url} refused the token; set DFS_TOKEN to the cluster's")
    if reply.status_code != HTTPStatus.OK:
        raise DfsError(f"{url} answered with HTTP {reply.status_code}, not as a running gateway")
    return f"{url}/#ticket={msgspec.json.decode(reply.content)}"
