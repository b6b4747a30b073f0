"""What `dfs.connect()` returns: the blocking client, with the copy tool added.

The copy tool is imported only when it is used, so that other commands start sooner.
"""

import os
from collections.abc import Sequence

from dfs.client.blocking import BlockingClient, PathLike
from dfs.transfer.options import CopyOptions
from dfs.transfer.progress import Copied, Progress


class FileSystem(BlockingClient):
    """A connection to a cluster, for ordinary Python code. Threads can share it.

    With `resume`, and to or from another store, a copy's files appear one by one, and those that
    are already there with the same bytes are skipped.
    """

    def put(
        self,
        sources: PathLike | Sequence[PathLike],
        target: PathLike,
        *,
        overwrite: bool = False,
        resume: bool = False,
        replication: int | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy local files and folders to `target`, or into it if it is a folder or ends in /."""
        from dfs.transfer import commands

        options = CopyOptions(overwrite, resume, progress, replication, chunk_size)
        return commands.put(self, _names(sources), os.fspath(target), options)

    def get(
        self,
        sources: PathLike | Sequence[PathLike],
        target: PathLike,
        *,
        overwrite: bool = False,
        resume: bool = False,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy files and folders, or all that match globs, to or into a local path."""
        from dfs.transfer import commands

        options = CopyOptions(overwrite, resume, progress)
        return commands.get(self, _names(sources), os.fspath(target), options)

    def copy(
        self,
        sources: PathLike | Sequence[PathLike],
        target: PathLike,
        *,
        overwrite: bool = False,
        nest: bool = False,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy files, folders or globs. Any of them, and the target, can be a URL of fsspec's.

        With `nest`, as in Hadoop, a folder that exists is copied into, whatever the store.
        """
        from dfs.transfer import commands

        options = CopyOptions(overwrite, progress=progress)
        return commands.copy(self, _names(sources), os.fspath(target), options, nest=nest)


def _names(sources: PathLike | Sequence[PathLike]) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [os.fspath(source) for source in listed]
