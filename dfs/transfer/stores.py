"""The two ends of a copy: the cluster, the local disk, or whatever fsspec can reach."""

import contextlib
import glob
import importlib
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dfs.client.writes import INLINE_BYTES
from dfs.protocol import paths
from dfs.protocol.errors import AccessDenied, DfsError, InvalidArgument, NotFound, without_password
from dfs.protocol.messages.files import Status
from dfs.transfer.drafts import whole_file
from dfs.transfer.local_disk import naming_local
from dfs.transfer.put import Put
from dfs.transfer.put_plan import plan_put, scan
from dfs.transfer.real_local_disk import LOCAL_DISK

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem

PIECE_BYTES = 8 << 20
MAX_PARTS = 10_000  # Of one object in S3.


class Entry(NamedTuple):
    path: str
    is_folder: bool
    size: int = 0
    etag: str = ""
    is_size_known: bool = True  # A web server need not state it. `size` is then a guess.


def part_bytes(size: int) -> int:
    """The size of the parts that an object is sent in."""
    return PIECE_BYTES * (size // (PIECE_BYTES * MAX_PARTS) + 1)


def joined(top: str, name: str) -> str:
    return paths.join(top, name) if name else top


class Store(ABC):
    checks_itself = False  # Reads and writes carry checksums from end to end.
    has_etags = False

    def url(self, path: str) -> str:
        return path

    def check(self, path: str) -> None:  # noqa: B027
        """Refuse a path that this store would take for another."""

    @abstractmethod
    def find(self, path: str) -> Entry | None: ...

    def batched_bytes(self, places: list[str]) -> int:
        """Up to what size files for these places can be written in batches."""
        return -1

    def find_inside(self, path: str) -> Entry | None:
        """For a path below the target that the user named."""
        return self.find(path)

    @abstractmethod
    def glob(self, pattern: str) -> list[Entry]: ...

    @abstractmethod
    def below(self, top: str) -> Iterable[Entry]:
        """Folders that hold something may be left out."""

    @abstractmethod
    def existing(self, top: str, wanted: list[str]) -> Iterable[Entry]:
        """At least those of these paths, all below `top`, that are taken."""

    @abstractmethod
    def read(self, entry: Entry) -> Iterator[bytes]: ...

    @abstractmethod
    def write(self, path: str, size: int, pieces: Iterator[bytes], overwrite: bool) -> None:
        """Nothing appears if `pieces` raises."""

    @abstractmethod
    def mkdir(self, path: str) -> None: ...


def locate(fs: "FileSystem", url: str) -> tuple[Store, str]:
    """The store that a URL names, and the path within it. With no scheme, that is the cluster."""
    if not paths.is_foreign(url):
        return Cairn(fs), fs.resolve(url)
    if url.startswith("file:"):
        return Local(), os.path.abspath(paths.local(url))  # noqa: PTH100 (It drops `..` too.)
    store = remote(url)
    return store, store.top


def remote(url: str) -> "Foreign":
    kinds = {"s3": S3, "s3a": S3, "http": Web, "https": Web}
    return kinds.get(url.partition(":")[0], Foreign)(url)


class Cairn(Store):
    checks_itself = True

    def __init__(
        self, fs: "FileSystem", replication: int | None = None, chunk_size: int | None = None
    ) -> None:
        self._fs = fs
        self._replication = replication
        self._chunk_size = chunk_size

    def check(self, path: str) -> None:
        paths.split(path)

    def find(self, path: str) -> Entry | None:
        return next(iter(self.existing(path, [path])), None)

    def glob(self, pattern: str) -> list[Entry]:
        return list(map(self._entry, self._fs.glob(pattern)))

    def below(self, top: str) -> Iterable[Entry]:
        return map(self._entry, self._fs.walk(top))

    def existing(self, top: str, wanted: list[str]) -> Iterable[Entry]:
        return map(self._entry, filter(None, self._fs.run(self._fs.client.stat_all(wanted))))

    def read(self, entry: Entry) -> Iterator[bytes]:
        layout = self._fs.locate(entry.path)
        for offset in range(0, layout.status.size, PIECE_BYTES):
            yield self._fs.read(layout, offset, PIECE_BYTES)

    def write(self, path: str, size: int, pieces: Iterator[bytes], overwrite: bool) -> None:
        mode = "wb" if overwrite else "xb"
        with self._fs.open(
            path, mode, replication=self._replication, chunk_size=self._chunk_size
        ) as file:
            file.writelines(pieces)

    def write_local(
        self, source: str, path: str, overwrite: bool, advance: Callable[[int], None]
    ) -> int:
        """As `put` does, from the page cache, so that no chunk is held in memory."""
        client = self._fs.client
        planning = plan_put(
            client, LOCAL_DISK, [Path(source)], path, into=False, overwrite=overwrite
        )
        plan = self._fs.run(planning)
        self._fs.run(
            Put(client, LOCAL_DISK, self._replication, self._chunk_size, advance).run(plan)
        )
        return plan.size

    def batched_bytes(self, places: list[str]) -> int:
        """Nothing can be merged into an upload's own folder, so there files go one by one."""
        if paths.parent(posixpath.commonpath(map(paths.parent, places))) == paths.UPLOADS:
            return super().batched_bytes(places)
        return min(INLINE_BYTES, self._chunk_size or self._fs.client.settings.chunk_size)

    def write_batch(self, files: dict[str, bytes], overwrite: bool) -> None:
        """Files of up to `batched_bytes`, which is many times faster than one by one."""
        put = Put(
            self._fs.client, LOCAL_DISK, self._replication, self._chunk_size, lambda size: None
        )
        self._fs.run(put.run_small(files, "replace" if overwrite else "merge"))

    def mkdir(self, path: str) -> None:
        self._fs.mkdir(path)

    @staticmethod
    def _entry(status: Status) -> Entry:
        return Entry(status.path, status.is_folder, status.size)


class Local(Store):
    """As in `put` and `get`, links are followed in a source, and never below a target."""

    def find(self, path: str) -> Entry | None:
        return self._entry(path, Path(path).stat()) if Path(path).exists() else None

    def find_inside(self, path: str) -> Entry | None:
        return self._entry(path, os.lstat(path)) if os.path.lexists(path) else None

    def glob(self, pattern: str) -> list[Entry]:
        return list(filter(None, map(self.find, sorted(glob.glob(pattern)))))  # noqa: PTH207

    def below(self, top: str) -> Iterable[Entry]:
        return (self._entry(path, info) for path, info in scan(LOCAL_DISK, top) if path != top)

    def existing(self, top: str, wanted: list[str]) -> Iterable[Entry]:
        return filter(None, map(self.find_inside, wanted))

    def read(self, entry: Entry) -> Iterator[bytes]:
        with naming_local(entry.path), Path(entry.path).open("rb") as file:
            yield from iter(lambda: file.read(PIECE_BYTES), b"")

    def write(self, path: str, size: int, pieces: Iterator[bytes], overwrite: bool) -> None:
        with whole_file(LOCAL_DISK, Path(path), overwrite=overwrite) as file:
            file.writelines(pieces)

    def mkdir(self, path: str) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)

    def _entry(self, path: str, info: os.stat_result) -> Entry:
        if not any(kind(info.st_mode) for kind in (stat.S_ISDIR, stat.S_ISREG, stat.S_ISLNK)):
            raise InvalidArgument(f"{path}: is neither a file nor a folder")
        return Entry(path, stat.S_ISDIR(info.st_mode), info.st_size)


