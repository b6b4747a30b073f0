"""Safe mode: the times when the namenode knows too little to change or delete replicas.

There are two. After a start it does not know where any replica lies, so it waits for the
chunkservers' block reports (GFS 2.6.2). As in HDFS, that wait ends by itself.

Safe mode proper begins when the log turns out to have been rolled back, as by the restore of an
old backup. A replica that looks stale or orphaned may then hold acknowledged data that the log has
forgotten. This state is logged, and only an operator ends it: see `recovery/rollback.py`.
"""

from dfs.protocol.auth import Principal
from dfs.protocol.errors import DfsError, Unavailable
from dfs.protocol.messages.cluster import LogPosition, ReportLogPosition
from namenode.chunkservers.registry import ServerRegistry
from namenode.log.oplog import OpLog
from namenode.metadata import changes
from namenode.metadata.state import Metadata

ADVICE = (
    "Until `dfs admin release`, no stored chunk is deleted, repaired or changed. Before that, "
    "`dfs admin salvage` makes files of chunks that were written later."
)


def changes_to_enter(state: Metadata, reason: str) -> list[changes.Change]:
    """The log entries that put the namenode in safe mode.

    Every upload is abandoned, or it could publish a tree from which the log has lost files.
    """
    return [*map(changes.UploadAbandoned, state.uploads), changes.SafeModeSet(reason)]


class SafeMode:
    """Decides whether the namenode knows enough to act on chunks, and refuses if it does not."""

    def __init__(self, state: Metadata, log: OpLog, servers: ServerRegistry) -> None:
        self._state = state
        self._log = log
        self._servers = servers
        self.has_started = False  # The wait for block reports is over, for this whole epoch.

    # Waiting for block reports

    def require_block_reports(self) -> None:
        """Refuse until every live server has sent its first block report to this namenode."""
        if not self.has_started and (awaited := self._servers.awaited()):
            raise Unavailable(f"the namenode is waiting for reports from {', '.join(awaited)}")
        self.has_started = True

    def may_delete(self) -> bool:
        """Whether replicas may be deleted and re-replicated now.

        This waits for silent servers too, since any of them could be the one to reveal a rollback.
        """
        return not self._state.safe_mode_reason and not self._servers.awaited(until_dead=True)

    def require_may_delete(self) -> None:
        """Raise, with the reason, unless `may_delete` holds."""
        self.require_not_safe_mode()
        if awaited := self._servers.awaited(until_dead=True):
            raise Unavailable(f"nothing is deleted until {', '.join(awaited)} reports or is dead")

    # After a rollback

    def require_not_safe_mode(self) -> None:
        """Refuse a user's request for good, because no retry will bring safe mode to an end."""
        if self._state.safe_mode_reason:
            raise DfsError(self._state.safe_mode_reason)

    def require_trusted_log(self) -> None:
        """Refuse a step that would change a replica, with an error that allows a later try."""
        if self._state.safe_mode_reason:
            raise Unavailable(self._state.safe_mode_reason)

    def detect_rollback(self, node: str, seen: LogPosition) -> None:
        """Enter safe mode if `node` has seen a position of this cluster's log that is now gone."""
        if seen.cluster_id == self._state.cluster_id and not self._state.has_passed(seen):
            self.enter(node)

    async def check_shadows_position(self, request: ReportLogPosition, caller: Principal) -> None:
        self.detect_rollback("a shadow", request.log_position)

    def enter(self, node: str) -> None:
        """Enter safe mode, because `node` knows of something that the log does not."""
        if not self._state.safe_mode_reason:
            reason = (
                f"{node} has seen a state of this cluster that is not in the namenode's log, "
                "which may be an older copy. If you have a newer, put it back. "
            )
            for change in changes_to_enter(self._state, reason + ADVICE):
                self._log.record(change)
