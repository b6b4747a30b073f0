"""Checks that the clients' history could have come from a correct file system.

A history is right if it is *linearizable*: each operation can be given one moment between its
start and its end, such that the model, run in that order, answers as the cluster did. An operation
whose outcome the client never learned may have happened at any time after its start, or never.
"""

import heapq
import itertools

from simulator.checkers.model import State, outcomes
from simulator.workloads.history import Operation

GUESS_COST = 8  # A guess sets a line of search back by as much as this many explained operations.
MAX_STATES = 50_000  # After so many the search gives up, and the check fails.


def check_linearizable(history: list[Operation]) -> None:
    """Search for an order that explains the history, and raise if none is found.

    The search goes on from wherever it has explained the most with the fewest guesses. A guess is
    an operation of unknown outcome that the search takes to have happened.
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
        pointless = [state]  # A guess that leads to one of these states explains nothing new.
        for index in (index for index in waiting if ops[index].start <= ops[due].end):
            op = ops[index]
            for after, answer in reversed(outcomes(state, op, undeleted)):
                if (answer != op.result) if op.known else (after in pointless):
                    continue
                if op.kind == "touch":  # Touches are all alike, so only the first to end is tried.
                    pointless.append(after)
                rest = tuple(
                    other for other in waiting if other != index and ops[other].end >= op.start
                )
                if (key := (rest, frozenset(after.files.items()), after.hidden)) not in seen:
                    seen.add(key)
                    price = -1 if op.known else GUESS_COST
                    heapq.heappush(frontier, (cost + price, -next(order), rest, after))
    raise AssertionError(f"no order of the operations explains: {ops[furthest]}")