class Foreign(Store):
    """Each of fsspec's backends finds its own credentials, and raises its own errors."""

    read_block_bytes = PIECE_BYTES
    listing_options = {"on_error": "raise"}  # Or a folder that cannot be read is passed over.
    install_advice = ""

    def __init__(self, url: str) -> None:
        import fsspec

        scheme = url.partition(":")[0]  # The rest may hold a password.
        try:
            self._fs, self.top = fsspec.core.url_to_fs(url, **self.options())
        except ImportError as error:
            raise DfsError(f"{scheme}://: {self.install_advice or error}") from error
        except Exception as error:
            raise DfsError(f"{scheme}://: {error}") from error
        self._fs.invalidate_cache()

    def options(self) -> dict[str, object]:
        return {}

    def url(self, path: str) -> str:
        return without_password(self._fs.unstrip_protocol(path))

    def find(self, path: str) -> Entry | None:
        with contextlib.suppress(NotFound), self._naming(path):
            return self._entry(self._fs.info(path))._replace(path=path)
        return None

    def glob(self, pattern: str) -> list[Entry]:
        with contextlib.suppress(NotFound), self._naming(pattern):
            if glob.has_magic(pattern):
                found = self._fs.glob(pattern, detail=True, **self.listing_options).values()
                return list({entry.path: entry for entry in map(self._entry, found)}.values())
        return []

    def below(self, top: str) -> Iterable[Entry]:
        """Without folders, since one of them would hide an object of the same name."""
        with self._naming(top):
            found = self._fs.find(top, detail=True, **self.listing_options).values()
        return (entry for entry in map(self._entry, found) if entry.path != top)

    def existing(self, top: str, wanted: list[str]) -> Iterable[Entry]:
        return self.below(top)

    def read(self, entry: Entry) -> Iterator[bytes]:
        with (
            self._naming(entry.path),
            self._fs.open(entry.path, block_size=self.read_block_bytes) as file,
        ):
            yield from iter(lambda: file.read(PIECE_BYTES), b"")

    def write(self, path: str, size: int, pieces: Iterator[bytes], overwrite: bool) -> None:
        with self._naming(path):
            file = self._fs.open(path, "wb", block_size=part_bytes(size), autocommit=False)
            try:
                for piece in pieces:
                    file.write(piece)
                file.close()
                file.commit()
            except BaseException:
                with contextlib.suppress(Exception):
                    file.discard()
                with contextlib.suppress(AttributeError):
                    file.closed = True  # Or the collector would close it, and send the rest.
                raise

    def mkdir(self, path: str) -> None:
        with self._naming(path):
            self._fs.makedirs(path, exist_ok=True)

    def _entry(self, info: dict[str, Any]) -> Entry:
        """An empty object whose name ends in / stands for a folder."""
        path, size = info["name"], info.get("size")
        if info["type"] == "directory" or (path.endswith("/") and not size):
            return Entry(path.removesuffix("/"), True)
        if size is None:  # Large, so that it is never read into memory whole.
            return Entry(path, False, PIECE_BYTES + 1, is_size_known=False)
        return Entry(path, False, size, info.get("ETag", "").strip('"') if self.has_etags else "")

    @contextlib.contextmanager
    def _naming(self, path: str) -> Iterator[None]:
        try:
            yield
        except DfsError:
            raise
        except NotImplementedError:
            raise InvalidArgument(f"{self.url(path)}: this kind of store cannot do that") from None
        except Exception as error:
            kind, cause = self._explained(error)
            said = " ".join(str(cause).split()) or type(cause).__name__
            raise kind(f"{self.url(path)}: {said}") from error

    def _explained(self, error: BaseException) -> tuple[type[DfsError], BaseException]:
        kinds: dict[type, type[DfsError]]
        kinds = {FileNotFoundError: NotFound, PermissionError: AccessDenied}
        return kinds.get(type(error), DfsError), error


