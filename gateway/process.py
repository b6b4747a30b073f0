"""The gateway as a real process. It keeps nothing of the cluster's, so it can be killed at will.

Everything under /api needs the token or a session, and WebHDFS the token or a delegation. Only the
page's own files need neither.
"""

import asyncio
import contextlib
from pathlib import Path

import fastapi
import msgspec
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deploy.local.cluster import LocalCluster
from deploy.local.folder import ClusterFolder
from dfs.client.discovery import URL_FILE, home
from dfs.protocol import paths
from dfs.protocol.errors import DfsError, InvalidArgument, as_dfs_error
from dfs.protocol.messages.cluster import RegisterService
from dfs.protocol.tasks import gather_or_cancel, wait_for_event
from dfs.runtime.disk import write_private_file
from dfs.runtime.host import NodeConfig
from dfs.runtime.http_server import status_code
from gateway import SERVICE
from gateway.core import Core, reply
from gateway.dashboard import cluster, controls, jobs
from gateway.dashboard.access import Access, SignedOut
from gateway.dashboard.files import Files
from gateway.webhdfs.app import WebHdfs
from gateway.webhdfs.call import PREFIX
from gateway.webhdfs.errors import remote_exception

# Only our own scripts run, no string can become markup, and no other site can frame the page.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


def make_app(core: Core, local: LocalCluster | None) -> ASGIApp:
    app = fastapi.FastAPI(openapi_url=None)
    access, files, webhdfs = Access(core.host), Files(core), WebHdfs(core)
    nodes = controls.routes(local, core) if local else controls.without_controls()
    app.include_router(access.routes)
    for routes in (cluster.routes(core), files.routes, jobs.routes(core), nodes):
        app.include_router(routes, prefix="/api", dependencies=[fastapi.Depends(access.caller)])
    app.get("/download/{ticket}")(files.download)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "dashboard/static", html=True))
    for kind in (OSError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        await (webhdfs if paths.is_within(scope["path"], PREFIX) else app)(scope, receive, add)

    return with_headers


async def _explain(request: fastapi.Request, error: Exception) -> fastapi.Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InvalidArgument(f"{first['loc'][-1]}: {first['msg']}")
    if not isinstance(error, OSError):
        error = InvalidArgument("the request was cut short")
    error = as_dfs_error(error)
    return reply(error.failure(), 401 if isinstance(error, SignedOut) else status_code(error))


def _refuse(path: str, error: DfsError) -> fastapi.Response | None:
    """While stopping. HdfsCLI would take a plain 503 for a missing file."""
    if not paths.is_within(path, PREFIX):
        return None
    status, envelope = remote_exception(error)
    return fastapi.Response(msgspec.json.encode(envelope), status)


async def _announce_forever(core: Core, url: str) -> None:
    """Tell the namenode our URL, which it forgets when it restarts, and our events as they come."""
    events, position, news = core.host.events, 0, asyncio.Event()
    events.listeners.append(lambda _: news.set())
    while True:
        news.clear()
        reached, pause = events.position, core.host.timers.heartbeat_seconds
        with contextlib.suppress(DfsError):
            told = [event for event in events.since(position) if event.what != "waiting"]
            await core.look(RegisterService(SERVICE, url, told))
            position, pause = reached, core.host.timers.suspect_after_seconds
        await wait_for_event(news, pause)


async def serve(config: NodeConfig) -> None:
    core = Core(config.host(), config.namenode_url, config.dir)
    app = make_app(core, _local_cluster(config))
    with config.listen() as endpoint:
        url = endpoint.url
        write_private_file(config.dir / URL_FILE, url.encode())  # For when the namenode is down.
        core.host.events.emit("gateway started", url=url)
        config.ready()
        await gather_or_cancel(_announce_forever(core, url), endpoint.serve_gateway(app, _refuse))


def _local_cluster(config: NodeConfig) -> LocalCluster | None:
    """The local cluster that this gateway is a node of, if it is one of a local cluster's."""
    return LocalCluster(home()) if config.dir == ClusterFolder(home()).nodes / config.id else None
