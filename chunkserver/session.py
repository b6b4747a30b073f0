"""The session that a chunkserver gets from the namenode each time it registers.

Every request in which the namenode has something changed carries the session's token. So a request
from a namenode that has been replaced, or one that was delayed across a restart, is refused.
"""

from dfs.protocol.errors import Refused
from dfs.protocol.messages.chunks import SessionToken


class NamenodeSession:
    """Holds the token of the latest registration, against which requests are checked."""

    def __init__(self) -> None:
        self.token: SessionToken | None = None

    def require_current(self, token: SessionToken) -> None:
        if token != self.token:
            raise Refused("the request is from before its latest registration")
