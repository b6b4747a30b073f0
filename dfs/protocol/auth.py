"""No token, no access: the one place where a token becomes a principal.

While the token is being changed it is two, written "new,old", and either one is enough. So a node
that has learnt the new one can talk to those that have not, and to those that have dropped the old.
"""

import hmac
from pathlib import Path

import msgspec

from dfs.protocol.errors import AccessDenied, InvalidArgument

MAX_USER_CHARS = 256
MAX_TOKENS = 2
MAX_SECRET_BYTES = 64 << 10


class Credentials(msgspec.Struct, frozen=True):
    """What a caller offers: the token, and the name under which it acts."""

    token: str
    user: str

    def __repr__(self) -> str:
        return f"Credentials(user={self.user!r})"


class Principal(msgspec.Struct, frozen=True):
    """Who is calling. All holders of the token are trusted alike, so the name is their own word."""

    user: str


def authenticate(offered: Credentials, token: str) -> Principal:
    """Say who is calling, or raise `AccessDenied` unless the offered token matches ours."""
    if not any(
        ours and hmac.compare_digest(theirs.encode(), ours.encode())
        for theirs in offered.token.split(",", MAX_TOKENS - 1)
        for ours in token.split(",")
    ):
        raise AccessDenied(
            "the cluster refused the token; run `dfs connect` with its current bundle, "
            "or set DFS_TOKEN to what `dfs token` prints on its host"
        )
    if not offered.user.isprintable():  # It becomes the owner of files, which `ls` prints.
        raise AccessDenied(f"the user name {offered.user[:MAX_USER_CHARS]!r} is not printable")
    return Principal(offered.user[:MAX_USER_CHARS])


def monitor_token(token: str) -> str:
    """A lesser token, good only for health and metrics. The cluster's cannot be had from it."""
    return ",".join(hmac.digest(t.encode(), b"monitor", "sha256").hex() for t in token.split(","))


def read_secret(path: Path) -> str:
    with path.open("rb") as file:
        return secret_text(file.read(MAX_SECRET_BYTES + 1), path)


def secret_text(data: bytes, source: object) -> str:
    """The text of a token, key, bundle or settings file. No error quotes any of it."""
    if len(data) > MAX_SECRET_BYTES:
        raise InvalidArgument(f"{source}: over {MAX_SECRET_BYTES} bytes, so it is the wrong file")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").rstrip()
    except UnicodeDecodeError:
        raise InvalidArgument(f"{source}: not UTF-8 text; save it as UTF-8") from None
    if not text:
        raise InvalidArgument(f"{source}: the file is empty")
    return text
