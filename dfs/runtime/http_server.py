"""What the web applications of the namenode, the job master and the gateway have in common."""

import re

import fastapi
from starlette.types import ASGIApp, Receive, Scope, Send

from dfs.protocol.auth import Credentials, authenticate
from dfs.protocol.errors import AccessDenied, DfsError, NotFound, ProtocolError, Unavailable
from dfs.protocol.ports import Host
from dfs.protocol.requests import encode_reply, version_mismatch
from dfs.runtime.http_headers import (
    INTERNAL_ERROR_TYPE,
    INTERNAL_PREFIX,
    RELAY_HEADER,
    header_credentials,
)
from dfs.runtime.monitor import PATHS, Monitor

_STATUS = {AccessDenied: 403, NotFound: 404, ProtocolError: 400, Unavailable: 503, DfsError: 409}
_OLD_CALL = re.compile(rf"{INTERNAL_PREFIX}v(\d{{1,5}})/")


def with_node_pages(app: ASGIApp, host: Host, monitor: Monitor) -> ASGIApp:
    """Put what every node answers in front of an application.

    That is the monitor's pages, and an explanation for callers of protocol version 1, which sent
    their calls over HTTP.
    """

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        path, http = scope["path"], fastapi.Request(scope)
        answer: ASGIApp = app
        if path in PATHS and RELAY_HEADER not in http.headers:  # With it, it is for another node.
            query = scope["query_string"].decode("latin-1")
            page = await monitor.page(path, query, offered_credentials(http))
            answer = fastapi.Response(page.body, page.status, media_type=page.media_type)
        elif old_call := _OLD_CALL.match(path):
            try:
                authenticate(offered_credentials(http), host.credentials.token)
                answer = internal_error(version_mismatch(old_call[1]))
            except AccessDenied as error:
                answer = internal_error(error)
        await answer(scope, receive, send)

    return route


def internal_error(error: DfsError) -> fastapi.Response:
    """An error in the form that every release of Cairn can read."""
    return fastapi.Response(encode_reply(error), status_code(error), None, INTERNAL_ERROR_TYPE)


def status_code(error: DfsError) -> int:
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind))


def offered_credentials(http: fastapi.Request) -> Credentials:
    return header_credentials(lambda name: http.headers.get(name, ""))
