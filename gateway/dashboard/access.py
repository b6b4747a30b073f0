"""Letting a browser in without giving it the cluster's token.

Whoever has the token can ask for a ticket, which is good once and not for long. The page trades it
for a session key, keeps that in its origin's storage, and sends it in a header. No cookie is ever
set: a browser would send one to every port of the host, and with requests that other sites make.
All of this is kept in memory, so a key is worthless once the gateway that issued it has stopped.
"""

import fastapi

from dfs.protocol.auth import Credentials, Principal, authenticate
from dfs.protocol.errors import AccessDenied
from dfs.protocol.ports import Host
from dfs.runtime.http_server import offered_credentials
from gateway.expiring_secrets import ExpiringSecrets, SignedOut

TICKET_SECONDS = 600.0
SESSION_SECONDS = 24 * 3600.0
SESSION_HEADER = "cairn-session"


class DashboardAccess:
    """The routes that sign a browser in and out, and the check that guards all the others."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._tickets = ExpiringSecrets[Credentials](host.clock, TICKET_SECONDS)
        self._sessions = ExpiringSecrets[Credentials](host.clock, SESSION_SECONDS)
        self.routes = fastapi.APIRouter(prefix="/api")
        self.routes.post("/tickets")(self._issue_ticket)
        self.routes.post("/session")(self._sign_in)
        self.routes.delete("/session")(self._sign_out)

    async def caller(self, request: fastapi.Request) -> Principal:
        """Say who made a request, from its session or else its token.

        A session is good only as long as the token with which it was obtained.
        """
        key = request.headers.get(SESSION_HEADER)
        return self._authenticate(
            self._sessions.check(key) if key else offered_credentials(request)
        )

    def _authenticate(self, offered: Credentials) -> Principal:
        try:
            return authenticate(offered, self._host.credentials.token)
        except AccessDenied as error:
            raise SignedOut(str(error)) from None

    async def _issue_ticket(self, request: fastapi.Request) -> str:
        """Give a ticket to a holder of the token. A session cannot get one to renew itself."""
        self._authenticate(offered := offered_credentials(request))
        return self._tickets.issue(offered)

    async def _sign_in(self, request: fastapi.Request) -> str:
        return self._sessions.issue(self._tickets.spend(request.headers.get("cairn-ticket", "")))

    async def _sign_out(self, request: fastapi.Request) -> None:
        self._sessions.spend(request.headers.get(SESSION_HEADER, ""))
