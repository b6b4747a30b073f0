"""The faults that destroy something: rot, lost and failing disks, old copies, a lost database.

No design survives the loss of all that it was promised. So these destroy at most one replica of a
chunk, or the database, and then wait, as a careful operator would, until the cluster itself says
that it has mended the harm. Then they strike again.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator

from dfs.client.backups import prepare_restore, restore_to
from dfs.client.client import Client
from dfs.client.fsck import fsck
from dfs.protocol.messages.chunks import REPLICA_FOLDER
from dfs.protocol.messages.cluster import GetClusterStatus, LeaveSafeMode
from dfs.protocol.tasks import gather_or_cancel, result_or_error
from simulator.cluster import SimCluster
from simulator.world.database import Database
from simulator.world.disk import Platter


class Losses:
    def __init__(self, cluster: SimCluster, operator: Client) -> None:
        self._cluster = cluster
        self._rng = cluster.rng
        self._emit = cluster.events.emit
        self._operator = operator
        self._rotten: set[str] = set()  # Chunks, by the name of their files.
        self._is_mending = False  # From the loss of a whole disk.
        self._faults_ended_at = math.inf
        self._restore: asyncio.Task[None] | None = None

    async def end(self) -> None:
        """A restore that is under way has to be finished, even when the faults have stopped."""
        self._faults_ended_at = self._cluster.loop.now
        if self._restore:
            await self._restore

    # One replica

    async def rot(self) -> None:
        """A bit flips, or a replica's file shrinks or vanishes."""
        machine = self._rng.choice(self._cluster.servers())
        if not self._is_mending and (names := self._unharmed_files(machine)):
            self._rot(machine, self._rng.choice(names))

    async def rot_then_keep_one_replica(self) -> None:
        """A server has rot, and cannot check for it, just when replicas are to be trimmed to one.

        With one replica of each chunk, nothing more may be destroyed in this run.
        """
        cluster = self._cluster
        await cluster.a_while()
        if self._is_mending:
            return
        self._is_mending, machine = True, self._rng.choice(cluster.servers())
        for name in self._unharmed_files(machine):
            if name.endswith(".chunk"):
                self._rot(machine, name)
        await gather_or_cancel(
            cluster.for_a_while(cluster.machines[machine].platter, "out_of_descriptors", machine),
            result_or_error(self._operator.set_replication("/", 1)),
        )

    def _unharmed_files(self, machine: str) -> list[str]:
        return [
            name
            for name, inode in self._cluster.machines[machine].platter.files.items()
            if name.startswith(REPLICA_FOLDER) and inode.data
            if name.partition(".")[0] not in self._rotten
        ]

    def _rot(self, machine: str, name: str) -> None:
        platter = self._cluster.machines[machine].platter
        self._rotten.add(name.partition(".")[0])
        inode = platter.files[name]
        at = self._rng.randrange(len(inode.data))
        how = self._rng.choice(["flips", "flips", "vanishes", "shrinks"])
        self._emit(f"file {how}", machine=machine, file=name, at=at)
        if how == "vanishes":
            del platter.files[name]
        else:
            inode.change(at, bytes([inode.data[at] ^ 1 << at % 8]) if how == "flips" else None)
            inode.sync()

    # One chunkserver's disk

    async def lose_disk(self) -> None:
        if self._may_harm_a_disk():
            async with self._until_mended():
                name = self._rng.choice(self._cluster.servers())
                self._swap_disk(name, Platter(self._rng), "disk lost")
                await self._cluster.a_while()
                self._cluster.start(name)

    async def replace_every_disk(self) -> None:
        """One after the other, so that only what is repaired in between survives."""
        for name in self._cluster.servers():
            if self._may_harm_a_disk():
                async with self._until_mended():
                    self._swap_disk(name, Platter(self._rng), "disk lost")
                    self._cluster.start(name)

    async def put_back_an_older_copy(self) -> None:
        """Mostly of a server that is being appended to, which comes back before its fellows."""
        cluster = self._cluster
        leases = [servers for servers in cluster.core.state.appended_on.values() if servers]
        servers = self._rng.choice([cluster.servers(), *leases, *leases])
        name = self._rng.choice(servers)
        older = cluster.machines[name].platter.copy()
        await asyncio.sleep(self._rng.uniform(0, 3))
        if not self._may_harm_a_disk():
            return
        async with self._until_mended():
            others = [other for other in servers if other != name and self._rng.random() < 0.9]
            for other in others:
                self._rng.choice([cluster.kill, cluster.cut_power])(other)
            self._swap_disk(name, older, "older copy put back")
            cluster.start(name)
            await asyncio.sleep(self._rng.uniform(0, 2 * cluster.timers.dead_after_seconds))
            for other in others:
                cluster.start(other)

    async def failing_disk(self) -> None:
        """It counts as a loss, since the server may take whatever it touches for damaged."""
        if self._may_harm_a_disk():
            async with self._until_mended():
                name = self._rng.choice(self._cluster.servers())
                how = self._rng.choice(["failing", "failing_syncs"])
                await self._cluster.for_a_while(self._cluster.machines[name].platter, how, name)

    def _may_harm_a_disk(self) -> bool:
        return not (self._rotten or self._is_mending)

    def _swap_disk(self, name: str, platter: Platter, what: str) -> None:
        self._cluster.cut_power(name)
        self._emit(what, machine=name)
        self._cluster.machines[name].platter = platter

    @contextlib.asynccontextmanager
    async def _until_mended(self) -> AsyncIterator[None]:
        self._is_mending = True
        yield
        while await result_or_error(self._says_it_is_mended()) is not True:
            pass
        self._emit("mended")
        self._is_mending = False

    async def _says_it_is_mended(self) -> bool:
        """The namenode's word counts only once it has heard from each server as it now runs."""
        cluster = self._cluster
        have_been_heard = not any(node.obstacle() for node in cluster.chunkservers.values())
        await asyncio.sleep(cluster.timers.heartbeat_seconds)
        if not have_been_heard:
            return False
        status = await self._operator.link.call(GetClusterStatus())
        return (
            all(server.usable and server.reported for server in status.servers)
            and not (status.repairs or status.warnings)
            and len(status.log_copies) >= 3
            and (await fsck(self._operator, "/", deep=True)).healthy
        )

    # The namenodes' disk

    async def lose_database(self) -> None:
        """Once in a run. The operator follows the runbook, while the other faults go on."""
        cluster = self._cluster
        if self._restore or self._is_mending or not self._can_do_without_the_database():
            return
        self._is_mending = True
        self._emit("database lost")
        for name in cluster.namenodes:
            cluster.cut_power(name)
        cluster.database = Database()
        for name in cluster.namenodes:
            cluster.start(name)
        self._restore = asyncio.ensure_future(self._restore_and_release())

    def _can_do_without_the_database(self) -> bool:
        """Not while reads run ahead of the log's copies, for want of chunkservers. Nor while a
        server stores nothing: with the others cut off, it would found a new cluster."""
        cluster = self._cluster
        active = cluster.namenodes.get(cluster.database.role.holder)
        if not (active and active.service) or active.service.core.quorum.is_behind_reads:
            return False
        platters = (cluster.machines[name].platter for name in cluster.servers())
        return all(any(n.endswith((".log", ".journal")) for n in p.files) for p in platters)

    async def _restore_and_release(self) -> None:
        cluster = self._cluster
        deadline = cluster.loop.now + 300
        trouble: object = "too few chunkservers came"
        while cluster.loop.now < deadline:
            try:
                async with asyncio.timeout(
                    cluster.timers.retry_seconds
                ):  # Then the operator gives up.
                    if await self._take_the_next_step():
                        self._is_mending = False
                        return
            except OSError as error:
                trouble = error
            await asyncio.sleep(cluster.timers.heartbeat_seconds)
        raise AssertionError(f"the database could not be restored: {trouble!r}")

    async def _take_the_next_step(self) -> bool:
        """Returns whether the cluster is back in service."""
        cluster, link = self._cluster, self._operator.link
        status = await link.call(GetClusterStatus())
        if status.mark.cluster_id != cluster.cluster_id:
            if len(status.strangers) >= len(cluster.servers()) - 1:
                point = await prepare_restore(link)
                # A doubt is accepted only once every server has had its chance to remove it.
                all_could_come = (
                    cluster.loop.now > self._faults_ended_at + cluster.timers.dead_after_seconds
                )
                if all_could_come or not point.doubt:
                    self._emit("restoring", point.doubt or "it has the end of the log")
                    await restore_to(link, point)
            return False
        if cluster.core.state.deletion_held:
            await link.call(LeaveSafeMode("/lost+found"))
        return True
