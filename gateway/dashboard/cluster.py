"""The dashboard's view of the cluster: servers, chunks, events, the log and the garbage queue."""

from typing import Annotated

import fastapi
from msgspec.structs import replace

from dfs.protocol.messages import cluster, survey
from dfs.protocol.messages.chunks import VerifyReplica
from dfs.protocol.messages.files import MAX_BATCH, LocateChunk
from dfs.protocol.tasks import gather_or_cancel, result_or_error
from gateway.core import HANDLE, Core, Number, reply, reply_with_handles

SURVEY_SECONDS = 9.0  # The first one judges every chunk. The page waits for ten.


def routes(core: Core) -> fastapi.APIRouter:
    router = fastapi.APIRouter()

    @router.get("/cluster")
    async def overview() -> fastapi.Response:
        status = await core.look(cluster.GetClusterStatus())
        chunks = await core.look(survey.Survey(), SURVEY_SECONDS)
        return reply_with_handles(
            {"now": core.host.clock.wall(), "status": status, "survey": chunks}
        )

    @router.get("/events")
    async def events(epoch: Number = 0, position: Number = 0) -> fastapi.Response:
        return reply_with_handles(await core.look(cluster.ReadEvents(epoch, position)))

    @router.get("/log")
    async def log(after: Number = 0) -> fastapi.Response:
        return reply_with_handles([_brief(line) for line in await _log_after(core, after)])

    @router.get("/garbage")
    async def garbage(after: Number = 0) -> fastapi.Response:
        entries = await core.look(cluster.ListHidden(after))
        return reply({"entries": entries, "more": len(entries) == MAX_BATCH})

    @router.post("/balance")
    async def balance() -> fastapi.Response:
        return reply(await core.client.call(cluster.Balance()))

    @router.get("/chunks/{handle}")
    async def story(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply_with_handles(await core.look(survey.ReadStory(int(handle, 16))))

    @router.get("/chunks/{handle}/log")
    async def logged(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply_with_handles(await core.look(survey.SearchLog(int(handle, 16))))

    @router.post("/chunks/{handle}/verify")
    async def verify(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply(await verify_replicas(core, int(handle, 16)))

    return router


async def verify_replicas(core: Core, handle: int) -> dict[str, bool]:
    """Have each replica that passes for good checked now, and say by server whether it is.

    A server that does not answer is left out.
    """
    chunk = await core.look(LocateChunk(handle))
    answers = await gather_or_cancel(
        *(
            result_or_error(core.client.call_server(p, VerifyReplica(handle)))
            for p in chunk.replicas
        )
    )
    return {
        peer.id: not answer.state.damaged
        and answer.state.version >= chunk.version
        and answer.state.length >= chunk.length
        for peer, answer in zip(chunk.replicas, answers, strict=True)
        if not isinstance(answer, OSError)
    }


async def _log_after(core: Core, after: int) -> list[cluster.LogLine]:
    """The namenode counts back from the end of its log, which may move on while we ask."""
    count = min(
        (await core.look(cluster.GetClusterStatus())).log_position.position - after, MAX_BATCH
    )
    lines = await core.look(cluster.ReadLog(count)) if count > 0 else []
    if lines and lines[0].position > after + 1 and count < MAX_BATCH:
        lines = await core.look(cluster.ReadLog(MAX_BATCH))
    return [line for line in lines if line.position > after]


def _brief(line: cluster.LogLine) -> cluster.LogLine:
    """A list, which could hold every chunk of an upload, is given by its length."""
    fields = line.change.items()
    return replace(line, change={k: len(v) if isinstance(v, list) else v for k, v in fields})
