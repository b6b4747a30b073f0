"""Every operation by its method and name, and the one way in: authenticate, run, answer."""

import logging
import re
from collections.abc import Awaitable, Callable

import fastapi
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from dfs.protocol.errors import InvalidArgument, as_dfs_error
from gateway.core import Core
from gateway.webhdfs import contents, lookups, namespace
from gateway.webhdfs.access import Delegations
from gateway.webhdfs.call import Call, invalid
from gateway.webhdfs.errors import Unsupported, remote_exception

# It returns a response, a boolean, other JSON, or None for an empty 200.
Operation = Callable[[Call], Awaitable[object]]

OPERATIONS: dict[tuple[str, str], Operation] = {
    ("GET", "OPEN"): contents.read,
    ("PUT", "CREATE"): contents.create,
    ("POST", "APPEND"): contents.append,
    ("POST", "CONCAT"): contents.concat,
    ("POST", "TRUNCATE"): contents.truncate,
    ("GET", "GETFILECHECKSUM"): contents.checksum,
    ("GET", "GETFILESTATUS"): lookups.status,
    ("GET", "GETFILELINKSTATUS"): lookups.status,
    ("GET", "CHECKACCESS"): lookups.check_access,
    ("GET", "LISTSTATUS"): lookups.listing,
    ("GET", "LISTSTATUS_BATCH"): lookups.listing_batch,
    ("GET", "GETCONTENTSUMMARY"): lookups.content_summary,
    ("GET", "GETQUOTAUSAGE"): lookups.quota_usage,
    ("GET", "GETSTATUS"): lookups.capacity,
    ("GET", "GETHOMEDIRECTORY"): lookups.home,
    ("GET", "GETTRASHROOT"): lookups.trash_root,
    ("GET", "GETTRASHROOTS"): lookups.trash_roots,
    ("GET", "GETSERVERDEFAULTS"): lookups.server_defaults,
    ("GET", "GETFILEBLOCKLOCATIONS"): lookups.block_locations,
    ("GET", "GET_BLOCK_LOCATIONS"): lookups.located_blocks,
    ("PUT", "MKDIRS"): namespace.make_folders,
    ("PUT", "RENAME"): namespace.rename,
    ("DELETE", "DELETE"): namespace.delete,
    ("PUT", "SETREPLICATION"): namespace.set_replication,
    ("PUT", "SETPERMISSION"): namespace.set_permission,
    ("PUT", "SETOWNER"): namespace.set_owner,
    ("PUT", "SETTIMES"): namespace.set_times,
}

# By a word in the operation's name.
LACKING = {
    "ACL": "ACLs",
    "SNAPSHOT": "HDFS-style snapshots; `dfs snapshot` copies a tree in one step",
    "XATTR": "extended attributes",
    "STORAGEPOLICY": "storage policies",
    "ECPOLIC|ECCODEC": "erasure coding",
    "QUOTA": "quotas",
    "LINK": "symbolic links",
}


class WebHdfs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._delegations = Delegations(core)
        self._operations = OPERATIONS | {
            ("GET", "GETDELEGATIONTOKEN"): self._delegations.issue,
            ("PUT", "RENEWDELEGATIONTOKEN"): self._delegations.renew,
            ("PUT", "CANCELDELEGATIONTOKEN"): self._delegations.cancel,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(self._core, fastapi.Request(scope, receive))
        try:
            response = await self._answer(call)
        except Exception as error:
            status, envelope = remote_exception(_explained(error))
            response = call.reply(envelope, status)
        await response(scope, receive, send)

    async def _answer(self, call: Call) -> fastapi.Response:
        call.user = self._delegations.user(call)
        call.client = call.client.acting_as(call.user)
        result = await self._operation(call)(call)
        if isinstance(result, fastapi.Response):
            return result
        if result is None:
            return fastapi.Response()
        return call.reply({"boolean": result} if isinstance(result, bool) else result)

    def _operation(self, call: Call) -> Operation:
        if operation := self._operations.get((call.http.method, call.op)):
            return operation
        for method, name in self._operations:
            if name == call.op:
                raise invalid("op", f"is {name}, which takes {method}")
        for word, feature in LACKING.items():
            if re.search(word, call.op):
                raise Unsupported(f"Cairn does not support {feature}")
        if not call.op:
            raise Unsupported("op=NULL is not supported")
        raise invalid("op", "names no operation")


def _explained(error: Exception) -> Exception:
    if isinstance(error, ClientDisconnect):
        return InvalidArgument("the request was cut short")
    if isinstance(error, OSError):
        return as_dfs_error(error)
    logging.getLogger("cairn").error("a WebHDFS call failed", exc_info=error)
    return RuntimeError(f"the gateway failed with {type(error).__name__}; see its log")
