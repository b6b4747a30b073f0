"""Jobs in the dashboard: the job master's own answers, as JSON."""

import asyncio
from typing import TypeVar

import fastapi

from dfs.protocol.errors import Unavailable
from dfs.protocol.requests import Request
from gateway.context import POLL_TIMEOUT_SECONDS, GatewayContext
from gateway.dashboard.replies import reply
from mapreduce.protocol import messages
from mapreduce.protocol.master_link import JobMasterLink

T = TypeVar("T")


def routes(context: GatewayContext) -> fastapi.APIRouter:
    router, master = fastapi.APIRouter(prefix="/jobs"), JobMasterLink(context.client)

    async def ask(request: Request[T]) -> fastapi.Response:
        try:
            async with asyncio.timeout(POLL_TIMEOUT_SECONDS):
                return reply(await master.call(request, patience_seconds=0))
        except TimeoutError:
            raise Unavailable("the job master does not answer") from None

    @router.get("")
    async def jobs() -> fastapi.Response:
        return await ask(messages.ListJobs())

    @router.get("/{job}")
    async def status(job: str) -> fastapi.Response:
        return await ask(messages.WatchJob(job, with_attempts=True))

    @router.get("/{job}/logs")
    async def logs(job: str) -> fastapi.Response:
        return await ask(messages.ReadJobLogs(job))

    return router
