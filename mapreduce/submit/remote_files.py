"""Reading a job's code and side files from S3 or another of fsspec's stores."""

from collections.abc import Iterator
from pathlib import Path

from dfs.protocol import paths
from dfs.protocol.sizes import format_size
from dfs.transfer.stores.remote import remote_store
from dfs.transfer.stores.store import StoreEntry
from mapreduce.errors import InvalidJob
from mapreduce.protocol.spec import MAX_SHIPPED_BYTES


def is_remote(url: str) -> bool:
    return paths.is_foreign(url) and not url.startswith("file:")


class RemotePath:
    """A file or a folder at a URL."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._store = remote_store(url)
        self.entry = self._store.find(self._store.top)

    def contents(self, suffix: str = "") -> Iterator[tuple[str, bytes]]:
        """The name and the bytes of each file in the folder. A lone file's name is empty."""
        top = self.entry
        if not top:
            return
        found = self._store.below(top.path) if top.is_folder else [top]
        files = sorted(file for file in found if not file.is_folder and file.path.endswith(suffix))
        check_shipped_size(sum(file.size for file in files), self._url)
        for file in files:
            yield _name_within(top, file), b"".join(self._store.read(file))

    def save(self, target: Path, suffix: str = "") -> None:
        """Copy the file or the folder to a local path."""
        for name, data in self.contents(suffix):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)


def _name_within(top: StoreEntry, file: StoreEntry) -> str:
    """The file's name below the folder. A key can be any text, so one such as `../x` is refused."""
    return "/".join(paths.split(file.path.removeprefix(top.path) or "/"))


def check_shipped_size(size: int, what: str) -> None:
    """Raise if this many bytes are too many to travel with a job."""
    if size > MAX_SHIPPED_BYTES:
        raise InvalidJob(
            f"{what} has {format_size(size)}, but at most {format_size(MAX_SHIPPED_BYTES)} travel "
            "with a job; store large side files with `dfs put` and name them dfs:///PATH"
        )
