"""Looking through a tree that others are changing, as every running job does.

A folder that goes between being listed and being entered counts as empty. That suits a report. A
copy uses `Client.walk` instead, which fails rather than leave something out.
"""

from collections.abc import AsyncIterator

import msgspec

from dfs.client.client import Client
from dfs.protocol import paths
from dfs.protocol.errors import NotAFolder, NotFound
from dfs.protocol.messages.files import ListFolder, Status


class Total(msgspec.Struct):
    path: str
    folders: int = 0
    files: int = 0
    size: int = 0
    replicated_size: int = 0

    def add(self, entry: Status) -> None:
        self.folders += entry.is_folder
        self.files += not entry.is_folder
        self.size += entry.size
        self.replicated_size += entry.size * entry.replication


async def children(client: Client, folder: str, exact: bool) -> AsyncIterator[Status]:
    """A page at a time, so that a folder of any size takes little memory."""
    after = ""
    while True:
        try:
            page = await client.link.call(ListFolder(folder, after, exact))
        except (NotFound, NotAFolder):
            return
        for entry in page.entries:
            yield entry
        if not page.more:
            return
        after = paths.name(page.entries[-1].path)


async def below(client: Client, folder: str, exact: bool) -> AsyncIterator[Status]:
    """In order, each folder before its contents."""
    entered = [children(client, folder, exact)]
    while entered:
        if entry := await anext(entered[-1], None):
            yield entry
            if entry.is_folder:
                entered.append(children(client, entry.path, exact))
        else:
            entered.pop()


async def total(client: Client, top: Status) -> Total:
    found = Total(top.path)
    found.add(top)
    if top.is_folder:
        async for entry in below(client, top.path, exact=True):
            found.add(entry)
    return found
