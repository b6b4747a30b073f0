"""A model of a correct file system: a dict from path to bytes, changed by one operation at a time.

A folder exists as long as some file is in it. What was deleted or replaced is remembered too, so
that it can be undeleted.
"""

from collections.abc import Collection
from typing import NamedTuple

from dfs.protocol.errors import AlreadyExists, InvalidArgument, NotFound
from simulator.workloads.history import Operation, Tree

Files = dict[str, bytes]

MISSING, EXISTS, PAST_THE_END = NotFound.kind, AlreadyExists.kind, InvalidArgument.kind


class DeletedEntry(NamedTuple):
    """A file or folder that was deleted or replaced, and may yet be undeleted."""

    path: str
    tree: tuple[tuple[str, bytes], ...]


class State(NamedTuple):
    """All that the model remembers between two operations."""

    files: Files
    hidden: tuple[DeletedEntry, ...] = ()  # The oldest first.


def outcomes(state: State, op: Operation, undeleted: Collection[str]) -> list[tuple[State, object]]:
    """Each state that an operation may leave, with the answer that goes with it.

    To keep the states few, hidden files are remembered only for the paths in `undeleted`.
    """
    if op.kind == "undelete":
        return _undelete(state, op.path)
    files, answer = step(state.files, op)
    hidden, path = state.hidden, op.target if op.kind == "replace" else op.path
    if path in undeleted and files is not state.files:
        is_replaced = op.kind in ("write", "put", "replace", "truncate") and path in state.files
        if is_replaced or op.kind == "delete":
            hidden += (DeletedEntry(path, tuple(sorted(_tree(state.files, path).items()))),)
    return [(State(files, hidden), answer)]


def _undelete(state: State, path: str) -> list[tuple[State, object]]:
    """The outcomes of an undelete. It brings back the newest hidden file that has not been
    garbage collected, and any of them may have been."""
    possible: list[tuple[State, object]] = []
    hidden = state.hidden
    for index in reversed(range(len(hidden))):
        if hidden[index].path == path:
            if _tree(state.files, path):
                return [(state, EXISTS), (state, MISSING)]
            files = state.files | _placed(dict(hidden[index].tree), path)
            hidden = hidden[:index] + hidden[index + 1 :]
            possible.append((State(files, hidden), None))
    return [*possible, (State(state.files, hidden), MISSING)]


def _tree(files: Files, top: str) -> Tree:
    """The file at `top`, or the files below it."""
    below = f"{top}/"
    return {p[len(top) :]: data for p, data in files.items() if p == top or p.startswith(below)}


def _placed(tree: Tree, top: str) -> Files:
    """The files of a tree, with their full paths when it lies at `top`."""
    return {top + name: data for name, data in tree.items()}


def step(files: Files, op: Operation) -> tuple[Files, object]:
    """The files after an operation, and its answer."""
    old = files.get(op.path)
    match op.kind:
        case "create" if old is not None:
            return files, EXISTS
        case "write" | "put" | "create":
            return files | _placed(op.tree, op.path), None
        case "touch":
            return files | {op.path: old or b""}, None
        case "append":
            return files | {op.path: (old or b"") + op.data}, len(old or b"")
        case "get" | "delete" | "rename" | "replace" | "snapshot" | "concat":
            return _step_on_tree(files, op)
    if old is None:
        return files, MISSING
    match op.kind:
        case "read":
            return files, old
        case "size":
            return files, len(old)
        case _ if op.offset > len(old):
            return files, PAST_THE_END
        case "truncate":
            return files | {op.path: old[: op.offset]} if op.offset < len(old) else files, None
        case _:
            new = old[: op.offset] + op.data + old[op.offset + len(op.data) :]
            return files | {op.path: new}, None


def _step_on_tree(files: Files, op: Operation) -> tuple[Files, object]:
    """`step`, for the operations that take a whole file, or a folder with all that is in it."""
    if not (tree := _tree(files, op.path)):
        return files, MISSING
    gone = _placed(tree, op.path)
    without = {path: data for path, data in files.items() if path not in gone}
    match op.kind:
        case "get":  # It lists a folder first, and so misses files that appear after that.
            listed = op.result if isinstance(op.result, dict) and op.result else tree
            return files, {name: tree.get(name) for name in listed}
        case "delete":
            return without, None
        case "concat" if op.target not in files:
            return files, MISSING
        case "concat":
            return without | {op.target: files[op.target] + tree[""]}, None
        case "rename" | "snapshot" if _tree(files, op.target):
            return files, EXISTS
        case _:
            return (files if op.kind == "snapshot" else without) | _placed(tree, op.target), None
