"""Short-lived secrets: tickets, sessions, download links and WebHDFS's delegation tokens."""

import hashlib
import secrets
from typing import Generic, TypeVar

from dfs.protocol.errors import AccessDenied
from dfs.protocol.ports import Clock

T = TypeVar("T")
MAX_SECRETS = 1000  # Of each kind. Beyond that, the oldest is forgotten.


class SignedOut(AccessDenied):
    """The request has neither the cluster's token nor a secret that is still good."""


class ExpiringSecrets(Generic[T]):
    """Random secrets, each of which stands for a value until it expires."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        # They are kept by digest, so that the time a look-up takes reveals nothing of a secret.
        self._issued: dict[bytes, tuple[float, T]] = {}

    def issue(self, value: T) -> str:
        if len(self._issued) >= MAX_SECRETS:
            del self._issued[next(iter(self._issued))]
        secret = secrets.token_urlsafe(24)
        self._issued[_digest(secret)] = self._clock.uptime() + self._seconds, value
        return secret

    def check(self, secret: str) -> T:
        """Return the value that a secret stands for."""
        found = self._issued.get(_digest(secret))
        if not found or found[0] <= self._clock.uptime():
            raise SignedOut("that link or session is used up or has expired; run `dfs ui` again")
        return found[1]

    def spend(self, secret: str) -> T:
        """Return the value that a secret stands for, and make the secret worthless."""
        value = self.check(secret)
        del self._issued[_digest(secret)]
        return value


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
