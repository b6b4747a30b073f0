"""Asking several chunkservers at once which replicas they hold, without waiting for a slow one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping

from dfs.protocol.errors import DfsError
from dfs.protocol.messages.chunks import ListReplicas, ReplicaState
from dfs.protocol.tasks import cancel
from namenode.chunkservers.registry import Server
from namenode.context import NamenodeContext


class ReplicaPoll:
    """The answers that one request has had from chunkservers, and which servers let it down."""

    def __init__(self, context: NamenodeContext) -> None:
        self._context = context
        self.answers = defaultdict[int, dict[Server, ReplicaState]](dict)  # By handle.
        self.failed: set[Server] = set()  # These are not asked again.
        self._slow: set[Server] = set()  # These are waited for only if the others are not enough.

    async def ask(
        self, questions: Mapping[Server, list[int]], is_enough: Callable[[], bool]
    ) -> list[Server]:
        """Ask each live server about its handles, and return those that answered.

        All get a moment to answer. After that, the wait ends as soon as the answers are enough.
        """
        calls = {
            server: asyncio.create_task(self._ask_one(server, handles))
            for server, handles in questions.items()
            if server.state == "live" and server.session and server not in self.failed
        }
        try:
            if prompt := [call for server, call in calls.items() if server not in self._slow]:
                await asyncio.wait(prompt, timeout=self._context.host.timers.heartbeat_seconds / 2)
            while (waiting := [c for c in calls.values() if not c.done()]) and not is_enough():
                await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            self._slow.update(server for server, call in calls.items() if not call.done())
            return [server for server, call in calls.items() if call.done() and call.result()]
        finally:
            await cancel(*calls.values())

    async def _ask_one(self, server: Server, handles: list[int]) -> bool:
        """Ask one server, and return whether it answered. A question need not wait for the log."""
        context = self._context
        try:
            held = await context.orders.channels.call(server.peer, ListReplicas(handles))
        except DfsError:
            self.failed.add(server)
            return False
        for handle in handles:
            self.answers[handle].pop(server, None)
        for replica in held:
            self.answers[replica.handle][server] = replica
            if replica.handle not in server.replicas:
                context.servers.assume(server, replica.handle, replica)
        return True
