"""Making the secrets of a new cluster, which is the first step in putting one on hosts."""

from pathlib import Path

from msgspec.structs import replace

from deploy.hosts import bundles
from deploy.settings import PORTS, parse_address
from dfs.protocol.errors import AlreadyExists, InvalidArgument
from dfs.runtime import certificates
from dfs.runtime.sockets import join_address


def create_bundles(folder: Path, namenodes: list[str], database: str) -> bool:
    """Write a cluster's bundles into `folder`, and return whether the cluster is a new one.

    Bundles that are already there keep their CA and token, and their database unless one is given.
    """
    addresses = (join_address(h, p or PORTS["namenode"]) for h, p in map(parse_address, namenodes))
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
    database = database or bundle.database
    if len(urls) > 1 and not database.startswith("postgres"):  # Otherwise each would be active.
        raise InvalidArgument(
            "namenodes must share a database; set DFS_DATABASE to a PostgreSQL URL"
        )
    bundles.write(folder, replace(bundle, url=",".join(urls), database=database))
    return not existed
