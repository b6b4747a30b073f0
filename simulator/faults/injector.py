"""The faults. Each begins, lasts a while and ends by itself, and several can overlap.

They may make the cluster unavailable in any way they like. Those that destroy something have to
keep to rules, and are in `losses.py`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from dfs.client.client import Client
from dfs.protocol.errors import DfsError
from dfs.protocol.messages import cluster as admin
from dfs.protocol.tasks import cancel, gather_or_cancel
from simulator.cluster import NAMENODE, SimCluster
from simulator.faults.losses import Losses
from simulator.world.disk import LATENCY_SECONDS, Platter


class Faults:
    def __init__(self, cluster: SimCluster, operator: Client) -> None:
        self._cluster = cluster
        self._rng = cluster.rng
        self._emit = cluster.events.emit
        self._operator = operator
        self._losses = Losses(cluster, operator)
        self._under_way: list[asyncio.Task[None]] = []

    async def inject(
        self, seconds: float, *, may_lose_database: bool = False, only: Collection[str] = ()
    ) -> None:
        """Strike with some of the kinds, chosen by the seed, or with `only` the named ones."""
        kinds: list[Callable[[], Awaitable[None]]] = [
            self.crash,
            self.crash_mid_write,
            self.crash_everything,
            self.strand_primary,
            self.pause,
            self.pause_everything,
            self.step_clock,
            self.partition,
            self.bad_network,
            self.slow_disk,
            self.sick_disk,
            self.sick_disk,
            self.failing_database,
            self.full_database,
            self.cut_off_database,
            self.operate,
        ]
        kinds += [self._losses.lose_database] * may_lose_database
        if self._cluster.core.state.settings.replication > 1:
            kinds += [
                self._losses.rot,
                self._losses.rot_then_keep_one_replica,
                self._losses.lose_disk,
                self._losses.replace_every_disk,
                self._losses.put_back_an_older_copy,
                self._losses.failing_disk,
            ]
        chosen = self._rng.sample(kinds, self._rng.randint(2, len(kinds)))
        chosen = [kind for kind in kinds if kind.__name__ in only] or chosen
        rate, end = self._rng.uniform(0.2, 1.0), self._cluster.loop.now + seconds
        while self._cluster.loop.now < end:
            await asyncio.sleep(self._rng.expovariate(rate))
            self._under_way.append(asyncio.ensure_future(self._rng.choice(chosen)()))
            self._cluster.check()

    async def heal(self) -> None:
        cluster = self._cluster
        await cancel(*self._under_way)
        for task in self._under_way:
            if not task.cancelled():
                task.result()
        self._emit("faults end")
        cluster.fabric.heal_all()
        cluster.fabric.loss = cluster.fabric.lateness = cluster.fabric.repetition = 0
        cluster.database.failing, cluster.database.cut_off = False, []
        cluster.database.latency_seconds = LATENCY_SECONDS
        for machine in cluster.machines.values():
            machine.platter.heal()
            machine.platter.fuse = None
            machine.process.resume()
            cluster.start(machine.name)
        await self._losses.end()

    def _anyone(self) -> str:
        return self._rng.choice([self._active(), *self._cluster.machines, *self._cluster.servers()])

    def _active(self) -> str:
        return self._cluster.database.role.holder or NAMENODE

    def _platter(self) -> tuple[str, Platter]:
        name = self._rng.choice(self._cluster.servers())
        return name, self._cluster.machines[name].platter

    async def crash(self) -> None:
        name = self._anyone()
        self._rng.choice([self._cluster.kill, self._cluster.cut_power])(name)
        await self._cluster.a_while()
        self._cluster.start(name)

    async def crash_mid_write(self) -> None:
        name, platter = self._platter()
        everyone = self._rng.random() < 0.3
        victims = list(self._cluster.machines) if everyone else [name]
        how, struck = (
            self._rng.choice([self._cluster.kill, self._cluster.cut_power]),
            asyncio.Event(),
        )

        def strike() -> None:
            for victim in victims:
                how(victim)
            struck.set()

        platter.fuse = self._rng.randrange(20), strike
        await struck.wait()
        await self._restart(victims)

    async def crash_everything(self) -> None:
        for name in self._cluster.machines:
            self._cluster.cut_power(name)
        await self._restart(list(self._cluster.machines))

    async def strand_primary(self) -> None:
        """It hears its clients for a moment in which it cannot reach its secondaries, and dies."""
        cluster, now = self._cluster, self._cluster.machines[self._active()].process.now()
        leases = (cluster.core.leases.current(h, now) for h in cluster.core.state.open_chunks)
        if lease := next(filter(None, leases), None):
            links = [(lease.primary.id, peer.id) for peer in lease.replicas[1:]]
            for link in links:
                cluster.fabric.cut(*link)
            await asyncio.sleep(self._rng.uniform(0, cluster.timers.silence_seconds))
            cluster.cut_power(lease.primary.id)
            await self._restart([lease.primary.id])
            for link in links:
                cluster.fabric.heal(*link)

    async def _restart(self, names: list[str]) -> None:
        """One may come back much later than the rest, who have to manage without it."""
        self._rng.shuffle(names)
        for name in names:
            await (
                self._cluster.a_while()
                if name == names[-1]
                else asyncio.sleep(self._rng.random() / 4)
            )
            self._cluster.start(name)

    async def pause(self) -> None:
        await self._pause([self._anyone()])

    async def pause_everything(self) -> None:
        await self._pause(list(self._cluster.machines))

    async def _pause(self, names: list[str]) -> None:
        for name in names:
            self._cluster.pause(name)
        await self._cluster.a_while()
        for name in names:
            self._cluster.resume(name)

    async def step_clock(self) -> None:
        """By seconds, an hour or a year, either way. Half of the time it is put right again."""
        name = self._anyone()
        seconds = self._rng.choice([-1, 1]) * self._rng.choice([4, 3600, 365 * 24 * 3600])
        self._cluster.step_clock(name, seconds)
        if self._rng.random() < 0.5:
            await self._cluster.a_while()
            self._cluster.step_clock(name, -seconds)

    async def partition(self) -> None:
        """Between one machine and some of the others, in one direction or both."""
        one, others = self._anyone(), list(self._cluster.machines)
        others = [
            n for n in self._rng.sample(others, self._rng.randint(1, len(others))) if n != one
        ]
        outward, inward = [(one, n) for n in others], [(n, one) for n in others]
        links = self._rng.choice([outward, inward, outward + inward])
        self._emit("partition", links=" ".join(f"{source}>{target}" for source, target in links))
        for link in links:
            self._cluster.fabric.cut(*link)
        await self._cluster.a_while()
        self._emit("partition ends", machine=one)
        for link in links:
            self._cluster.fabric.heal(*link)

    async def bad_network(self) -> None:
        kind = self._rng.choice(["loss", "lateness", "repetition"])
        chance = 0.3 if kind == "repetition" else 0.05
        await self._cluster.for_a_while(self._cluster.fabric, kind, "all", chance, 0.0)

    async def slow_disk(self) -> None:
        name, platter = self._platter()
        name, slow = self._rng.choice([(name, platter), (NAMENODE, self._cluster.database)])
        await self._cluster.for_a_while(slow, "latency_seconds", name, 0.5, LATENCY_SECONDS)

    async def sick_disk(self) -> None:
        """Nothing on it is lost. Now and then it is every chunkserver's at once."""
        cluster, one = self._cluster, [self._platter()[0]]
        how = self._rng.choice(["full", "read_only", "hung", "out_of_descriptors"])
        names = self._rng.choice([one, one, one, cluster.servers()])
        await gather_or_cancel(
            *(cluster.for_a_while(cluster.machines[n].platter, how, n) for n in names)
        )

    async def failing_database(self) -> None:
        await self._cluster.for_a_while(self._cluster.database, "failing", NAMENODE)

    async def full_database(self) -> None:
        """With the smaller reserves, checkpoints have to free some, and even that may not do."""
        database = self._cluster.database
        self._emit("database full")
        database.fill_disk(self._rng.choice([2 << 10, 16 << 10, 1 << 20]))
        try:
            await self._cluster.a_while()
        finally:
            self._emit("database has room")
            database.limit_bytes = None

    async def cut_off_database(self) -> None:
        """The active namenode can still reach everything else, and believes in its role."""
        name, database = self._active(), self._cluster.database
        self._emit("cut off from the database", machine=name)
        database.cut_off.append(name)
        await self._cluster.a_while()
        self._emit("reaches the database", machine=name)
        database.cut_off.remove(name)

    async def operate(self) -> None:
        """Not a fault, but it races with them: an operator who keeps the background work busy."""
        call, server = self._operator.link.call, self._rng.choice(self._cluster.servers())
        with contextlib.suppress(DfsError):
            match self._rng.choice(["collect", "checkpoint", "balance", "drain", "setrep"]):
                case "collect":
                    await call(
                        admin.CollectGarbage((await call(admin.GetClusterStatus())).mark.position)
                    )
                case "checkpoint":
                    await call(admin.TakeCheckpoint())
                case "balance":
                    await call(admin.Balance())
                case "drain":
                    await call(admin.Drain(server, draining=True))
                    await self._cluster.a_while()
                    await call(admin.Drain(server, draining=False))
                case "setrep":
                    await self._operator.set_replication("/", self._rng.choice([2, 3]))