class Web(Foreign):
    read_block_bytes = 0  # In one stream, since not every server sends ranges.

    def options(self) -> dict[str, object]:
        """By default, aiohttp gives up on any download after five minutes."""
        timeout = importlib.import_module("aiohttp").ClientTimeout
        return {"client_kwargs": {"timeout": timeout(sock_connect=60, sock_read=60)}}

    def _explained(self, error: BaseException) -> tuple[type[DfsError], BaseException]:
        """fsspec reports any failure to look at a URL as a missing file, caused by the real one."""
        if isinstance(error, FileNotFoundError) and error.__cause__:
            error = error.__cause__
        kinds = {401: AccessDenied, 403: AccessDenied, 404: NotFound, 410: NotFound}
        kind = kinds.get(getattr(error, "status", 0))
        return (kind, error) if kind else super()._explained(error)


class S3(Foreign):
    has_etags = True
    install_advice = "S3 needs an extra: in Cairn's folder, pip install '.[s3]'"
    listing_options = {}

    def options(self) -> dict[str, object]:
        return {"use_listings_cache": False}

    def check(self, path: str) -> None:
        if "?versionId=" in path:
            raise InvalidArgument(f"{self.url(path)}: s3fs reads ?versionId= as a version")

    def find(self, path: str) -> Entry | None:
        """Some tools mark a folder with an empty object of the very same name."""
        entry = super().find(path)
        if entry and not (entry.is_folder or entry.size) and any(self.below(path)):
            return Entry(path, True)
        return entry

    def read(self, entry: Entry) -> Iterator[bytes]:
        if entry.size > PIECE_BYTES:
            yield from super().read(entry)
        else:
            with self._naming(entry.path):  # In one request, with none to ask its size.
                yield self._fs.cat_file(entry.path, max_concurrency=1)

    def write(self, path: str, size: int, pieces: Iterator[bytes], overwrite: bool) -> None:
        if size > PIECE_BYTES:
            return super().write(path, size, pieces, overwrite)
        with self._naming(path):
            self._fs.pipe_file(path, b"".join(pieces))
        return None

    def mkdir(self, path: str) -> None:
        """There are no folders, and s3fs would make the bucket, even a mistyped one."""
