"""The primary: the replica that holds a chunk's lease and so orders its mutations (GFS 3.1, 3.3).

It gives each mutation a serial number, and acknowledges once *every* replica of its version has
synced it. After any failure it gives the lease up, rather than retry and leave the replicas with
different bytes as GFS does. The namenode's fence then brings them level.

A primary that has been deposed need not know it: the fence has raised the version on at least one
of its replicas, which will refuse it.
"""

import asyncio
from collections import defaultdict, deque
from dataclasses import dataclass, field

from chunkserver.mutations import Mutations, check_record
from chunkserver.pushes import Pushes
from chunkserver.store import Store
from dfs.protocol.channels import Channel, Channels
from dfs.protocol.errors import InvalidArgument, Refused
from dfs.protocol.messages.chunks import (
    AddRecords,
    AppendRecord,
    ApplyMutation,
    ApplySmall,
    Commit,
    CommitSmall,
    ConfirmVersion,
    GetCommittedLength,
    GrantAppendLease,
    GrantWriteLeases,
    Lease,
    Record,
    ServerFault,
    SmallChunk,
)
from dfs.protocol.ports import Host
from dfs.protocol.push import WriteFailed, blaming
from dfs.protocol.requests import Peer

MAX_RECORDS_PER_CHUNK = 1 << 17  # Bounds the request ids that a primary keeps and a copy carries.
BATCH_BYTES = 4 << 20

Step = (
    ApplyMutation | ApplySmall | ConfirmVersion
)  # What a primary asks of a replica, its own included.


