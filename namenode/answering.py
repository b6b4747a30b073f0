"""What the active namenode does around every request: the checks before it, and the wait after.

Memory runs ahead of the log, so no answer, not even an error, leaves before all that it could
reveal is durable (GFS 2.6.3). `routes.py` says which rules each request has.
"""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from dfs.protocol.auth import Principal
from dfs.protocol.errors import DfsError, Unavailable
from namenode.active import ActiveNamenode
from namenode.full_disk import OnFullDisk


class Remembered(enum.Enum):
    """Whether a request's outcome is logged under its id, so that a retry gets the same one."""

    NO = enum.auto()
    BY_REQUEST_ID = enum.auto()
    BY_HANDLER = enum.auto()  # The request is a batch, and its handler remembers each item.


class WaitsFor(enum.Enum):
    """Where the log must be, as far as it reached when the handler ended, before the answer."""

    DATABASE = enum.auto()
    LOG_COPIES = enum.auto()  # In the database and on chunkservers. Otherwise the request fails.
    LOG_COPIES_BRIEFLY = enum.auto()  # The same, but it is answered without copies that are slow.


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How one kind of request is treated. The defaults are those of a harmless question."""

    mutates: bool = False
    remembered: Remembered = Remembered.NO
    # It is refused while the chunkservers show that this log is not their cluster's.
    needs_matching_log: bool = False
    # It is refused at once while too few chunkservers could take a copy of the log.
    needs_log_copies: bool = False
    on_full_disk: OnFullDisk = OnFullDisk.ALLOWED
    waits_for: WaitsFor = WaitsFor.LOG_COPIES_BRIEFLY
    # If a write to the database hangs while it waits, it gets an error that says so.
    fails_if_log_hangs: bool = False


async def answer(
    active: ActiveNamenode,
    rules: Rules,
    handler: Callable[[Any, Principal], Awaitable[object]],
    request: Any,
    caller: Principal,
) -> object:
    """Run a request's handler under its rules, and return the answer once it may be sent."""
    log, reply = active.context.log, None
    is_remembered = rules.remembered is Remembered.BY_REQUEST_ID

    async def work() -> object:
        # This check is part of the work, so that the retry of a change that was made passes it.
        await active.full_disk.require_room(rules.on_full_disk, refusal_is_logged=is_remembered)
        return await handler(request, caller)

    await log.confirm_role()
    try:
        if rules.needs_matching_log:
            active.context.foreign.require_log_matches_cluster()
        if rules.needs_log_copies:
            active.context.quorum.require_enough_servers()
        if is_remembered:
            await log.once(request.request_id, request.age_seconds, work)
        else:
            reply = await work()
    except DfsError as error:
        # "Try again" promises nothing, so it must not fail for want of the log's copies.
        is_brief = isinstance(error, Unavailable) and rules.waits_for is WaitsFor.LOG_COPIES
        await _wait_for_log(active, WaitsFor.LOG_COPIES_BRIEFLY if is_brief else rules.waits_for)
        raise
    await _wait_for_log(active, rules.waits_for)
    return reply


async def _wait_for_log(active: ActiveNamenode, waits_for: WaitsFor) -> None:
    log = active.context.log
    if waits_for is WaitsFor.LOG_COPIES_BRIEFLY:
        await active.context.quorum.before_a_read(await log.stored())
        await log.confirm_role()
    elif waits_for is WaitsFor.LOG_COPIES:
        await log.durable()
    else:
        await log.stored()
