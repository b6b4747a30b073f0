"""The dashboard's view of the cluster: servers, chunks, events, the log and the garbage queue."""

from typing import Annotated

import fastapi
from msgspec.structs import replace

from dfs.protocol.messages import cluster, survey
from dfs.protocol.messages.chunks import VerifyReplica
from dfs.protocol.messages.files import MAX_BATCH, LocateChunk
from dfs.protocol.tasks import gather_or_cancel, result_or_error
from gateway.context import GatewayContext
from gateway.dashboard.replies import HANDLE, Number, reply, reply_with_handles

SURVEY_SECONDS = 9.0  # The first survey judges every chunk. The page itself waits for 10 s.


def routes(context: GatewayContext) -> fastapi.APIRouter:
    router = fastapi.APIRouter()

    @router.get("/cluster")
    async def overview() -> fastapi.Response:
        status = await context.ask_once(cluster.GetClusterStatus())
        chunks = await context.ask_once(survey.Survey(), SURVEY_SECONDS)
        return reply_with_handles(
            {"now": context.host.clock.wall(), "status": status, "survey": chunks}
        )

    @router.get("/events")
    async def events(epoch: Number = 0, position: Number = 0) -> fastapi.Response:
        return reply_with_handles(await context.ask_once(cluster.ReadEvents(epoch, position)))

    @router.get("/log")
    async def log(after: Number = 0) -> fastapi.Response:
        return reply_with_handles([_brief(line) for line in await _log_after(context, after)])

    @router.get("/garbage")
    async def garbage(after: Number = 0) -> fastapi.Response:
        entries = await context.ask_once(cluster.ListHidden(after))
        return reply({"entries": entries, "more": len(entries) == MAX_BATCH})

    @router.post("/balance")
    async def balance() -> fastapi.Response:
        return reply(await context.client.call(cluster.Balance()))

    @router.get("/chunks/{handle}")
    async def story(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply_with_handles(await context.ask_once(survey.ReadStory(int(handle, 16))))

    @router.get("/chunks/{handle}/log")
    async def logged(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply_with_handles(await context.ask_once(survey.SearchLog(int(handle, 16))))

    @router.post("/chunks/{handle}/verify")
    async def verify(handle: Annotated[str, HANDLE]) -> fastapi.Response:
        return reply(await verify_replicas(context, int(handle, 16)))

    return router


async def verify_replicas(context: GatewayContext, handle: int) -> dict[str, bool]:
    """Have a chunk's replicas checked against their checksums, and say by server which are good.

    Replicas that are already known to be bad are left out, and so are servers that do not answer.
    """
    chunk = await context.ask_once(LocateChunk(handle))
    answers = await gather_or_cancel(
        *(
            result_or_error(context.client.call_server(p, VerifyReplica(handle)))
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


async def _log_after(context: GatewayContext, after: int) -> list[cluster.LogLine]:
    """Read the log's entries after a position.

    The namenode counts back from the end of its log, which may move on while we ask.
    """
    count = min(
        (await context.ask_once(cluster.GetClusterStatus())).log_position.position - after,
        MAX_BATCH,
    )
    lines = await context.ask_once(cluster.ReadLog(count)) if count > 0 else []
    if lines and lines[0].position > after + 1 and count < MAX_BATCH:
        lines = await context.ask_once(cluster.ReadLog(MAX_BATCH))
    return [line for line in lines if line.position > after]


def _brief(line: cluster.LogLine) -> cluster.LogLine:
    """Replace each list in a log entry by its length, as one can hold every chunk of an upload."""
    fields = line.change.items()
    return replace(line, change={k: len(v) if isinstance(v, list) else v for k, v in fields})
