"""The active namenode, put together from its parts."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from dfs.protocol.auth import Principal
from dfs.protocol.errors import DfsError, Unavailable
from dfs.protocol.messages import cluster, files, survey
from dfs.protocol.ports import Host, Routes
from dfs.protocol.requests import Request
from dfs.protocol.tasks import gather_or_cancel
from namenode.admin.status import Admin
from namenode.admin.survey import Surveyor
from namenode.chunks.balance import Balancer
from namenode.chunks.fencing import Fencing
from namenode.chunks.repair import Repair
from namenode.chunkservers.membership import Membership
from namenode.core import Core
from namenode.files.appends import Appends
from namenode.files.garbage import Garbage
from namenode.files.lookups import Lookups
from namenode.files.namespace import Namespace
from namenode.files.rewrites import Rewrites
from namenode.files.uploads import Uploads
from namenode.full_disk import FullDisk
from namenode.log.checkpoints import Checkpoints, Compactor
from namenode.log.oplog import OpLog
from namenode.log.role import Role
from namenode.log.store import LogStore
from namenode.metadata.changes import EpochStarted
from namenode.metadata.state import Metadata
from namenode.recovery.backups import Backups
from namenode.recovery.log_copies import LogCopies
from namenode.recovery.rollback import Rollback

EPOCH_IDS = 1 << 28  # A handle then has 60 bits. Any more, and Python takes 16 bytes more for each.

# The requests whose answers say that something has been done for good.
CHANGES = (
    files.Mutating,
    files.AllocateChunks,
    files.GetAppendLease,
    files.SealChunk,
    cluster.CollectGarbage,
)

# The requests about files that are not refused while too few chunkservers can take the log.
NEED_NO_QUORUM = (files.Reading, files.RenewUpload, files.CountConfirmed, files.SalvageChunk)


class ActiveNamenode:
    """One epoch of the namenode, from taking the role until a write to the log fails."""

    def __init__(
        self, host: Host, store: LogStore, role: Role, compactor: Compactor, state: Metadata
    ) -> None:
        log = OpLog(host, role, state)
        self.core = core = Core(host, state, log)
        self._checkpoints = Checkpoints(host, store, compactor, log, state)
        self.full_disk = FullDisk(host.name, store, self._checkpoints)
        self._fencing = fencing = Fencing(core)
        lookups = Lookups(state, core.location, fencing.true_length, core.look_for)
        namespace = Namespace(core, fencing)
        uploads = Uploads(core, fencing)
        appends = Appends(core, fencing)
        self._rewrites = rewrites = Rewrites(core, fencing)
        self._garbage = garbage = Garbage(core, uploads)
        self._repair = Repair(core, fencing)
        self.membership = membership = Membership(core, self._repair, garbage)
        rollback = Rollback(core, self._repair)
        self.copies = LogCopies(core, store, self._checkpoints)
        backups = Backups(core, store, self._checkpoints, membership, self.copies)
        self.admin = admin = Admin(
            core, store, self._checkpoints, membership, self._repair, self.copies, self.full_disk
        )
        self._surveyor = surveyor = Surveyor(core, store)
        state.on_chunk = core.servers.on_change = self._notice
        core.servers.on_first_report = garbage.notice

        self.routes: Routes = {
            files.Stat: lookups.stat,
            files.ListFolder: lookups.list_folder,
            files.Locate: lookups.locate,
            files.LocateChunk: lookups.locate_chunk,
            files.MakeFolder: namespace.make_folder,
            files.MakeFolders: namespace.make_folders,
            files.MakeFile: namespace.make_file,
            files.Rename: namespace.rename,
            files.SetAttributes: namespace.set_attributes,
            files.SetTreeAttributes: namespace.set_tree_attributes,
            files.Splice: namespace.splice,
            files.Delete: namespace.delete,
            files.Undelete: namespace.undelete,
            files.Snapshot: namespace.snapshot,
            files.SetReplication: namespace.set_replication,
            files.BeginUpload: uploads.begin,
            files.RenewUpload: uploads.renew,
            files.AllocateChunks: uploads.allocate,
            files.AddFiles: uploads.add_files,
            files.FinishUpload: uploads.finish,
            files.CountConfirmed: uploads.count_confirmed,
            files.AbortUpload: uploads.abort,
            files.GetAppendLease: appends.lease,
            files.SealChunk: appends.settle,
            files.PlanWrite: rewrites.plan,
            files.WriteAt: rewrites.write,
            files.SalvageChunk: appends.salvage,
            cluster.Register: membership.register,
            cluster.Heartbeat: membership.heartbeat,
            cluster.ReportLogPosition: membership.hear_witness,
            cluster.RegisterService: membership.announce,
            cluster.Drain: membership.drain,
            cluster.LeaveSafeMode: rollback.release,
            cluster.SalvageUnclaimed: rollback.salvage,
            cluster.ReadBackup: backups.read,
            cluster.StageBackup: backups.stage,
            cluster.PrepareRestore: backups.prepare,
            cluster.Restore: backups.restore,
            cluster.ListHidden: garbage.list_hidden,
            cluster.CollectGarbage: garbage.collect,
            cluster.Balance: Balancer(core).balance,
            cluster.GetClusterInfo: admin.greet,
            cluster.GetClusterStatus: admin.describe,
            cluster.Configure: admin.configure,
            cluster.ReadEvents: admin.read_events,
            cluster.ReadLog: admin.read_log,
            cluster.TakeCheckpoint: admin.checkpoint,
            survey.Survey: surveyor.overview,
            survey.SurveyFile: surveyor.survey_file,
            survey.ReadStory: surveyor.read_story,
            survey.SearchLog: surveyor.search_log,
        }

        number = state.epoch.number + 1 if state.epochs else 1
        while (epoch_id := host.rng.randrange(1, EPOCH_IDS)) in state.epochs:
            pass
        log.record(
            EpochStarted(state.cluster_id or host.new_id(), number, epoch_id, log.clock.boot)
        )

    def _notice(self, handle: int) -> None:
        self._repair.notice(handle)
        self._garbage.notice(handle)
        self._surveyor.tally.notice(handle)

    async def answer(self, request: Request[Any], caller: Principal) -> object:
        """No answer, not even an error, leaves before all that it could reveal is durable."""
        log, reply = self.core.log, None
        route = self.routes[type(request)]
        work = self.full_disk.guard(request, functools.partial(route, request, caller))
        await log.confirm_role()
        try:
            if type(request).__module__ == files.__name__:
                self.membership.check_is_the_clusters()
                if not isinstance(request, NEED_NO_QUORUM):
                    self.core.quorum.require_enough_servers()
            if isinstance(request, files.Mutating) and not isinstance(request, files.Delete):
                await log.once(request.request_id, request.age_seconds, work)
            else:  # A batch of deletions remembers an outcome for each path.
                reply = await work()
        except DfsError as error:
            await self._await_log(request, promises=not isinstance(error, Unavailable))
            raise
        await self._await_log(request, promises=True)
        return reply

    async def _await_log(self, request: Request[Any], *, promises: bool) -> None:
        """A change waits for the log's copies, and fails without them. The rest can do without."""
        log = self.core.log
        if promises and isinstance(request, CHANGES) and not isinstance(request, cluster.Restore):
            await log.durable()
        elif isinstance(request, cluster.Register | cluster.Heartbeat):  # The copies need these.
            await log.stored()
        else:
            await self.core.quorum.before_a_read(await log.stored())
            await log.confirm_role()

    async def run(self) -> None:
        timers = self.core.host.timers
        try:
            await gather_or_cancel(
                self.core.log.write_forever(),
                self._repair.run(),
                self.copies.run(),
                self._every(timers.heartbeat_seconds / 2, self.membership.check_pulses),
                self._every(timers.heartbeat_seconds, self._fencing.close_idle),
                self._every(timers.heartbeat_seconds, self._repair.retry_due),
                self._every(timers.suspect_after_seconds, self._garbage.scan),
                self._every(timers.suspect_after_seconds, self._rewrites.trim_old_chunks),
                self._every(timers.suspect_after_seconds, self._checkpoints.take_when_due),
            )
        finally:
            self.core.channels.close()
            self.core.state.on_chunk = lambda handle: None  # A shadow may carry on with the state.

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                await chore()
            except OSError as error:
                self.core.host.events.emit("trouble", str(error))
