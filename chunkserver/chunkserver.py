"""A chunkserver, put together from its parts. It runs on real ports or on simulated ones."""

from chunkserver import identity
from chunkserver.heartbeats import Heartbeats
from chunkserver.mutations import Mutations
from chunkserver.orders import Orders
from chunkserver.primary import Primary
from chunkserver.pushes import Pushes
from chunkserver.reads import Reads
from chunkserver.scrubber import Scrubber
from chunkserver.store import Limits, Store
from dfs.protocol.channels import Channels, ChannelServer
from dfs.protocol.fetch import Fetcher
from dfs.protocol.messages import chunks
from dfs.protocol.ports import Disk, Host
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import gather_or_cancel


class Chunkserver:
    def __init__(self, host: Host, disk: Disk, limits: Limits) -> None:
        self._host = host
        me = identity.load(disk, host.name)
        self.store = store = Store(host, disk, limits)
        store.load()

        self._channels = channels = Channels(host)
        fetcher = Fetcher(host, channels, near=host.name)
        reads = Reads(host, store)
        pushes = Pushes(host, store, channels)
        mutations = Mutations(host, store, pushes, fetcher)
        primary = Primary(host, store, channels, pushes, mutations)
        self._scrubber = scrubber = Scrubber(host, store)
        self._heartbeats = Heartbeats(host, store, primary, pushes, reads, me)
        self.obstacle = self._heartbeats.obstacle
        orders = Orders(host, store, channels, fetcher, primary, scrubber, self._heartbeats)

        self.server = ChannelServer(
            host,
            senders={chunks.ReadChunk: reads.read},
            routes={
                chunks.ReportBadBlock: scrubber.suspect,
                chunks.FindRecord: reads.find_record,
                chunks.ReadReplicaJournal: reads.history,
                chunks.ListReplicas: reads.holdings,
                chunks.GetBytesServed: reads.traffic,
                chunks.Push: pushes.receive,
                chunks.Commit: primary.commit,
                chunks.CommitSmall: primary.commit_small,
                chunks.AppendRecord: primary.append,
                chunks.GetCommittedLength: primary.length,
                chunks.ApplyMutation: mutations.apply,
                chunks.ApplySmall: mutations.apply_small,
                chunks.ConfirmVersion: mutations.confirm,
                chunks.GrantWriteLeases: orders.grant_write_leases,
                chunks.GrantAppendLease: orders.grant_append_lease,
                chunks.CreateReplica: orders.create_replica,
                chunks.StopAppends: orders.stop_appends,
                chunks.Fence: orders.fence,
                chunks.CopyReplica: orders.copy,
                chunks.VerifyReplica: orders.inspect,
                chunks.DeleteReplica: orders.discard,
                chunks.CompareStale: orders.compare_stale,
                chunks.SetAside: orders.set_aside,
                chunks.WriteLogCopy: orders.write_log_copy,
                chunks.ResumeLogCopy: orders.resume_log_copy,
                chunks.ReadLogCopyEnds: store.logs.ends,
                chunks.DropLogCopies: orders.drop_log_copies,
                chunks.ListLogCopies: store.logs.list_all,
                chunks.ReadLogCopy: store.logs.read,
            },
        )
        self.server.check_progress = store.health.require_responsive

    async def run(self, namenode_url: str, peer: Peer, folder: str) -> None:
        """The background work. Connections are the caller's to hand to `server`."""
        try:
            await gather_or_cancel(
                self._heartbeats.run(namenode_url, peer, folder),
                self._heartbeats.follow_up_forever(),
                self._heartbeats.save_marks_forever(),
                self.store.health.probe_forever(self.store.recover),
                self.store.reserve.refill_forever(self._host.timers.suspect_after_seconds),
                self._scrubber.scrub_forever(),
                self._scrubber.survey_forever(),
            )
        finally:
            self._channels.close()
