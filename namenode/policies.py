"""The choices that a namenode is handed when it starts. The defaults are those of every real one.

A coding lab passes in a student's rule, and the simulator passes in a slower pace.
"""

from typing import NamedTuple

from namenode.chunks.repair import UrgencyPolicy, urgency_of
from namenode.chunkservers import placement
from namenode.metadata.deferred import DEFAULT_PACE, Pace


class Policies(NamedTuple):
    """Decisions that can be made differently without changing the namenode's protocols."""

    place_new_chunk: placement.PlacementPolicy = placement.choose  # GFS 4.2
    repair_urgency: UrgencyPolicy = urgency_of  # GFS 4.3
    deferred_pace: Pace = DEFAULT_PACE


DEFAULT_POLICIES = Policies()
