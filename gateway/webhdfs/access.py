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
from gateway.context import GatewayContext
from gateway.expiring_secrets import ExpiringSecrets
from gateway.webhdfs.errors import NotAuthenticated
from gateway.webhdfs.request import WebHdfsRequest, invalid_parameter
from gateway.webhdfs.tokens import DelegationToken, TokenIdentifier

# fsspec appends through one redirect for as long as its file is open.
REDIRECT_SECONDS = 24 * 3600
DELEGATION_SECONDS = 7 * 24 * 3600


class Delegations:
    """Authenticates WebHDFS requests, and issues, renews and cancels delegation tokens."""

    def __init__(self, context: GatewayContext) -> None:
        self._host = context.host
        self._issued = ExpiringSecrets[DelegationToken](context.host.clock, DELEGATION_SECONDS)

    def user(self, request: WebHdfsRequest) -> str:
        """Say in whose name a request is made, or refuse it."""
        offered = _offered_credentials(request)
        if user := self._user_of_cluster_token(offered):
            return user
        if token := DelegationToken.parse(offered.token):
            if identifier := self._valid_identifier(token):
                # A redirect's token is not good for a first step, which would get it a new one.
                if not identifier.scope or (
                    identifier.scope == _scope(request) and request.flag("data")
                ):
                    return identifier.user
            elif user := self._user_of_cluster_token(
                Credentials(_text(token.password), offered.user)
            ):
                return user
        problem = "the token is wrong or has expired" if offered.token else "a token is needed"
        raise NotAuthenticated(
            f"{problem}; pass what `dfs token` prints as delegation=, or for Hadoop and Spark set "
            "HADOOP_TOKEN_FILE_LOCATION to a file from `dfs token --hadoop FILE`"
        )

    async def issue(self, request: WebHdfsRequest) -> object:
        """Give a delegation token to a holder of the cluster's token.

        A delegation token cannot get another, or it could prolong itself for ever.
        """
        if not self._user_of_cluster_token(_offered_credentials(request)):
            raise AccessDenied("only the cluster's own token can get a delegation token")
        signed = _sign_token(request, "", DELEGATION_SECONDS)
        token = DelegationToken(signed.identifier, self._issued.issue(signed).encode())
        base = request.http.base_url
        return {"Token": {"urlString": token.addressed(base.scheme, base.netloc).url_string()}}

    async def renew(self, request: WebHdfsRequest) -> object:
        """A token has its whole life from the start, so this only says when that ends."""
        if not (identifier := self._valid_identifier(_token_parameter(request))):
            raise AccessDenied("that delegation token is unknown, cancelled or expired")
        return {"long": identifier.expires_ms}

    async def cancel(self, request: WebHdfsRequest) -> None:
        try:
            self._issued.spend(_text(_token_parameter(request).password))
        except AccessDenied:
            raise AccessDenied("only a token from GETDELEGATIONTOKEN can be cancelled") from None

    def _user_of_cluster_token(self, offered: Credentials) -> str | None:
        """The caller's name, if what they offer is the cluster's own token."""
        try:
            principal = authenticate(offered, self._host.credentials.token)
        except AccessDenied:
            return None
        return principal.user or self._host.credentials.user

    def _valid_identifier(self, token: DelegationToken) -> TokenIdentifier | None:
        """What a delegation token says, if this cluster signed it and it has not expired."""
        with contextlib.suppress(AccessDenied):
            token = self._issued.check(_text(token.password))
        if not token.is_signed_with(self._host.credentials.token):
            return None
        identifier = TokenIdentifier.decode(token.identifier)
        return identifier if self._host.clock.wall() * 1000 < identifier.expires_ms else None


def redirect_url(request: WebHdfsRequest) -> str:
    """The URL at which the client is to send or fetch the data.

    It carries a token for just this operation, because fsspec adds no credentials to it.
    """
    token = _sign_token(request, _scope(request), REDIRECT_SECONDS)
    return request.url(delegation=token.url_string(), data="true")


def _sign_token(request: WebHdfsRequest, scope: str, seconds: int) -> DelegationToken:
    host = request.context.host
    identifier = TokenIdentifier(request.user, scope, int((host.clock.wall() + seconds) * 1000))
    return DelegationToken.signed(identifier, host.credentials.token)


def _scope(request: WebHdfsRequest) -> str:
    """A digest of the operation and its path, which ties a redirect's token to them."""
    return hashlib.sha256(f"{request.op!a} {request.path}".encode()).hexdigest()[:32]


def _offered_credentials(request: WebHdfsRequest) -> Credentials:
    header = offered_credentials(request.http)
    token, user = header.token, header.user
    if token.startswith("Basic "):
        with contextlib.suppress(ValueError):
            user, _, token = _text(base64.b64decode(token.removeprefix("Basic "))).partition(":")
    user = request.text("doas") or request.text("user.name") or user
    return Credentials(request.text("delegation") or token, user[:MAX_USER_CHARS])


def _token_parameter(request: WebHdfsRequest) -> DelegationToken:
    if not (token := DelegationToken.parse(request.text("token"))):
        raise invalid_parameter("token", "is not a delegation token")
    return token


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
