"""From a URL to the store that it names."""

import os

from dfs.protocol import paths
from dfs.transfer.real_local_disk import LOCAL_DISK
from dfs.transfer.stores.local import LocalStore
from dfs.transfer.stores.remote import remote_store
from dfs.transfer.stores.store import ExternalStore


def open_url(url: str) -> tuple[ExternalStore, str]:
    """The store that a URL outside the cluster names, and the path within that store."""
    if url.startswith("file:"):
        return LocalStore(LOCAL_DISK), os.path.abspath(paths.local(url))  # noqa: PTH100 (It drops `..` too.)
    store = remote_store(url)
    return store, store.top
