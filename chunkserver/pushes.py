"""The receiving end of the push chain (GFS 3.2).

GFS holds pushed bytes in memory until the primary orders the write. Here they go straight into the
file that will become the replica, so they are written once and memory stays small.
"""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from msgspec.structs import replace

from chunkserver.replica import Staged
from chunkserver.store import Store
from dfs.protocol.channels import Channel, Channels
from dfs.protocol.errors import InvalidArgument, Refused
from dfs.protocol.messages.chunks import MAX_CHUNK_BYTES, Push, ServerFault
from dfs.protocol.ports import File, Host
from dfs.protocol.push import WriteFailed, pushing


@dataclass
class Pushed:
    staged: Staged
    length: int
    checksums: bytes
    arrived_at: float


class Pushes:
    def __init__(self, host: Host, store: Store, channels: Channels) -> None:
        self._host = host
        self._store = store
        self._channels = channels
        self._waiting: dict[str, Pushed] = {}
        self.under_way: Counter[int | None] = Counter()  # By chunk.

    async def receive(self, push: Push, channel: Channel) -> ServerFault | None:
        if not 0 < push.length <= MAX_CHUNK_BYTES:
            raise InvalidArgument(f"a push takes from 1 to {MAX_CHUNK_BYTES} bytes")
        staged = await self._store.stage(push.length)
        self.under_way[push.handle] += 1
        try:
            await self._relay(push, channel, staged.file)
        except BaseException as error:
            if isinstance(error, OSError):
                self._store.health.note_failed_write(error)
            await self._store.unstage(staged)
            if isinstance(error, WriteFailed):
                return error.fault
            raise
        finally:
            self.under_way -= Counter([push.handle])
        pushed = Pushed(staged, push.length, push.checksums, self._host.clock.now())
        if self._waiting.setdefault(push.push_id, pushed) is not pushed:
            await self._store.unstage(staged)
        self._host.events.emit("push received", chunk=push.handle, bytes=push.length)
        return None

    async def _relay(self, push: Push, channel: Channel, file: File) -> None:
        async with contextlib.AsyncExitStack() as stack:
            forward = None
            if push.onward:
                rest = replace(push, onward=push.onward[1:])
                onward = pushing(self._channels, push.onward[0], rest)
                forward = (await stack.enter_async_context(onward)).stream
            await channel.reply(None)
            received = await channel.stream.receive_range(file, 0, push.length, forward)
            if received != push.checksums:
                raise Refused("the bytes that arrived do not match the writer's checksums")

    @contextlib.asynccontextmanager
    async def take(self, push_id: str) -> AsyncIterator[Pushed]:
        """Hand a push to the mutation that names it. A push serves once."""
        pushed = self._waiting.pop(push_id, None)
        if pushed is None:
            raise Refused("it does not have the pushed bytes")
        try:
            yield pushed
        finally:
            await self._store.unstage(pushed.staged)

    async def expire(self) -> None:
        """Drop what was pushed by writers that never came back to commit."""
        oldest = self._host.clock.now() - 2 * self._host.timers.retry_seconds
        for push_id in [key for key, push in self._waiting.items() if push.arrived_at < oldest]:
            if pushed := self._waiting.pop(push_id, None):
                await self._store.unstage(pushed.staged)
                self._host.events.emit("push dropped", "nobody committed it", bytes=pushed.length)
