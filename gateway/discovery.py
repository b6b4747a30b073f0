"""Finding a cluster's gateway from outside. Commands use this, so it imports no web framework."""

from deploy.local.cluster import LocalCluster
from dfs.client.discovery import ClientConfig, home
from dfs.filesystem import FileSystem
from dfs.protocol.errors import NoCluster

SERVICE = "gateway"  # The name under which the namenode knows the gateway's URL.


def gateway_url(target: ClientConfig) -> str:
    """Find the URL of a cluster's gateway, or say how to start one."""
    if target.is_local:
        return local_gateway_url(LocalCluster(home()))
    if target.gateway:
        return target.gateway
    with FileSystem(target) as fs:
        if url := fs.cluster_info.services.get(SERVICE):
            return url
    raise NoCluster(f"{target.url} has no gateway; start one with `dfs serve gateway`")


def local_gateway_url(local: LocalCluster) -> str:
    if not local.config().gateway:
        raise NoCluster("the cluster has no gateway; stop it, then `dfs cluster up --gateway`")
    if not (url := local.report().gateway_url):
        raise NoCluster("the gateway is down; start it with `dfs cluster start gw1`")
    return url
