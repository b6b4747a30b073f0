"""The file system as it should be: a dict from path to bytes, changed one whole step at a time.

A folder is there as long as some file is in it. What was deleted or replaced is remembered too, so
that it can be undeleted.

A history is right if it is *linearizable*: each operation can be given one moment between its
start and its end, such that the model, run in that order, answers as the cluster did. One whose
outcome the client never learned may have happened at any time after its start, or not at all.
"""

import heapq
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal[
    "write",  # From memory or a stream, replacing what is there.
    "put",  # From the local disk, replacing what is there.
    "create",  # From the local disk, unless something is there.
    "touch",
    "append",
    "write_at",
    "truncate",
    "concat",  # The file moves to the end of the target.
    "delete",
    "undelete",
    "rename",
    "replace",  # A rename that may take the place of a file.
    "snapshot",
    "read",
    "get",
    "size",
]
Files = dict[str, bytes]
Tree = dict[str, bytes]  # By what follows the path of its top, which for a lone file is "".

MISSING, EXISTS, OUTSIDE = "NotFound", "AlreadyExists", "InvalidArgument"
GUESS_COST = 8
MAX_STATES = 50_000


@dataclass
class Operation:
    client: str
    kind: Kind
    path: str
    data: bytes = b""
    target: str = ""
    offset: int = 0
    start: float = 0.0
    end: float = math.inf
    known: bool = False
    result: object = None
    members: Tree = field(default_factory=dict)  # In place of `data`, for a put of a folder.

    @property
    def tree(self) -> Tree:
        return self.members or {"": self.data}

    def __str__(self) -> str:
        result = _brief(self.result) if self.known else "outcome unknown"
        offset = f"at {self.offset}" if self.kind in ("write_at", "truncate") else ""
        data = _brief(self.members or self.data or "")
        words = self.client, self.kind, self.path, self.target, offset, data
        return f"{self.start:.3f}..{self.end:.3f} {' '.join(filter(None, words))} -> {result}"


def _brief(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_brief(data)}".strip() for name, data in sorted(value.items()))
    return f"{len(value)} bytes {value[:4].hex()}" if isinstance(value, bytes) else str(value)


class Hidden(NamedTuple):
    path: str
    tree: tuple[tuple[str, bytes], ...]


class State(NamedTuple):
    files: Files
    hidden: tuple[Hidden, ...] = ()  # The oldest first.


def outcomes(state: State, op: Operation, undeleted: Collection[str]) -> list[tuple[State, object]]:
    """Each state that an operation may leave, with its answer.

    What is hidden is remembered only for the paths that are ever `undeleted`.
    """
    if op.kind == "undelete":
        return _undelete(state, op.path)
    files, answer = step(state.files, op)
    hidden, path = state.hidden, op.target if op.kind == "replace" else op.path
    if path in undeleted and files is not state.files:
        is_replaced = op.kind in ("write", "put", "replace", "truncate") and path in state.files
        if is_replaced or op.kind == "delete":
            hidden += (Hidden(path, tuple(sorted(_tree(state.files, path).items()))),)
    return [(State(files, hidden), answer)]


def _undelete(state: State, path: str) -> list[tuple[State, object]]:
    """It brings back the latest that has not been collected, and any may have been."""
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
    below = f"{top}/"
    return {p[len(top) :]: data for p, data in files.items() if p == top or p.startswith(below)}


def _placed(tree: Tree, top: str) -> Files:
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
            return files, OUTSIDE
        case "truncate":
            return files | {op.path: old[: op.offset]} if op.offset < len(old) else files, None
        case _:
            new = old[: op.offset] + op.data + old[op.offset + len(op.data) :]
            return files | {op.path: new}, None


def _step_on_tree(files: Files, op: Operation) -> tuple[Files, object]:
    """For the operations that take a whole file, or a folder with all that is in it."""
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


def check(history: list[Operation]) -> None:
    """Search for an order that explains the history, and raise if none is found.

    The search goes on from wherever it has explained the most with the fewest guesses, a guess
    being an operation of unknown outcome that it takes to have happened.
    """
    ops = sorted(history, key=lambda op: op.end)
    order = itertools.count()
    undeleted = {op.path for op in ops if op.kind == "undelete"}
    frontier = [(0, 0, tuple(range(len(ops))), State({}))]
    seen: set[object] = set()
    furthest = 0
    while frontier and len(seen) < MAX_STATES:
        cost, _, waiting, state = heapq.heappop(frontier)
        due = next((index for index in waiting if ops[index].known), None)
        if due is None:
            return
        furthest = max(furthest, due)
        pointless = [state]
        for index in (index for index in waiting if ops[index].start <= ops[due].end):
            op = ops[index]
            for after, answer in reversed(outcomes(state, op, undeleted)):
                if (answer != op.result) if op.known else (after in pointless):
                    continue
                if op.kind == "touch":  # They are all alike, so the one that ends first will do.
                    pointless.append(after)
                rest = tuple(
                    other for other in waiting if other != index and ops[other].end >= op.start
                )
                if (key := (rest, frozenset(after.files.items()), after.hidden)) not in seen:
                    seen.add(key)
                    price = -1 if op.known else GUESS_COST
                    heapq.heappush(frontier, (cost + price, -next(order), rest, after))
    raise AssertionError(f"no order of the operations explains: {ops[furthest]}")
