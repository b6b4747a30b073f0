"""The dashboard as one application: its routes under /api, and the files of its page."""

from pathlib import Path

import fastapi
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from deploy.local.cluster import LocalCluster
from dfs.protocol.errors import InvalidArgument, as_dfs_error
from dfs.runtime.http_server import status_code
from gateway.context import GatewayContext
from gateway.dashboard import cluster, controls, jobs
from gateway.dashboard.access import DashboardAccess
from gateway.dashboard.files import FileRoutes
from gateway.dashboard.replies import reply
from gateway.expiring_secrets import SignedOut


def make_dashboard(context: GatewayContext, local: LocalCluster | None) -> fastapi.FastAPI:
    """Put the routes together. Only a `local` cluster gets the controls that break things."""
    app = fastapi.FastAPI(openapi_url=None)
    access, files = DashboardAccess(context.host), FileRoutes(context)
    nodes = controls.routes(local, context) if local else controls.without_controls()
    app.include_router(access.routes)
    for routes in (cluster.routes(context), files.routes, jobs.routes(context), nodes):
        app.include_router(routes, prefix="/api", dependencies=[fastapi.Depends(access.caller)])
    app.get("/download/{ticket}")(files.download)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    for kind in (OSError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _error_reply)
    return app


async def _error_reply(request: fastapi.Request, error: Exception) -> fastapi.Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InvalidArgument(f"{first['loc'][-1]}: {first['msg']}")
    if not isinstance(error, OSError):
        error = InvalidArgument("the request was cut short")
    error = as_dfs_error(error)
    return reply(error.failure(), 401 if isinstance(error, SignedOut) else status_code(error))
