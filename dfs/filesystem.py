"""The file system as plain, blocking Python: what `dfs.connect()` returns. Threads can share it."""

import atexit
import contextlib
import io
import os
import posixpath
import re
from collections.abc import Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self, TypeVar, cast

from dfs.client import fsck, globs
from dfs.client.admin import Admin
from dfs.client.checksum import file_checksum
from dfs.client.client import Client, checked_path
from dfs.client.discovery import ClientConfig
from dfs.client.listing import TreeTotal
from dfs.client.loop_thread import LoopThread
from dfs.client.streamed_uploads import StreamedUpload
from dfs.client.streams import AppendStream, InputStream, OutputStream, TextOutputStream
from dfs.protocol import paths
from dfs.protocol.errors import (
    InvalidArgument,
    NoCluster,
    NotFound,
    Unavailable,
    Unreachable,
    Untrusted,
)
from dfs.protocol.events import Event
from dfs.protocol.messages.cluster import ClusterInfo
from dfs.protocol.messages.files import FileLayout, Status
from dfs.protocol.ports import Bytes
from dfs.protocol.requests import Peer, Request
from dfs.transfer.get import Get, plan_get
from dfs.transfer.progress import Copied, Progress, counting
from dfs.transfer.put import Put
from dfs.transfer.put_plan import plan_put
from dfs.transfer.real_local_disk import LOCAL_DISK
from dfs.transfer.snapshots import clone

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class FileSystem:
    def __init__(
        self,
        target: ClientConfig,
        *,
        near: str | None = None,
        wait_seconds: float | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> None:
        self.url = target.url
        self.home = f"/user/{target.credentials.user}"
        self.config = target
        self.client = Client(target.host(), target.url, near)
        if on_event:
            self.client.host.events.listeners.append(on_event)
        self._background = LoopThread()
        self.admin = Admin(self._background, self.client)
        self._appenders: set[IO[Any]] = set()  # Held, so that `close` flushes any that were left.
        atexit.register(self.close)
        if wait_seconds is None:
            wait_seconds = target.restart_seconds
        try:
            self.cluster_info = self.run(self._greet(wait_seconds))
        except BaseException as error:
            self.close()
            if isinstance(error, Unreachable):
                raise NoCluster(
                    f"no cluster answers at {target.url}; start it with `dfs cluster up`"
                    if target.is_local
                    else f"no cluster answers: {error}; check the URL"
                ) from error
            raise

    async def _greet(self, wait_seconds: float) -> ClusterInfo:
        """A namenode that is down may be restarting, but no wait makes a certificate ours."""
        clock = self.client.host.clock
        deadline = clock.now() + wait_seconds
        try:
            return await self.client.fetch_cluster_info(0)
        except Unavailable as error:
            if isinstance(error, Untrusted) or clock.now() >= deadline:
                raise
        return await self.client.fetch_cluster_info(deadline - clock.now())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        async def hang_up() -> None:
            self.client.close()
            await self.client.host.network.close()

        atexit.unregister(self.close)
        if self._background.usable:
            with contextlib.ExitStack() as closing:
                closing.callback(lambda: self._background.close(hang_up()))
                for appender in list(self._appenders):
                    closing.callback(appender.close)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine that uses `client`."""
        return self._background.run(work)

    def call(self, request: Request[T]) -> T:
        """Send any request of `dfs.protocol.messages` to the namenode."""
        return self.run(self.client.call(request))

    def call_server(self, server: Peer, request: Request[T]) -> T:
        """Send any request to a chunkserver or a worker, with no retry."""
        return self.run(self.client.call_server(server, request))

    def resolve(self, path: PathLike) -> str:
        """Make a path absolute. Relative ones lie under the user's home."""
        if not (text := os.fspath(path)):
            raise InvalidArgument("the path is empty; the home folder is '.', and the root is '/'")
        if paths.is_foreign(text):
            raise InvalidArgument(f"{text}: is outside the cluster; copy it with `dfs cp`")
        # With a slash too few, `rm -r hdfs://logs/*` would mean everything.
        if (host := re.match(r"h?dfs://([^/:]+)(/|$)", text)) and self.exists(f"/{host[1]}"):
            raise InvalidArgument(
                f"{text}: {host[1]} stands where a host does; for the folder, "
                f"write {text.replace('://', ':///', 1)}"
            )
        absolute = posixpath.join(self.home, paths.without_scheme(text))
        return checked_path("/" + posixpath.normpath(absolute).lstrip("/"))

    # Looking. With `exact=False`, a file that is being appended to may seem shorter than it is.

    def stat(self, path: PathLike, *, exact: bool = True) -> Status:
        return self.run(self.client.stat(self.resolve(path), exact=exact))

    def find(self, path: PathLike) -> Status | None:
        """Like an inexact `stat`, with None for a path that does not exist."""
        return self.run(self.client.stat_all([self.resolve(path)], exact=False))[0]

    def exists(self, path: PathLike) -> bool:
        return self.find(path) is not None

    def listdir(self, path: PathLike, *, exact: bool = True) -> list[Status]:
        return self.run(self.client.listdir(self.resolve(path), exact=exact))

    def walk(
        self, path: PathLike, *, exact: bool = True, lenient: bool = False
    ) -> Iterator[Status]:
        """All that is below a folder, in order, each folder before its contents.

        A folder that goes away meanwhile is an error or, if `lenient`, counts as empty.
        """
        entries = self.client.walk(self.resolve(path), exact=exact, lenient=lenient)

        async def some() -> list[Status]:
            batch: list[Status] = []
            while len(batch) < 1000 and (entry := await anext(entries, None)):
                batch.append(entry)
            return batch

        while batch := self.run(some()):
            yield from batch

    def glob(self, pattern: PathLike, *, exact: bool = True) -> list[Status]:
        return self.run(globs.glob(self.client, self.resolve(pattern), exact=exact))

    def matching(self, pattern: PathLike, *, exact: bool = True) -> list[Status]:
        """Like `glob`, for a source that has to exist."""
        if matches := self.glob(pattern, exact=exact):
            return matches
        raise NotFound(f"{self.resolve(pattern)}: no such file or folder")

    def locate(self, path: PathLike, *, exact: bool = True) -> FileLayout:
        return self.run(self.client.locate(self.resolve(path), exact=exact))

    def total(self, path: PathLike) -> TreeTotal:
        """Count the folders, files and bytes of a file or a tree."""
        return self.run(self.client.total(self.stat(path)))

    def checksum(self, path: PathLike) -> int:
        """The CRC32C of the whole file, without reading it."""
        return self.run(file_checksum(self.client, self.locate(path)))

    def fsck(self, path: PathLike = "/", *, deep: bool = False) -> fsck.Report:
        return self.run(fsck.fsck(self.client, self.resolve(path), deep=deep))

    # The namespace

    def mkdir(self, path: PathLike, *, parents: bool = True) -> None:
        self.run(self.client.mkdir(self.resolve(path), parents=parents))

    def mkdir_all(self, names: Sequence[PathLike]) -> None:
        """Make many folders, with their parents, in far fewer calls than one by one."""
        self.run(self.client.mkdir_all([self.resolve(name) for name in names]))

    def touch(
        self, path: PathLike, *, replication: int | None = None, chunk_size: int | None = None
    ) -> Status:
        """Make an empty file unless there is a file already, and return its status."""
        return self.run(self.client.touch(self.resolve(path), replication, chunk_size))

    def rename(self, source: PathLike, target: PathLike, *, replace: bool = False) -> None:
        """With `replace`, a file can take the place of another, which is hidden."""
        self.run(self.client.rename(self.resolve(source), self.resolve(target), replace=replace))

    def concat(self, path: PathLike, sources: Sequence[PathLike]) -> None:
        """Move the chunks of `sources` to the end of a file, and remove them, in one step."""
        self.run(self.client.concat(self.resolve(path), [self.resolve(one) for one in sources]))

    def truncate(self, path: PathLike, length: int) -> None:
        """Cut a file off after `length` bytes, in one step."""
        self.run(self.client.truncate(self.locate(path), length))

    def set_attributes(
        self,
        path: PathLike,
        *,
        owner: str | None = None,
        group: str | None = None,
        mode: int | None = None,
        mtime: float | None = None,
    ) -> None:
        """Change those attributes of one file or folder that are given."""
        name = self.resolve(path)
        self.run(self.client.set_attributes(name, owner=owner, group=group, mode=mode, mtime=mtime))

    def set_tree_attributes(
        self,
        path: PathLike,
        *,
        owner: str | None = None,
        group: str | None = None,
        mode: str | None = None,
    ) -> None:
        """Change a whole tree in one step. `mode` is as chmod takes it, such as "u+w,go-rx"."""
        name = self.resolve(path)
        self.run(self.client.set_tree_attributes(name, owner=owner, group=group, mode=mode))

    def delete(self, path: PathLike, *, recursive: bool = False) -> None:
        """Hide a file or folder. `undelete` brings it back until the retention is over."""
        self.run(self.client.delete(self.resolve(path), recursive=recursive))

    def undelete(self, path: PathLike, target: PathLike | None = None) -> None:
        place = None if target is None else self.resolve(target)
        self.run(self.client.undelete(self.resolve(path), place))

    def snapshot(self, source: PathLike, target: PathLike) -> None:
        """Copy a file or folder in one step, moving no data."""
        self.run(self.client.snapshot(self.resolve(source), self.resolve(target)))

    def set_replication(self, path: PathLike, replication: int) -> None:
        self.run(self.client.set_replication(self.resolve(path), replication))

    # Contents

    def open(
        self,
        path: PathLike,
        mode: str = "rb",
        *,
        encoding: str = "utf-8",
        errors: str | None = None,
        newline: str | None = None,
        replication: int | None = None,
        chunk_size: int | None = None,
    ) -> IO[Any]:
        """Like the built-in `open`, with modes r, w, x and a, and b or t."""
        name, kind = self.resolve(path), mode[:1]
        if kind not in ("r", "w", "x", "a") or mode[1:] not in ("", "b", "t"):
            raise InvalidArgument(f"mode {mode!r} is not supported; to change bytes use write_at")
        binary: Any
        if kind == "r":
            binary = io.BufferedReader(
                InputStream(self._background, self.client, self.locate(name))
            )
        elif kind == "a":
            status = self.run(self.client.touch(name, replication, chunk_size))
            binary = AppendStream(self._background, self.client, status)
        else:
            file = self.client.new_file("file", replication, chunk_size)
            stream = StreamedUpload(self.client, file, name, "fail" if kind == "x" else "replace")
            self.run(stream.begin())
            binary = OutputStream(self._background, stream)
        wrapper = TextOutputStream if kind in ("w", "x") else io.TextIOWrapper
        opened = binary if "b" in mode else wrapper(binary, encoding, errors, newline)
        if kind == "a":
            self._appenders -= {other for other in list(self._appenders) if other.closed}
            self._appenders.add(opened)
        return cast(IO[Any], opened)

    def read(self, layout: FileLayout, offset: int, length: int) -> bytes:
        """Just this range of a located file, with nothing read ahead."""
        return self.run(self.client.read(layout, offset, length))

    def read_bytes(self, path: PathLike) -> bytes:
        layout = self.locate(path)
        return self.read(layout, 0, layout.status.size)

    def write_bytes(
        self,
        path: PathLike,
        data: Bytes,
        *,
        replication: int | None = None,
        chunk_size: int | None = None,
    ) -> None:
        self.run(self.client.write(self.resolve(path), data, "replace", replication, chunk_size))

    def record_append(self, path: PathLike, record: Bytes) -> int:
        """Append a record exactly once, making the file if need be, and return its offset."""
        return self.run(self.client.record_append(self.resolve(path), record))

    def write_at(self, path: PathLike, offset: int, data: Bytes) -> None:
        """Overwrite bytes, or go on past the end. Each chunk that it touches changes at once."""
        self.run(self.client.write_at(self.resolve(path), offset, data))

    # Copies. With `resume`, and to or from another store, files appear one by one, and those
    # that are there with the same bytes are skipped.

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
        if resume:
            urls = [_file_url(source) for source in _listed(sources)]
            return self._copy_files(urls, target, overwrite, progress, (replication, chunk_size))
        local = [_local(source) for source in _listed(sources)]
        into, place = self._means_into(target), self.resolve(target)
        plan = self.run(
            plan_put(self.client, LOCAL_DISK, local, place, into=into, overwrite=overwrite)
        )
        put = Put(self.client, LOCAL_DISK, replication, chunk_size, counting(progress, plan.size))
        self.run(put.run(plan))
        return Copied(len(plan.files), plan.size)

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
        if resume:
            return self._copy_files(_listed(sources), _file_url(target), overwrite, progress)
        found = [status for source in _listed(sources) for status in self.matching(source)]
        into = os.fspath(target).endswith("/")
        plans = self.run(
            plan_get(self.client, LOCAL_DISK, found, _local(target), into=into, overwrite=overwrite)
        )
        size = sum(plan.size for plan in plans)
        self.run(Get(self.client, LOCAL_DISK, overwrite, counting(progress, size)).run(plans))
        files = sum(not status.is_folder for plan in plans for status in (plan.top, *plan.below))
        return Copied(files, size)

    def copy(
        self,
        sources: PathLike | Sequence[PathLike],
        target: PathLike,
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy files, folders or globs. Any of them, and the target, can be a URL of fsspec's."""
        names = _listed(sources)
        if any(paths.is_foreign(os.fspath(name)) for name in (*names, target)):
            return self._copy_files(names, target, overwrite, progress)
        found = [status for name in names for status in self.matching(name, exact=False)]
        place, into = self.resolve(target), self._means_into(target)
        return self.run(clone(self.client, found, place, into=into, overwrite=overwrite))

    def _copy_files(
        self,
        sources: Sequence[PathLike],
        target: PathLike,
        overwrite: bool,
        progress: Progress | None,
        shape: tuple[int | None, int | None] | None = None,
    ) -> Copied:
        from dfs.transfer import copies, stores

        urls = [os.fspath(source) for source in sources]
        found = [copies.Source(*stores.locate(self, url), url.endswith("/")) for url in urls]
        store, place = stores.locate(self, os.fspath(target))
        copy = copies.Copy(self, stores.Cairn(self, *shape) if shape else store, overwrite)
        return copy.run(copy.placed(found, place, self._means_into(target)), progress)

    def _means_into(self, target: PathLike) -> bool:
        text = os.fspath(target)
        if text.endswith("/") or posixpath.basename(text) in (".", ".."):
            return True
        return not paths.is_foreign(text) and self.resolve(text) == self.home


def _listed(sources: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [sources] if isinstance(sources, str | os.PathLike) else sources


def _local(path: PathLike) -> Path:
    if not os.fspath(path):
        raise InvalidArgument("the local path is empty; the current folder is '.'")
    if paths.is_foreign(text := paths.local(os.fspath(path))) or text != paths.without_scheme(text):
        raise InvalidArgument(f"{text}: is not a local path; copy it with `dfs cp`")
    return Path(text)


def _file_url(path: PathLike) -> str:
    _local(path)
    return f"file://{paths.local(os.fspath(path))}"
