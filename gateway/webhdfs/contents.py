"""The operations on a file's bytes.

A write takes two requests. The first is refused if the second is sure to be, and is otherwise
redirected to a URL with `data=true`, which takes the body and can be used again.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from urllib.parse import quote

import fastapi

from dfs.client.checksum import file_checksum
from dfs.protocol import paths
from dfs.protocol.errors import DfsError, NotFound
from dfs.protocol.messages.chunks import MAX_CHUNK_BYTES
from dfs.protocol.messages.files import IfExists
from gateway import transfers
from gateway.webhdfs.access import second_step
from gateway.webhdfs.call import Call, invalid
from gateway.webhdfs.lookups import locate
from gateway.webhdfs.namespace import new_name

FILE_MODE = 0o644


def _redirect(call: Call) -> fastapi.Response:
    if call.flag("noredirect"):
        return call.reply({"Location": second_step(call)})
    return fastapi.Response(status_code=307, headers={"location": second_step(call)})


async def read(call: Call) -> object:
    """After a redirect fsspec would take an error for the file's bytes, so it gets none. Java does,
    as it would otherwise leave the first response open and unread whenever it begins by seeking."""
    start, length = call.number("offset") or 0, call.number("length")
    layout = await locate(call)
    size = layout.status.size
    if start and start >= size:
        raise DfsError(f"Offset={start} out of the range [0, {size}); OPEN, path={call.path}")
    if not call.flag("data") and (call.is_java or call.flag("noredirect")):
        return _redirect(call)
    end = size if length is None else min(start + length, size)
    headers = {"content-length": str(end - start), "content-type": "application/octet-stream"}
    return await transfers.streamed(transfers.contents(call.core, layout, start, end), headers)


async def create(call: Call) -> object:
    path, mode = new_name(call.path), call.mode(unless=FILE_MODE)
    overwrite = call.flag("overwrite") or "overwrite" in call.text("createflag").lower()
    if_exists: IfExists = "replace" if overwrite else "fail"
    chunk_size = call.number("blocksize", 1)
    if chunk_size and chunk_size > MAX_CHUNK_BYTES:  # Hadoop's default is, and is always sent.
        chunk_size = None
    await call.client.fetch_cluster_info()  # The cluster's defaults may have been changed.
    file = call.client.new_file("file", call.number("replication", 1), chunk_size)
    if not call.flag("createparent", default=True):
        await call.client.stat(paths.parent(path), exact=False)
    if not call.flag("data"):
        await transfers.check_place(call.core, path, if_exists)
        return _redirect(call)
    with _not_about_the_path():
        await transfers.store(
            call.core, call.client, call.http.stream(), file, path, if_exists, mode
        )
    base = call.http.base_url
    scheme = "swebhdfs" if base.scheme == "https" else "webhdfs"
    location = f"{scheme}://{base.netloc}{quote(path)}"
    return fastapi.Response(status_code=201, headers={"location": location})


async def append(call: Call) -> object:
    status = await call.client.stat(call.path, exact=False)
    if status.is_folder:
        raise NotFound(f"Path is not a file: {call.path}")
    if not call.flag("data"):
        return _redirect(call)
    with _not_about_the_path():
        await transfers.extend(call.core, call.client, call.http.stream(), status)
    return None


async def checksum(call: Call) -> object:
    """Java takes only a digest of digests of CRCs. Here there is one CRC, that of `dfs checksum`,
    so equal bytes have equal checksums however they are cut into chunks."""
    digest = (await file_checksum(call.client, await locate(call))).to_bytes(4)
    for _ in range(2):
        digest = hashlib.md5(digest, usedforsecurity=False).digest()
    value = bytes(12) + digest  # After the bytes to a CRC and the CRCs to a block, both 0.
    fields = {"algorithm": "MD5-of-0MD5-of-0CRC32C", "bytes": value.hex(), "length": len(value)}
    return {"FileChecksum": fields}


async def concat(call: Call) -> None:
    sources = [call.other_path("sources", name) for name in call.text("sources").split(",")]
    await call.client.concat(call.path, sources)


async def truncate(call: Call) -> bool:
    """True means done, with no recovery to wait for."""
    if (length := call.number("newlength")) is None:
        raise invalid("newlength", "is needed")
    layout = await locate(call)
    with _not_about_the_path():
        await call.client.truncate(layout, length)
    return True


@contextlib.contextmanager
def _not_about_the_path() -> Iterator[None]:
    """What a write misses halfway may be its own upload, given up on after a long outage."""
    try:
        yield
    except NotFound as error:
        raise DfsError(str(error)) from None