@dataclass
class Term:
    """A lease, and what has been ordered under it."""

    lease: Lease
    length: int  # Synced on every replica.
    capacity: int
    expires_at: float
    used_at: float
    earlier_records: int
    serial: int = 0
    waiting: deque[Record] = field(default_factory=deque)
    offsets: dict[str, int | None] = field(default_factory=dict)  # None: it found the chunk full.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Primary:
    def __init__(
        self, host: Host, store: Store, channels: Channels, pushes: Pushes, mutations: Mutations
    ) -> None:
        self._host = host
        self._store = store
        self._channels = channels
        self._pushes = pushes
        self._mutations = mutations
        self._terms: dict[int, Term] = {}

    # The lease

    def accept_write_leases(self, grant: GrantWriteLeases) -> None:
        now = self._host.clock.now()
        expires_at = now + self._host.timers.lease_seconds
        for lease in grant.leases:
            self._terms[lease.handle] = Term(lease, 0, 0, expires_at, now, 0)

    def accept_append_lease(self, grant: GrantAppendLease) -> None:
        lease, now = grant.lease, self._host.clock.now()
        replica = self._store.get(lease.handle, lease.version, exactly=True)
        if replica.led:
            raise Refused("it has led this version before")
        replica.led = True
        expires_at = now + self._host.timers.lease_seconds
        self._terms[lease.handle] = Term(
            lease, grant.length, grant.chunk_size, expires_at, now, replica.records
        )

    def in_use(self) -> list[tuple[int, int]]:
        """The leases worth renewing. The others run out, and are forgotten here."""
        now = self._host.clock.now()
        self._terms = {key: term for key, term in self._terms.items() if term.expires_at > now}
        for handle, term in self._terms.items():
            if handle in self._pushes.under_way or term.turn.locked():
                term.used_at = now
        return [
            (handle, term.lease.version)
            for handle, term in self._terms.items()
            if now - term.used_at < self._host.timers.lease_seconds
        ]

    def renew(self, handles: list[int], asked_at: float) -> None:
        for handle in handles:
            if term := self._terms.get(handle):
                term.expires_at = max(term.expires_at, asked_at + self._host.timers.lease_seconds)

    def _term(self, handle: int, version: int | None = None) -> Term:
        term = self._terms.get(handle)
        if not term or term.expires_at <= self._host.clock.now():
            raise Refused("it does not hold the chunk's lease")
        if version not in (None, term.lease.version):
            raise Refused(f"its lease is for version {term.lease.version}, not {version}")
        return term

    def _resign(self, term: Term) -> None:
        if self._terms.get(term.lease.handle) is term:
            del self._terms[term.lease.handle]

    def _give_up(self, term: Term, fault: ServerFault) -> None:
        self._resign(term)
        self._host.events.emit("lease given up", str(fault), chunk=term.lease.handle)

    # Mutations

    async def commit(self, request: Commit, channel: Channel) -> ServerFault | None:
        """A new chunk is written by one mutation, and the lease ends with it."""
        term = self._term(request.handle)
        self._resign(term)
        order = ApplyMutation(request.handle, term.lease.version, 1, request.mutation)
        if fault := await self._on_every_replica(term, order):
            return fault
        self._committed(term.lease)
        return None

    async def commit_small(self, request: CommitSmall, channel: Channel) -> ServerFault | None:
        """Each server gets all its replicas of these chunks in one order."""
        terms = [self._term(chunk.handle) for chunk in request.chunks]
        shares = defaultdict[Peer, list[SmallChunk]](list)
        for chunk, term in zip(request.chunks, terms, strict=True):
            self._resign(term)
            for peer in term.lease.replicas:
                shares[peer].append(chunk)
        fault = await self._on_each({peer: ApplySmall(share) for peer, share in shares.items()})
        for term in terms:
            if fault:
                self._give_up(term, fault)
            else:
                self._committed(term.lease)
        return fault

    def _committed(self, lease: Lease) -> None:
        servers = " ".join(peer.id for peer in lease.replicas)
        self._host.events.emit("committed", chunk=lease.handle, serial=1, on=servers)

    async def append(self, request: AppendRecord, channel: Channel) -> int | ServerFault | None:
        """Whoever's turn it is appends all the records that wait, so that they share a sync."""
        term, record = self._term(request.handle, request.version), request.record
        if not record.data:
            raise InvalidArgument("a record needs at least one byte")
        check_record(record)
        term.used_at = self._host.clock.now()
        term.waiting.append(record)
        async with term.turn:
            while record.request_id not in term.offsets:
                if fault := await self._append_batch(self._term(request.handle, request.version)):
                    return fault
        return term.offsets[record.request_id]

    async def _append_batch(self, term: Term) -> ServerFault | None:
        records, offsets, end = [], dict[str, int | None](), term.length
        while term.waiting and end - term.length < BATCH_BYTES:
            record = term.waiting.popleft()
            if record.request_id in term.offsets or record.request_id in offsets:
                continue
            count = term.earlier_records + len(term.offsets) + len(offsets)
            if count >= MAX_RECORDS_PER_CHUNK or end + len(record.data) > term.capacity:
                offsets[record.request_id] = None
            else:
                offsets[record.request_id] = end
                records.append(record)
                end += len(record.data)
        if records:
            term.serial += 1
            handle, version = term.lease.handle, term.lease.version
            order = ApplyMutation(handle, version, term.serial, AddRecords(term.length, records))
            if fault := await self._on_every_replica(term, order):
                return fault
            self._host.events.emit(
                "appended",
                chunk=handle,
                serial=term.serial,
                records=len(records),
                offset=term.length,
                length=end,
            )
        term.length = end
        term.offsets |= offsets
        return None

    async def length(self, request: GetCommittedLength, channel: Channel) -> int:
        """Asking the replicas first proves that no later version has been writing meanwhile."""
        term = self._term(request.handle, request.version)
        if fault := await self._on_every_replica(
            term, ConfirmVersion(request.handle, request.version)
        ):
            raise Refused(str(fault))
        return term.length

    async def _on_every_replica(self, term: Term, request: Step) -> ServerFault | None:
        if fault := await self._on_each(dict.fromkeys(term.lease.replicas, request)):
            self._give_up(term, fault)
        return fault

    async def _on_each(self, requests: dict[Peer, Step]) -> ServerFault | None:
        faults = await asyncio.gather(*map(self._on, requests, requests.values()))
        return next(filter(None, faults), None)

    async def _on(self, peer: Peer, request: Step) -> ServerFault | None:
        try:
            with blaming(peer.id):
                if peer.id != self._host.name:
                    await self._channels.call(peer, request)
                elif isinstance(request, ApplyMutation):
                    await self._mutations.apply(request)
                elif isinstance(request, ApplySmall):
                    await self._mutations.apply_small(request)
                else:
                    await self._mutations.confirm(request)
        except WriteFailed as error:
            return error.fault
        return None
