"""A node's one port: where others find it, and the three ways to serve on it.

Each way brings TLS if the node has a certificate, the monitor's pages, and a count of the calls
under way, which a node waits for before it stops. Each serves until it is cancelled.
"""

import asyncio
import contextlib
import socket
import ssl
from typing import TYPE_CHECKING, Self

from dfs.protocol.channels import ChannelServer
from dfs.protocol.ports import Routes
from dfs.protocol.requests import Peer
from dfs.runtime import refusals, small_http, sockets, tls
from dfs.runtime.streams import SocketStream

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from dfs.runtime.host import NodeConfig
    from dfs.runtime.relay import Refusal

_GET = b"GET "


class Endpoint:
    def __init__(self, config: "NodeConfig") -> None:
        self._config = config
        self._listener = sockets.listen(config.port, config.bind)
        port = config.advertise_port or self._listener.getsockname()[1]
        self.address = sockets.join_address(config.advertise, port)
        self.url = f"{'https' if self._context() else 'http'}://{self.address}"
        self.peer = Peer(config.id, self.address, config.rack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    async def serve_channels(self, server: ChannelServer) -> None:
        """Answer calls over framed TCP."""
        monitor = self._config.monitor
        server.around = monitor.call

        async def serve(stream: SocketStream) -> None:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(tls.GREETING_SECONDS):
                    is_http = await stream.peek(len(_GET)) == _GET
                await (small_http.answer_get(stream, monitor) if is_http else server.serve(stream))

        await tls.serve_streams(self._listener, serve, self._context, self._refuse)

    async def serve_calls(self, routes: Routes) -> None:
        """Answer calls over HTTP."""
        # Here and below, so that chunkservers and workers never load FastAPI.
        from dfs.runtime.http_connections import serve_app
        from dfs.runtime.http_server import make_app, monitored

        config = self._config
        app = make_app(routes, lambda: config.credentials.token, config.monitor.call)
        await serve_app(
            self._listener, monitored(app, config.monitor), self._context, refuse=self._refuse
        )

    async def serve_gateway(self, app: "ASGIApp", refuse: "Refusal | None" = None) -> None:
        """Serve a web application, which checks the token for itself, and relay for clients."""
        from dfs.runtime.http_connections import serve_app
        from dfs.runtime.http_server import monitored
        from dfs.runtime.relay import Relayer

        relayer = Relayer(self._config)
        app = monitored(relayer.before(app, refuse), self._config.monitor)
        await serve_app(self._listener, app, self._context, relayer.pass_stream, self._refuse)

    async def _refuse(self, connection: socket.socket) -> None:
        await refusals.refuse(connection, self._config)

    def _context(self) -> ssl.SSLContext | None:
        return self._config.keys.context
