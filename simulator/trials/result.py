"""What a trial of any kind reports."""

from typing import NamedTuple

from dfs.protocol.events import Event


class TrialResult(NamedTuple):
    """The verdict on one seed, with every event that led to it."""

    seed: int
    failure: BaseException | None
    trace: list[Event]
    operations: int  # How many file operations, or jobs, were checked.
    seconds: float  # How long it ran, in virtual time.
