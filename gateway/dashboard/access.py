"""Letting a browser in without giving it the cluster's token.

Whoever has the token can ask for a ticket, which is good once and not for long. The page trades it
for a session key, keeps that in its origin's storage, and sends it in a header. No cookie is ever
set: a browser would send one to every port of the host, and with requests that other sites make.
All of this is kept in memory, so a key is worthless once the gateway that issued it has stopped.
"""

import hashlib
import secrets
from typing import Generic, TypeVar

import fastapi

from dfs.protocol.auth import Credentials, Principal, authenticate
from dfs.protocol.errors import AccessDenied
from dfs.protocol.ports import Clock, Host
from dfs.runtime.http_server import offered_credentials

T = TypeVar("T")

TICKET_SECONDS = 600.0
SESSION_SECONDS = 24 * 3600.0
MAX_PASSES = 1000
SESSION_HEADER = "cairn-session"


class SignedOut(AccessDenied):
    """The request has neither the token nor a live pass."""


class Passes(Generic[T]):
    """Random secrets, each of which stands for a value until it expires."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._issued: dict[bytes, tuple[float, T]] = {}  # By digest, so timing tells nothing.

    def issue(self, value: T) -> str:
        if len(self._issued) >= MAX_PASSES:
            del self._issued[next(iter(self._issued))]
        secret = secrets.token_urlsafe(24)
        self._issued[_digest(secret)] = self._clock.uptime() + self._seconds, value
        return secret

    def check(self, secret: str) -> T:
        found = self._issued.get(_digest(secret))
        if not found or found[0] <= self._clock.uptime():
            raise SignedOut("that link or session is used up or has expired; run `dfs ui` again")
        return found[1]

    def spend(self, secret: str) -> T:
        value = self.check(secret)
        del self._issued[_digest(secret)]
        return value


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


class Access:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._tickets = Passes[Credentials](host.clock, TICKET_SECONDS)
        self._sessions = Passes[Credentials](host.clock, SESSION_SECONDS)
        self.routes = fastapi.APIRouter(prefix="/api")
        self.routes.post("/tickets")(self._issue_ticket)
        self.routes.post("/session")(self._sign_in)
        self.routes.delete("/session")(self._sign_out)

    async def caller(self, request: fastapi.Request) -> Principal:
        """A session lasts only as long as the token that bought it."""
        key = request.headers.get(SESSION_HEADER)
        return self._holder(self._sessions.check(key) if key else offered_credentials(request))

    def _holder(self, offered: Credentials) -> Principal:
        try:
            return authenticate(offered, self._host.credentials.token)
        except AccessDenied as error:
            raise SignedOut(str(error)) from None

    async def _issue_ticket(self, request: fastapi.Request) -> str:
        """Not for a session, which could otherwise prolong itself for ever."""
        self._holder(offered := offered_credentials(request))
        return self._tickets.issue(offered)

    async def _sign_in(self, request: fastapi.Request) -> str:
        return self._sessions.issue(self._tickets.spend(request.headers.get("cairn-ticket", "")))

    async def _sign_out(self, request: fastapi.Request) -> None:
        self._sessions.spend(request.headers.get(SESSION_HEADER, ""))
