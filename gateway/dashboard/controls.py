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
from gateway.core import HANDLE, Core, reply
from gateway.dashboard.cluster import verify_replicas

Action = Literal["kill", "pause", "start", "restart"]


def without_controls() -> fastapi.APIRouter:
    router = fastapi.APIRouter()

    @router.get("/nodes")
    async def nodes() -> None:
        return None

    return router


def routes(local: LocalCluster, core: Core) -> fastapi.APIRouter:
    router, events, damaging = fastapi.APIRouter(), core.host.events, asyncio.Lock()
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
        if node == core.host.name:
            raise InvalidArgument(f"{node} serves this page; use `dfs cluster` for it")
        local.check_names([node])
        events.emit(f"{action} ordered", "from the dashboard", server=node)
        for step in steps[action]:
            await asyncio.to_thread(step, [node])

    @router.post("/chunks/{handle}/damage")
    async def damage(handle: Annotated[str, HANDLE], server: str) -> None:
        local.check_names([server])
        async with damaging:  # Or two requests could each count on the other's victim.
            await _check_expendable(core, number := int(handle, 16), server)
            _flip_a_byte(ClusterFolder(local.home).nodes / server / replica_file(number))
        events.emit("byte flipped", "from the dashboard", chunk=number, on=server)

    return router


async def _check_expendable(core: Core, handle: int, server: str) -> None:
    """The namenode's word is not enough: it knows nothing of damage that nobody has read yet."""
    sound, chunk = await verify_replicas(core, handle), f"chunk {handle_name(handle)}"
    if not sound.pop(server, False):
        raise InvalidArgument(f"{server} has no good replica of {chunk} within reach")
    # With one replica wanted, any second one is about to be trimmed.
    if not any(sound.values()) or (await core.look(LocateChunk(handle))).replication < 2:
        raise InvalidArgument(f"{server} has the last good copy of {chunk}, so it is left alone")


def _flip_a_byte(replica: Path) -> None:
    """Behind the server's back, as a failing disk would."""
    try:
        with replica.open("r+b") as file:
            if not (first := file.read(1)):
                raise InvalidArgument("the replica is empty, so there is nothing to damage")
            os.pwrite(file.fileno(), bytes([first[0] ^ 0xFF]), 0)
    except FileNotFoundError:
        raise InvalidArgument("the replica is no longer there") from None
