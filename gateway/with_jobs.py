"""What `dfs serve gateway` runs: the gateway, with jobs and the local cluster plugged in."""

import functools

from deploy.local.cluster import LocalCluster
from deploy.local.folder import ClusterFolder
from dfs.client.discovery import home
from dfs.runtime.host import NodeConfig
from gateway import process
from gateway.dashboard import controls, jobs


async def serve(config: NodeConfig) -> None:
    is_local = config.dir == ClusterFolder(home()).nodes / config.id
    nodes = functools.partial(controls.routes, LocalCluster(home())) if is_local else controls.none
    await process.serve(config, [jobs.routes, nodes])
