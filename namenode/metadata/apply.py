"""How each log entry changes the metadata. Live traffic and replay both come through `apply`.

A change either raises a `DfsError` and leaves everything as it was, or is made whole. It depends
on nothing but the state and the entry, so replaying the log always arrives at the same state.

Each kind of entry has one rule. Those for the cluster as a whole are here. The others are in
`namespace_rules.py`, `upload_rules.py` and `chunk_rules.py`, which register them on import.
"""

from msgspec.structs import replace

from dfs.wire.errors import DfsError
from namenode.metadata import changes, chunk_rules, namespace_rules, upload_rules  # noqa: F401
from namenode.metadata.changes import Entry
from namenode.metadata.edit import Edit, rule
from namenode.metadata.state import Epoch, Outcome, State


def apply(state: State, entry: Entry) -> None:
    next_id = state.next_id
    try:
        rule(entry.change, Edit(state, entry.time))
    except DfsError:
        state.next_id = next_id
        raise
    state.position += 1
    state.steps += 1
    state.forget_outcomes(entry.time)
    if entry.request_id:
        change = entry.change
        failure = change.failure if isinstance(change, changes.RequestRefused) else None
        state.outcomes[entry.request_id] = Outcome(entry.time, failure)


@rule.register
def _start_epoch(change: changes.EpochStarted, edit: Edit) -> None:
    edit.state.cluster_id = change.cluster_id
    edit.state.epochs[change.id] = Epoch(change.number, change.id, edit.state.position + 1)
    edit.tree.root.mtime = edit.tree.root.mtime or edit.time


@rule.register
def _configure(change: changes.Configured, edit: Edit) -> None:
    edit.state.settings = change.settings


@rule.register
def _set_member(change: changes.MemberSet, edit: Edit) -> None:
    edit.state.members[change.server] = change.draining


@rule.register
def _hold_deletion(change: changes.DeletionHeld, edit: Edit) -> None:
    state = edit.state
    if state.deletion_held:  # The lost end of the log may have undeleted some, so they start anew.
        state.hidden = {key: replace(entry, time=edit.time) for key, entry in state.hidden.items()}
    state.deletion_held = change.cause


@rule.register
def _refuse(change: changes.RequestRefused, edit: Edit) -> None:
    """Only the outcome changes."""
