"""Reading a chunk from whichever replicas have good blocks of it (GFS 2.4, 5.2).

Clients and chunkservers that make copies share this. Every block is checked against the checksum
that its writer made. What one replica cannot supply is asked of the next, so a chunk is readable
as long as each block is good somewhere.
"""

import contextlib
from collections import Counter
from typing import Protocol

from dfs.protocol import checksums
from dfs.protocol.channels import Channels
from dfs.protocol.checksums import BLOCK_BYTES
from dfs.protocol.errors import AccessDenied, Damaged, DfsError, Unavailable, Unreachable
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import ChunkLocation, ReadChunk, ReportBadBlock, ServerFault
from dfs.protocol.ports import File, Host, Stream
from dfs.protocol.requests import Peer

Span = tuple[int, int]


class Sink(Protocol):
    async def fill(self, stream: Stream, offset: int, length: int) -> bytes:
        """Take the chunk's bytes from `offset` on, and return their checksums."""


class MemorySink:
    def __init__(self, buffer: memoryview, first_offset: int) -> None:
        self._buffer = buffer
        self._first_offset = first_offset

    async def fill(self, stream: Stream, offset: int, length: int) -> bytes:
        part = self._buffer[offset - self._first_offset :][:length]
        await stream.receive_into(part)
        return checksums.block_checksums(part)


class FileSink:
    """Bytes land before they are checked, so the file counts only once the fetch has returned."""

    def __init__(self, file: File, chunk_offset: int = 0) -> None:
        self._file = file
        self._chunk_offset = chunk_offset

    async def fill(self, stream: Stream, offset: int, length: int) -> bytes:
        return await stream.receive_range(self._file, self._chunk_offset + offset, length)


class ExcludedServers:
    """Servers that failed us a moment ago, perhaps before the namenode has noticed."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._until: dict[str, float] = {}

    def add(self, server: str) -> None:
        self._until[server] = self._host.clock.now() + self._host.timers.suspect_after_seconds

    def blame(self, fault: ServerFault) -> None:
        if fault.should_avoid:
            self.add(fault.server)

    def servers(self) -> list[str]:
        now = self._host.clock.now()
        return [server for server, until in self._until.items() if until > now]


class Fetcher:
    def __init__(self, host: Host, channels: Channels, near: str | None) -> None:
        self._host = host
        self._channels = channels
        self._near = near
        self._busy: Counter[str] = Counter()
        self.excluded = ExcludedServers(host)

    async def fetch(self, chunk: ChunkLocation, start: int, end: int, sink: Sink) -> str:
        """Put bytes `start` (the start of a block) to `end` of the chunk into `sink`.

        Returns the server that sent them or, if it took several, the last.
        """
        missing = [(start, end)] if start < end else []
        errors: dict[str, DfsError] = {}
        for peer in self._in_order(chunk):
            self._busy[peer.id] += 1
            try:
                missing = await self._try(peer, chunk, missing, sink, errors)
            finally:
                self._busy[peer.id] -= 1
            if not missing:
                return peer.id
        if missing:
            causes = "; ".join(f"{server}: {error}" for server, error in errors.items())
            damage = errors and all(isinstance(error, Damaged) for error in errors.values())
            raise (Damaged if damage else Unavailable)(
                f"chunk {handle_name(chunk.handle)} cannot be read "
                f"({causes or 'no live server has it'})"
            )
        return ""

    def _in_order(self, chunk: ChunkLocation) -> list[Peer]:
        excluded = self.excluded.servers()
        rack = next((peer.rack for peer in chunk.replicas if peer.id == self._near), None)

        def cost(peer: Peer) -> tuple[int, ...]:
            far = peer.id != self._near, rack is not None and peer.rack != rack
            return peer.id in excluded, *far, self._busy[peer.id]

        return sorted(chunk.replicas, key=cost) + chunk.fallbacks

    async def _try(
        self,
        peer: Peer,
        chunk: ChunkLocation,
        spans: list[Span],
        sink: Sink,
        errors: dict[str, DfsError],
    ) -> list[Span]:
        """Ask one replica for these spans, and return what is still missing."""
        missing: list[Span] = []
        for index, span in enumerate(spans):
            try:
                missing += await self._read(peer, chunk, span, sink)
            except AccessDenied:
                raise
            except DfsError as error:
                if isinstance(error, Unreachable):
                    self.excluded.add(peer.id)
                self._host.events.emit("read failed", str(error), chunk=chunk.handle, on=peer.id)
                errors[peer.id] = error
                return missing + spans[index:]
        if missing:
            errors[peer.id] = Damaged(f"damaged at byte {missing[0][0]}")
            self._host.events.emit("read failed", "bad checksum", chunk=chunk.handle, on=peer.id)
            with contextlib.suppress(DfsError):
                await self._channels.call(peer, ReportBadBlock(chunk.handle, missing[0][0]))
        return missing

    async def _read(self, peer: Peer, chunk: ChunkLocation, span: Span, sink: Sink) -> list[Span]:
        start, end = span
        async with self._channels.open(peer) as channel:
            request = ReadChunk(chunk.handle, chunk.version, start, end - start, self._near)
            blocks = await channel.call(request)
            length = min(blocks.length, end - start)
            actual = await sink.fill(channel.stream, start, length)
            overhang = await channel.receive_bytes(blocks.length - length)
        bad = checksums.mismatches(blocks.checksums, checksums.extended(actual, length, overhang))
        missing = [(start + at, min(start + at + BLOCK_BYTES, end)) for at in bad]
        if start + length < end:
            missing.append((checksums.block_start(start + length), end))
        return missing
