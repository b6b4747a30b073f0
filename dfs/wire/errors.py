"""Errors that users see, and the form in which they cross the wire.

A message names the path or node, the cause and the next step. Errors that Python already has a
name for inherit from it, so `except FileNotFoundError` works on Cairn as it does on a local disk.
"""

import errno
import re
from typing import ClassVar

import msgspec


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:***@", text)


class Failure(msgspec.Struct, frozen=True):
    """An error as data."""

    kind: str
    message: str

    def error(self) -> "DfsError":
        return DfsError.kinds.get(self.kind, DfsError)(self.message)


class DfsError(OSError):
    """An operation on the cluster failed."""

    kinds: ClassVar[dict[str, type["DfsError"]]] = {}

    def __init_subclass__(cls) -> None:
        DfsError.kinds[cls.__name__] = cls

    def __str__(self) -> str:
        """A message can quote a URL as it was typed."""
        return without_password(super().__str__())

    def failure(self) -> Failure:
        return Failure(type(self).__name__, str(self))


class NotFound(DfsError, FileNotFoundError):
    """Nothing has that name."""


class AlreadyExists(DfsError, FileExistsError):
    """Something has that name already."""

    @classmethod
    def unless_forced(cls, path: object) -> "AlreadyExists":
        return cls(f"{path}: already exists; use -f to replace it")


class NotAFolder(DfsError, NotADirectoryError):
    """A file stands where a folder is needed."""


class IsAFolder(DfsError, IsADirectoryError):
    """A folder stands where a file is needed."""


class NotEmpty(DfsError):
    """The folder still holds something."""


class InvalidArgument(DfsError, ValueError):
    """The request can never succeed as it stands."""


class AccessDenied(DfsError, PermissionError):
    """The token is wrong, or the path belongs to the cluster itself."""


class NoSpace(DfsError):
    """Too few servers have room."""


class DiskFailed(DfsError):
    """A node's disk is read-only, failing or hung, or the node can open no more files."""


class NoCluster(DfsError):
    """There is no cluster to talk to."""


class ProtocolError(DfsError):
    """The other side sent something that is not Cairn's protocol."""


class Damaged(DfsError):
    """Stored or transferred bytes do not match their checksum."""


class WrongCluster(DfsError):
    """A node's stored data belongs to another cluster, node or release."""


class OutcomeUnknown(DfsError):
    """The change may or may not have been made."""


class Conflict(DfsError):
    """The file changed between two steps of one operation, which has to start again."""


class Unavailable(DfsError):
    """A passing fault: the same request may succeed in a moment."""


class Unreachable(Unavailable):
    """The other side did not answer. It may have acted on the request all the same."""


class Untrusted(Unreachable):
    """The other side's certificate is refused, so nothing was sent to it."""


class NotActive(Unavailable):
    """This namenode is a shadow, or has stepped down. Another may be active."""


class Refused(Unavailable):
    """A chunkserver lacks the lease, version or replica that the request counts on."""


def as_dfs_error(error: OSError) -> DfsError:
    """On a server, any other `OSError` is its disk's: the network port raises `Unreachable`."""
    if isinstance(error, DfsError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoSpace(f"its disk is full ({error.strerror})")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return DiskFailed(f"it is out of file descriptors ({error.strerror})")
    return DiskFailed(f"its disk failed ({error.strerror})")
