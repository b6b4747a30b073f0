"""Who is calling. Four things open WebHDFS, each as `delegation=` or in `Authorization`:

- the cluster's token;
- a token that `dfs token --hadoop` signed with it;
- a token signed for one operation on one path, which is what a redirect carries;
- a token from GETDELEGATIONTOKEN. It is kept in memory, which is what lets it be cancelled.
"""

import base64
import contextlib
import hashlib

from dfs.protocol.auth import MAX_USER_CHARS, Credentials, authenticate
from dfs.protocol.errors import AccessDenied
from dfs.runtime.http_server import offered_credentials
from gateway.core import Core
from gateway.dashboard.access import Passes
from gateway.webhdfs.call import Call, invalid
from gateway.webhdfs.errors import NotAuthenticated
from gateway.webhdfs.tokens import Claim, Token

# fsspec appends through one redirect for as long as its file is open.
REDIRECT_SECONDS = 24 * 3600
DELEGATION_SECONDS = 7 * 24 * 3600


class Delegations:
    def __init__(self, core: Core) -> None:
        self._host = core.host
        self._issued = Passes[Token](core.host.clock, DELEGATION_SECONDS)

    def user(self, call: Call) -> str:
        offered = _offered(call)
        if holder := self._holder(offered):
            return holder
        if token := Token.parse(offered.token):
            if claim := self._claim(token):
                # A redirect's token is not good for a first step, which would get it a new one.
                if not claim.scope or (claim.scope == _scope(call) and call.flag("data")):
                    return claim.user
            elif holder := self._holder(Credentials(_text(token.password), offered.user)):
                return holder
        problem = "the token is wrong or has expired" if offered.token else "a token is needed"
        raise NotAuthenticated(
            f"{problem}; pass what `dfs token` prints as delegation=, or for Hadoop and Spark set "
            "HADOOP_TOKEN_FILE_LOCATION to a file from `dfs token --hadoop FILE`"
        )

    async def issue(self, call: Call) -> object:
        """Not for a delegation token, which could otherwise prolong itself for ever."""
        if not self._holder(_offered(call)):
            raise AccessDenied("only the cluster's own token can get a delegation token")
        signed = _signed(call, "", DELEGATION_SECONDS)
        token = Token(signed.identifier, self._issued.issue(signed).encode())
        base = call.http.base_url
        return {"Token": {"urlString": token.addressed(base.scheme, base.netloc).url_string()}}

    async def renew(self, call: Call) -> object:
        """A token has its whole life from the start, so this only says when that ends."""
        if not (claim := self._claim(_subject(call))):
            raise AccessDenied("that delegation token is unknown, cancelled or expired")
        return {"long": claim.expires_ms}

    async def cancel(self, call: Call) -> None:
        try:
            self._issued.spend(_text(_subject(call).password))
        except AccessDenied:
            raise AccessDenied("only a token from GETDELEGATIONTOKEN can be cancelled") from None

    def _holder(self, offered: Credentials) -> str | None:
        try:
            principal = authenticate(offered, self._host.credentials.token)
        except AccessDenied:
            return None
        return principal.user or self._host.credentials.user

    def _claim(self, token: Token) -> Claim | None:
        with contextlib.suppress(AccessDenied):
            token = self._issued.check(_text(token.password))
        if not token.is_signed_with(self._host.credentials.token):
            return None
        claim = Claim.decode(token.identifier)
        return claim if self._host.clock.wall() * 1000 < claim.expires_ms else None


def second_step(call: Call) -> str:
    """Where to send the data or fetch it. fsspec adds no credentials to this URL."""
    token = _signed(call, _scope(call), REDIRECT_SECONDS)
    return call.url(delegation=token.url_string(), data="true")


def _signed(call: Call, scope: str, seconds: int) -> Token:
    host = call.core.host
    claim = Claim(call.user, scope, int((host.clock.wall() + seconds) * 1000))
    return Token.signed(claim, host.credentials.token)


def _scope(call: Call) -> str:
    return hashlib.sha256(f"{call.op!a} {call.path}".encode()).hexdigest()[:32]


def _offered(call: Call) -> Credentials:
    header = offered_credentials(call.http)
    token, user = header.token, header.user
    if token.startswith("Basic "):
        with contextlib.suppress(ValueError):
            user, _, token = _text(base64.b64decode(token.removeprefix("Basic "))).partition(":")
    user = call.text("doas") or call.text("user.name") or user
    return Credentials(call.text("delegation") or token, user[:MAX_USER_CHARS])


def _subject(call: Call) -> Token:
    if not (token := Token.parse(call.text("token"))):
        raise invalid("token", "is not a delegation token")
    return token


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
