"""Minting the handle of a chunk that the namenode is about to create itself."""

import contextlib
from collections.abc import AsyncIterator

from namenode.context import NamenodeContext
from namenode.metadata.changes import HandlesMinted


@contextlib.asynccontextmanager
async def new_handle(context: NamenodeContext) -> AsyncIterator[int]:
    """Log a handle that has never been used, and hold its lock for the length of the block.

    Until a file has the chunk its replicas look like orphans, and only the lock protects them.
    """
    handle = context.state.next_handle
    async with context.chunk_lock(handle):
        await context.log.commit(HandlesMinted(1, None))
        yield handle
