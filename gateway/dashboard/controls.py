"""Breaking the local cluster from the dashboard. Any other gateway has none of these routes."""

import asyncio
import os
from pathlib import Path
from typing import Annotated, Literal

import fastapi

from deploy.local.cluster import LocalCluster
from deploy.local.folder import ClusterFolder
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import replica_file
from dfs.protocol.messages.files import LocateChunk
from gateway.context import GatewayContext
from gateway.dashboard.cluster import verify_replicas
from gateway.dashboard.replies import HANDLE, reply

Action = Literal["kill", "pause", "start", "restart"]


def without_controls() -> fastapi.APIRouter:
    """The route by which the page learns that this cluster has no controls."""
    router = fastapi.APIRouter()

    @router.get("/nodes")
    async def nodes() -> None:
        return None

    return router


def routes(local: LocalCluster, context: GatewayContext) -> fastapi.APIRouter:
    """The routes that kill, pause, start and add nodes, and that damage a replica."""
    router, events, damaging = fastapi.APIRouter(), context.host.events, asyncio.Lock()
    steps = {
        "kill": [local.kill],
        "pause": [local.pause],
        "start": [local.start],
        "restart": [local.kill, local.start],
    }

    @router.get("/nodes")
    async def nodes() -> fastapi.Response:
        return reply(local.report().nodes)

    @router.post("/nodes")
    async def add(rack: str | None = None) -> str:
        server = (await asyncio.to_thread(local.add, rack))[0]
        events.emit("server added", "from the dashboard", server=server)
        return server

    @router.post("/nodes/{node}/{action}")
    async def act(node: str, action: Action) -> None:
        if node == context.host.name:
            raise InvalidArgument(f"{node} serves this page; use `dfs cluster` for it")
        local.check_names([node])
        events.emit(f"{action} ordered", "from the dashboard", server=node)
        for step in steps[action]:
            await asyncio.to_thread(step, [node])

    @router.post("/chunks/{handle}/damage")
    async def damage(handle: Annotated[str, HANDLE], server: str) -> None:
        local.check_names([server])
        async with damaging:  # Two requests at once could damage the last two good replicas.
            await _check_expendable(context, number := int(handle, 16), server)
            _flip_a_byte(ClusterFolder(local.home).nodes / server / replica_file(number))
        events.emit("byte flipped", "from the dashboard", chunk=number, on=server)

    return router


async def _check_expendable(context: GatewayContext, handle: int, server: str) -> None:
    """Refuse to damage a replica unless another one passes its checksums right now.

    The namenode's word is not enough, since it knows nothing of damage that nobody has read yet.
    """
    sound, chunk = await verify_replicas(context, handle), f"chunk {handle_name(handle)}"
    if not sound.pop(server, False):
        raise InvalidArgument(f"{server} has no good replica of {chunk} within reach")
    # With one replica wanted, any second one is about to be trimmed.
    if not any(sound.values()) or (await context.ask_once(LocateChunk(handle))).replication < 2:
        raise InvalidArgument(f"{server} has the last good copy of {chunk}, so it is left alone")


def _flip_a_byte(replica: Path) -> None:
    """Damage a replica without its chunkserver's knowledge, as a failing disk would."""
    try:
        with replica.open("r+b") as file:
            if not (first := file.read(1)):
                raise InvalidArgument("the replica is empty, so there is nothing to damage")
            os.pwrite(file.fileno(), bytes([first[0] ^ 0xFF]), 0)
    except FileNotFoundError:
        raise InvalidArgument("the replica is no longer there") from None
