"""How the client words its errors."""

import contextlib
from collections.abc import Iterator

from dfs.protocol.errors import DfsError, OutcomeUnknown


@contextlib.contextmanager
def naming_path(path: str) -> Iterator[None]:
    """Put `path` in front of the message of any error that does not begin with a path."""
    try:
        yield
    except DfsError as error:
        if not str(error).startswith(("/", path)):
            error.args = (f"{path}: {error}",)
        raise


def unknown_outcome(path: str, cause: DfsError) -> OutcomeUnknown:
    """The error for a change whose retries ran out after it may have reached the cluster."""
    return OutcomeUnknown(f"{path}: the change may or may not have been made: {cause}")
