"""Files in the dashboard. Transfers stream, and stored bytes are never sent as a page."""

import codecs
import contextlib
from typing import Literal
from urllib.parse import quote

import fastapi

from dfs.client.client import checked_path
from dfs.protocol import paths
from dfs.protocol.errors import NotFound
from dfs.protocol.messages.files import ListFolder, Stat
from dfs.protocol.messages.survey import SurveyFile
from gateway import transfers
from gateway.context import GatewayContext
from gateway.dashboard.replies import Number, reply, reply_with_handles
from gateway.expiring_secrets import ExpiringSecrets

PREVIEW_BYTES = 32 << 10
PREVIEW_BINARY_BYTES = 512
DOWNLOAD_SECONDS = 60.0


class FileRoutes:
    """The routes that browse, preview, upload, download and delete files."""

    def __init__(self, context: GatewayContext) -> None:
        self._context = context
        self._client = context.client
        self._downloads = ExpiringSecrets[str](context.host.clock, DOWNLOAD_SECONDS)
        self.routes = fastapi.APIRouter(prefix="/files")
        self.routes.get("")(self._browse)
        self.routes.put("")(self._upload)
        self.routes.delete("")(self._delete)
        self.routes.get("/preview")(self._preview)
        self.routes.post("/folder")(self._make_folder)
        self.routes.post("/undelete")(self._undelete)
        self.routes.post("/download")(self._allow_download)

    async def _browse(self, path: str, after: str = "", first: Number = 0) -> fastapi.Response:
        """Describe a folder's entries, or a file's chunks.

        It does not ask for exact lengths, since that can fence the chunk that is being watched.
        """
        ask_once = self._context.ask_once
        if not (status := (await ask_once(Stat([checked_path(path)], exact=False)))[0]):
            raise NotFound(f"{path}: no such file or folder")
        if status.is_folder:
            return reply(
                {"status": status, "page": await ask_once(ListFolder(path, after, exact=False))}
            )
        return reply_with_handles(
            {"status": status, "file": await ask_once(SurveyFile(path, first))}
        )

    async def _preview(self, path: str, offset: Number = 0) -> fastapi.Response:
        layout = await self._client.locate(path)
        data = await self._client.read(layout, offset, PREVIEW_BYTES)
        status, is_all = layout.status, offset + len(data) >= layout.status.size
        if b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                text = codecs.getincrementaldecoder("utf-8")().decode(data, is_all)
                return reply({"text": text, "shown": len(data), "status": status})
        data = data[:PREVIEW_BINARY_BYTES]
        return reply({"hex": data.hex(), "shown": len(data), "status": status})

    async def _upload(
        self, request: fastapi.Request, path: str, if_exists: Literal["fail", "replace"] = "fail"
    ) -> None:
        await self._client.fetch_cluster_info()  # The cluster's chunk size may have been changed.
        file = self._client.new_file("file", None, None)
        await transfers.store(self._context, self._client, request.stream(), file, path, if_exists)

    async def _delete(self, path: str) -> None:
        await self._client.delete(path, recursive=True)

    async def _make_folder(self, path: str) -> None:
        await self._client.mkdir(path, parents=False)

    async def _undelete(self, path: str, target: str | None = None) -> None:
        await self._client.undelete(path, target)

    async def _allow_download(self, path: str) -> str:
        """Return a link that downloads the file once.

        A browser saves a stream only from a plain link, which cannot carry the session's header.
        """
        await self._client.read(await self._client.locate(path), 0, 1)  # Fail while we can say why.
        return f"/download/{self._downloads.issue(path)}"

    async def download(self, ticket: str) -> fastapi.Response:
        layout = await self._client.locate(self._downloads.spend(ticket))
        name = quote(paths.name(layout.status.path), safe="")
        headers = {
            "content-length": str(layout.status.size),
            "content-disposition": f"attachment; filename*=UTF-8''{name}",
            "content-type": "application/octet-stream",
        }
        pieces = transfers.contents(self._context, layout, 0, layout.status.size)
        return await transfers.streamed(pieces, headers)
