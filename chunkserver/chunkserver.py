"""A chunkserver, put together from its parts. It runs on real ports or on simulated ones."""

from chunkserver import identity
from chunkserver.complaints import Complaints
from chunkserver.copies import ReplicaCopier
from chunkserver.fences import Fences
from chunkserver.heartbeats import Heartbeats
from chunkserver.leases import HeldLeases
from chunkserver.log_copies import LogCopyStore
from chunkserver.log_position import SeenLogPosition
from chunkserver.mutations import Mutations
from chunkserver.primary import Primary
from chunkserver.pushes import Pushes
from chunkserver.reads import Reads
from chunkserver.scrubber import Scrubber
from chunkserver.session import NamenodeSession
from chunkserver.small_chunks import SmallChunkWriter
from chunkserver.stale_replicas import StaleReplicas
from chunkserver.store import Limits, ReplicaStore
from chunkserver.trimming import Trimming
from dfs.protocol.channels import Channels, ChannelServer
from dfs.protocol.fetch import Fetcher
from dfs.protocol.messages import chunks, log_copies
from dfs.protocol.ports import Disk, Host
from dfs.protocol.requests import Peer
from dfs.protocol.tasks import gather_or_cancel


class Chunkserver:
    """One chunkserver. `server` answers its requests, and `run` does its background work."""

    def __init__(self, host: Host, disk: Disk, limits: Limits) -> None:
        self._host = host
        saved_identity = identity.load(disk, host.name)
        session = NamenodeSession()
        self.store = store = ReplicaStore(host, disk, limits)
        complaints = Complaints(host, store.space)
        self._seen = seen = SeenLogPosition(host, store, complaints, saved_identity)
        log_store = LogCopyStore(store, session, seen)
        store.load()

        self._channels = channels = Channels(host)
        fetcher = Fetcher(host, channels, near=host.name)
        reads = Reads(host, store)
        pushes = Pushes(host, store, channels)
        leases = HeldLeases(host, store, session, pushes)
        mutations = Mutations(host, store, pushes, fetcher)
        primary = Primary(host, channels, leases, mutations)
        small_chunks = SmallChunkWriter(store, leases, primary, mutations, limits.open_files)
        fences = Fences(host, store, session)
        self._scrubber = scrubber = Scrubber(host, store)
        trimming = Trimming(host, store, session, scrubber)
        copier = ReplicaCopier(host, store, session, channels, fetcher, trimming)
        stale_replicas = StaleReplicas(store, session, copier, trimming)
        self._heartbeats = Heartbeats(
            host, store, session, seen, complaints, leases, pushes, reads, log_store
        )
        self.obstacle = self._heartbeats.obstacle

        self.server = ChannelServer(
            host,
            senders={chunks.ReadChunk: reads.read_chunk},
            routes={
                # Reading (GFS 2.4)
                chunks.ReportBadBlock: scrubber.check_reported_block,
                chunks.FindRecord: reads.find_record,
                chunks.ReadReplicaJournal: reads.read_journal,
                chunks.ListReplicas: reads.list_replicas,
                chunks.GetBytesServed: reads.bytes_served,
                # Writing and record append (GFS 3.1 to 3.3)
                chunks.GrantWriteLeases: leases.accept_write_leases,
                chunks.GrantAppendLease: leases.accept_append_lease,
                chunks.Push: pushes.receive,
                chunks.Commit: primary.commit,
                chunks.AppendRecord: primary.append_record,
                chunks.GetCommittedLength: primary.committed_length,
                chunks.ApplyMutation: mutations.apply,
                chunks.ConfirmVersion: mutations.confirm_version,
                chunks.CommitSmall: small_chunks.commit,
                chunks.ApplySmall: small_chunks.apply,
                # Versions and stale replicas (GFS 4.5)
                chunks.CreateReplica: fences.create_replica,
                chunks.StopAppends: fences.stop_appends,
                chunks.Fence: fences.take_version,
                chunks.CompareStale: stale_replicas.compare,
                chunks.SetAside: stale_replicas.set_aside,
                # Re-replication (GFS 4.3)
                chunks.CopyReplica: copier.copy_replica,
                chunks.VerifyReplica: trimming.verify_replica,
                chunks.DeleteReplica: trimming.delete_replica,
                # Copies of the operation log (GFS 2.6.3)
                log_copies.WriteLogCopy: log_store.write,
                log_copies.ResumeLogCopy: log_store.resume,
                log_copies.ReadLogCopyEnds: log_store.read_ends,
                log_copies.DropLogCopies: log_store.drop,
                log_copies.ListLogCopies: log_store.list_epochs,
                log_copies.ReadLogCopy: log_store.read,
            },
        )
        self.server.check_progress = store.health.require_responsive

    async def run(self, namenode_url: str, peer: Peer, folder: str) -> None:
        """Do the background work. The caller accepts connections and hands them to `server`."""
        try:
            await gather_or_cancel(
                self._heartbeats.run(namenode_url, peer, folder),
                self._heartbeats.collect_garbage_forever(),
                self._seen.save_forever(),
                self.store.health.probe_forever(self.store.recover),
                self.store.reserve.refill_forever(self._host.timers.suspect_after_seconds),
                self._scrubber.scrub_forever(),
                self._scrubber.check_sizes_forever(),
            )
        finally:
            self._channels.close()
