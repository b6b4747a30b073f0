"""Events in plain words. A message between two nodes becomes a step with a sender and a receiver.

An event that has no wording here is told as `dfs events` prints it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from dfs.protocol.events import Event, short_name
from dfs.protocol.paths import UPLOADS
from dfs.protocol.sizes import format_size
from dfs.protocol.tracing import ANSWERED, ASKED


class Step(NamedTuple):
    time: float
    node: str
    to: str  # Empty for what a node does by itself.
    text: str
    is_answer: bool = False


# For each request, what is asked and what is answered. An empty answer is not worth a step.
MESSAGES = {
    "Stat": ("look up {paths}", ""),
    "ListFolder": ("list {path}", ""),
    "Locate": ("where are the chunks of {paths}?", "{reply}"),
    "LocateChunk": ("where is {chunk} now?", "{reply}"),
    "MakeFile": ("make {path}, unless it exists", ""),
    "Delete": (
        "delete {paths}",
        "done; the log is synced and copied, and the replicas stay for now",
    ),
    "BeginUpload": ("begin an upload", ""),
    "RenewUpload": ("the upload is still going on", ""),
    "AllocateChunks": ("allocate chunks of {sizes} bytes", "{reply} (primary first)"),
    "AddFiles": ("here is what the upload holds", ""),
    "FinishUpload": ("finish the upload, as {target}", "done; the log is synced and copied"),
    "AbortUpload": ("give the upload up", ""),
    "GetAppendLease": ("who holds the lease on the end of {path}?", "{reply} (primary first)"),
    "SealChunk": ("end version {version} of {chunk}, so that its contents are certain", "{reply}"),
    "GrantWriteLeases": ("take the lease on {leases}", ""),
    "GrantAppendLease": ("take the lease on {lease}", ""),
    "CreateReplica": ("make an empty replica of {chunk}", ""),
    "StopAppends": ("take no more records for {chunk} v{version}, and say how long it is", ""),
    "Fence": ("{chunk} is now version {version}; refuse older ones", ""),
    "Push": ("push {size} for {chunk}", "every server from here on has the bytes of {chunk}"),
    "Commit": ("commit {chunk}", "acknowledge {chunk}"),
    "CommitSmall": (
        "commit {chunks}, whose few bytes ride along in place of a push",
        "acknowledge {chunks}",
    ),
    "AppendRecord": (
        "append a record to {chunk} v{version}",
        "acknowledge: it is at offset {reply}",
    ),
    "ApplyMutation": (
        "apply serial number {serial} to {chunk}",
        "acknowledge serial number {serial} of {chunk}: synced",
    ),
    "ApplySmall": (
        "apply serial number 1 to {chunks}",
        "acknowledge serial number 1 of {chunks}: synced",
    ),
    "FindRecord": ("does {chunk} hold a record with my id?", "yes, at offset {reply}"),
    "ReadChunk": (
        "read {size} of {chunk} v{version}, from offset {offset}",
        "the bytes of {chunk}, with their checksums",
    ),
    "GetCommittedLength": ("how much of {chunk} is committed?", "{reply} bytes"),
    "ConfirmVersion": ("is {chunk} still version {version}?", "yes"),
    "ReportBadBlock": ("your block of {chunk} at offset {offset} fails its checksum", ""),
    "Submit": ("submit the job", "it is {reply}"),
}
EMPTY_ANSWERS = {
    "AppendRecord": "{chunk} has no room for it",
    "FindRecord": "no",
    "Locate": "there are none",
}

# Records of the operation log, which are told with their position.
RECORDS = {
    "epoch started": "epoch {number} begins",
    "upload begun": "an upload has a private folder",
    "handles minted": "new chunk handles: {count}",
    "files added": "the private folder gains files: {files}, folders: {folders}",
    "upload finished": "the upload moves to {path}, all at once",
    "upload abandoned": "the upload is dropped",
    "file made": "{path} exists",
    "folder made": "the folder {path} exists",
    "renamed": "{path} is renamed to {target}",
    "deleted": "{path} is renamed to a hidden name",
    "undeleted": "a hidden file is renamed to {path}",
    "purged": "a hidden file is dropped for good",
    "snapshotted": "{target} shares the chunks of {path}",
    "chunk added": "{chunk} is the new end of {path}",
    "chunk opened": "{chunk} is open for appends",
    "version reserved": "version {version} of {chunk} is taken",
    "chunk closed": "{chunk} is closed at version {version}, with {length} bytes",
    "replica set aside": "a stale replica of {chunk} is kept as a hidden file",
    "chunk rewritten": "{chunk} is swapped into {path}, at index {index}",
}

HAPPENINGS = {
    "lease granted": "{primary} is primary for {chunk} v{version}",
    "push received": "has {size} for {chunk}, not yet part of any replica",
    "replica written": "syncs its replica of {chunk} (serial number {serial}, {size})",
    "committed": "serial number {serial} of {chunk} is synced on {on}",
    "appended": "serial number {serial} of {chunk} is synced on every replica (records: {records})",
    "fenced": "stores version {version} of {chunk}, of which it has {length} bytes",
    "lease given up": "gives up its lease on {chunk}",
    "read failed": "cannot use {on}'s replica of {chunk}",
    "waiting": "will try again",
    "server live": "hears from {server}",
    "server silent": "misses the heartbeats of {server}, and avoids it",
    "server dead": "declares {server} dead",
    "server in trouble": "hears that {server} cannot store more",
    "server given up": "stops counting on the replicas of {server}",
    "registered": "registers, and reports its replicas: {replicas}",
    "recovered": "loads the checkpoint at #{checkpoint}, and replays {replayed} records",
    "role taken": "takes the active role",
    "log copied": "has copied its log to {server}",
    "checkpoint written": "writes a checkpoint of the log up to #{position}",
    "copy ordered": "copy {chunk}",
    "replica copied": "has copied {chunk} from a peer",
    "trim ordered": "delete your replica of {chunk}",
    "replica deleted": "deletes its replica of {chunk}",
    "replica damaged": "marks its replica of {chunk} as damaged",
    "job accepted": "writes {task} ({name}) to its journal",
    "step started": "plans the tasks: {maps} to map, {reducers} to reduce",
    "step finished": "every task has a winner",
    "output gathered": "has gathered the winners' files for {path}",
    "job succeeded": "{task} has succeeded",
    "job failed": "{task} has failed",
    "job killed": "{task} was killed",
    "attempt started": "run {task}",
    "backup started": "run {task}, as a backup",
    "attempt succeeded": "{task} is done",
    "attempt failed": "{task} has failed",
    "attempt stopped": "stop {task}",
    "attempt lost": "gives up {task} on {on}",
    "map output lost": "the output of {task} is lost with {on}",
    "worker lost": "gives up on {worker}",
}
_ORDERS = ("copy ordered", "trim ordered", "attempt started", "backup started", "attempt stopped")
_REPORTS = ("attempt succeeded", "attempt failed")


def steps_of(events: Iterable[Event]) -> list[Step]:
    events = list(events)
    masters = {event.node for event in events if event.what == "job accepted"}
    # Of a job master's dealings with the file system, the log records say enough.
    told = (_step(event) for event in events if event.details.get("by") not in masters)
    return [step for step in told if step.text]


def _step(event: Event) -> Step:
    what, details = event.what, event.details
    if what in (ASKED, ANSWERED):
        return _message(event)
    if what in RECORDS:
        text = f"log record #{details['position']}: {_filled(RECORDS[what], event)}"
    elif what in HAPPENINGS:
        text = _filled(HAPPENINGS[what], event)
    else:
        text = str(replace(event, node="", why=""))
    text += f" ({event.why})" if event.why else ""
    other = str(details.get("to") or details.get("on"))
    if what in _REPORTS:
        return Step(event.time, other, event.node, text, is_answer=True)
    return Step(event.time, event.node, other if what in _ORDERS else "", text)


def _message(event: Event) -> Step:
    request, sender = str(event.details["request"]), str(event.details["by"])
    question, answer = MESSAGES.get(request, (request, ""))
    if event.what == ASKED:
        onward = event.details.get("onward")
        text = _filled(question, event) + (f", to be passed on to {onward}" if onward else "")
        return Step(event.time, sender, event.node, text)
    reply = event.details.get("reply", "")
    if failure := event.why or (request == "Delete" and reply):
        text = f"failed: {failure}"
    else:
        text = _filled(EMPTY_ANSWERS.get(request, answer) if reply == "" else answer, event)
    return Step(event.time, event.node, sender, text, is_answer=True)


def _filled(template: str, event: Event) -> str:
    details = event.details
    words = {
        "path": event.path,
        "task": event.task,
        "chunk": "a new chunk" if event.chunk is None else f"chunk {short_name(event.chunk)}",
        "size": format_size(int(details.get("bytes", details.get("length", 0)))),
    }
    return re.sub(rf"{re.escape(UPLOADS)}/\w+", "(upload)", template.format_map(words | details))
