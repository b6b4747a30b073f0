"""Serving control calls with FastAPI: check the token, decode, call, encode."""

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

import fastapi
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from dfs.protocol.auth import Credentials, authenticate
from dfs.protocol.errors import AccessDenied, DfsError, NotFound, ProtocolError, Unavailable
from dfs.protocol.frames import MAX_BODY_BYTES
from dfs.protocol.ports import Routes
from dfs.protocol.requests import decode, encode_reply, request_decoder, tag_of, version_mismatch
from dfs.runtime import monitor
from dfs.runtime.network import CALL_PATH, MEDIA_TYPE, RELAY_HEADER, header_credentials

_STATUS = {AccessDenied: 403, NotFound: 404, ProtocolError: 400, Unavailable: 503, DfsError: 409}

Answer = Callable[[fastapi.Request], Awaitable[fastapi.Response]]


def make_app(
    routes: Routes,
    token: Callable[[], str],
    around: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext,
) -> fastapi.FastAPI:
    """`around` surrounds each call, given its name, and may turn it away."""
    requests = request_decoder(routes)

    async def call(http: fastapi.Request) -> fastapi.Response:
        caller = authenticate(offered_credentials(http), token())
        check_version(http.scope["path"])
        request = decode(await read_body(http), requests)
        with around(tag_of(request)):
            return _response(await routes[type(request)](request, caller), 200)

    return answering(call)


def answering(answer: Answer) -> fastapi.FastAPI:
    """An application with one route, whose errors go back as a call's do."""

    async def explained(http: fastapi.Request) -> fastapi.Response:
        try:
            return await answer(http)
        except DfsError as error:
            return _response(error, status_code(error))
        except ClientDisconnect:
            return fastapi.Response(status_code=400)
        except Exception as bug:
            logging.getLogger("cairn").exception("a call failed")
            return _response(DfsError(f"the server failed with {bug!r}; see its log"), 500)

    app = fastapi.FastAPI(openapi_url=None)
    app.add_route("/{anything:path}", explained, methods=["GET", "POST"])
    return app


def monitored(app: ASGIApp, watched: monitor.Monitor) -> ASGIApp:
    """Put the monitor's pages in front of an application."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in monitor.PATHS:
            return await app(scope, receive, send)
        http = fastapi.Request(scope)
        if RELAY_HEADER in http.headers:  # It is for another node.
            return await app(scope, receive, send)
        query = scope["query_string"].decode("latin-1")
        page = await watched.page(scope["path"], query, offered_credentials(http))
        response = fastapi.Response(page.body, page.status, media_type=page.media_type)
        return await response(scope, receive, send)

    return route


def check_version(path: str) -> None:
    if not path.startswith(f"{CALL_PATH}/"):
        other = re.match(r"/cairn/v(\d{1,5})/", path)
        raise version_mismatch(other[1]) if other else ProtocolError("no such call")


def status_code(error: DfsError) -> int:
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind))


def offered_credentials(http: fastapi.Request) -> Credentials:
    return header_credentials(lambda name: http.headers.get(name, ""))


async def read_body(http: fastapi.Request) -> bytes:
    declared = http.headers.get("content-length")
    if declared is None or int(declared) > MAX_BODY_BYTES:
        raise ProtocolError(f"a request must state a length of at most {MAX_BODY_BYTES} bytes")
    return await http.body()


def _response(outcome: object, status: int) -> fastapi.Response:
    return fastapi.Response(encode_reply(outcome), status, media_type=MEDIA_TYPE)
