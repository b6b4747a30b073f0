"""Pointing a user's commands and programs at a cluster on other hosts."""

from deploy.hosts import bundles
from deploy.settings import PORTS, parse_address
from dfs.client.discovery import clean_urls, config_file
from dfs.filesystem import FileSystem
from dfs.runtime.disk import make_private_folder, write_private_file
from dfs.runtime.sockets import join_address


def gateway_url_of(gateway: str) -> str:
    """Turn `HOST[:PORT]` into the gateway's URL. A URL, or an empty string, is kept."""
    if gateway and "://" not in gateway:
        host, port = parse_address(gateway)
        gateway = f"https://{join_address(host, port or PORTS['gateway'])}"
    return clean_urls(gateway)


def connect_user(bundle: bundles.Bundle, gateway: str) -> int:
    """Store the bundle as this user's cluster, and return how many chunkservers are live in it.

    Nothing is stored unless the cluster answers.
    """
    with FileSystem(bundle.target(gateway), wait_seconds=0) as fs:
        live = sum(server.state == "live" for server in fs.admin.status().servers)
    make_private_folder(config_file().parent)
    write_private_file(config_file(), bundles.toml(bundle.for_clients() | {"gateway": gateway}))
    return live
