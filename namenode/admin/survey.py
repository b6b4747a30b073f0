"""Looking at the chunk map without disturbing it: what the dashboard draws.

Nothing here fences a chunk or asks a chunkserver. The totals are kept from one survey to the next,
and only chunks that something has happened to are judged again, so a survey of a quiet cluster
costs the same whatever its size. A namenode that nobody watches does none of this work.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain, groupby, islice

from msgspec.structs import replace

from dfs.protocol import paths
from dfs.protocol.auth import Principal
from dfs.protocol.events import Event
from dfs.protocol.messages import survey
from dfs.protocol.messages.chunks import FIRST_VERSION
from dfs.protocol.messages.cluster import LogLine
from dfs.protocol.messages.files import MAX_BATCH
from dfs.protocol.messages.survey import MAX_VIEWS, ChunkView, Flaw, Health
from dfs.protocol.requests import encode
from dfs.protocol.tasks import in_slices
from namenode.admin.status import log_line
from namenode.chunks.health import Census, condition, counts_for_dashboard
from namenode.chunkservers import placement
from namenode.chunkservers.packed_replicas import ServerReplicas
from namenode.chunkservers.registry import ServerRegistry
from namenode.context import NamenodeContext
from namenode.log.store import LogReader
from namenode.metadata.nodes import Chunk

MAX_PATHS = 5
MAX_STORY_STEPS = 500
OPENING_STEPS = 50
WORST_FIRST: tuple[Health, ...] = ("missing", "last", "short", "healthy")

Flaws = tuple[tuple[str, Flaw], ...]  # Of one chunk's replicas, by server.


def _health(chunk: Chunk, servers: ServerRegistry) -> Health:
    """The verdict on a chunk, in the dashboard's words."""
    verdict = Census.of(chunk, servers, counts_for_dashboard).verdict(servers.usable())
    if verdict == "missing" and not (chunk.length or chunk.open):
        return "healthy"  # It is empty, so there is nothing to lose.
    return "short" if verdict == "one rack" else verdict


class Tally:
    """The chunks that are short of replicas or have a bad one."""

    def __init__(self, context: NamenodeContext) -> None:
        self._context = context
        self._changed: dict[int, None] | None = None  # None: every chunk is to be judged.
        self._servers: dict[
            int, tuple[ServerReplicas, bool, bool]
        ] = {}  # Is it live, has it reported?
        self._racks = 0
        self._turn = asyncio.Lock()
        self.troubled: dict[Health, dict[int, Flaws]] = {kind: {} for kind in WORST_FIRST}
        self.flaws = Counter[tuple[str, Flaw]]()

    def notice(self, handle: int) -> None:
        if self._changed is not None:
            self._changed[handle] = None
            if len(self._changed) > len(self._context.state.chunks) + MAX_BATCH:
                self._changed = None

    async def update(self) -> None:
        context = self._context
        async with self._turn:
            servers = {
                s.replicas.holder: (s.replicas, s.state == "live", s.reported)
                for s in context.servers.by_id.values()
                if s.session
            }
            racks = min(2, len(placement.racks(context.servers.usable())))
            troubled = chain.from_iterable(map(list, self.troubled.values()))
            due: Iterable[int] = chain(troubled, context.state.chunks)
            if self._changed is not None and (racks, servers.keys()) == (
                self._racks,
                self._servers.keys(),
            ):
                moved = [now[0] for n, now in servers.items() if now[1:] != self._servers[n][1:]]
                due = chain(self._changed, context.servers.sweep(moved))
            self._changed, self._servers, self._racks = {}, servers, racks
            async for handles in in_slices(due):
                for handle in handles:
                    self._recount(handle)

    def _recount(self, handle: int) -> None:
        for chunks in self.troubled.values():
            for flaw in chunks.pop(handle, ()):
                self.flaws[flaw] -= 1
        if not (chunk := self._context.state.chunks.get(handle)):
            return
        servers = self._context.servers
        found = [(s, condition(s, held, chunk)) for s, held in servers.replicas(handle).items()]
        verdict = _health(chunk, servers)
        marked: Flaws = tuple((s.id, verdict if kind == "good" else kind) for s, kind in found)
        flaws = tuple(flaw for flaw in marked if flaw[1] != "healthy")
        if flaws or verdict != "healthy":
            self.troubled[verdict][handle] = flaws
            for flaw in flaws:
                self.flaws[flaw] += 1


class Surveyor:
    def __init__(self, context: NamenodeContext, store: LogReader) -> None:
        self._context = context
        self._state = context.state
        self._store = store
        self.tally = Tally(context)

    async def overview(self, request: survey.Survey, caller: Principal) -> survey.Overview:
        await self.tally.update()
        state, troubled = self._state, self.tally.troubled
        chunks = {kind: len(troubled[kind]) for kind in WORST_FIRST if kind != "healthy"}
        counts: dict[Health, int] = {"healthy": max(len(state.chunks) - sum(chunks.values()), 0)}
        counts["writing"] = len(state.allocated)
        counts.update(chunks.items())
        replicas: dict[str, dict[Flaw, int]] = {}
        for (server, kind), count in (+self.tally.flaws).items():
            replicas.setdefault(server, {})[kind] = count
        timers, now = self._context.host.timers, self._context.host.clock.now()
        silent = (
            server for server in self._context.servers.by_id.values() if server.state == "silent"
        )
        dead_in = {
            server.id: max(server.heard_at + timers.dead_after_seconds - now, 0.0)
            for server in silent
        }
        sample = self._views(sorted(self._sample()))
        return survey.Overview(counts, replicas, dead_in, timers.lease_seconds, sample)

    def _sample(self) -> set[int]:
        state, few = self._state, MAX_VIEWS // 4
        sample: set[int] = set()
        servers = self._context.servers.by_id.values()
        share = max(few // max(len(servers), 1), 1)
        spread = (handle for s in servers for handle in islice(s.replicas.newest_first(), share))
        for handle in chain(
            self._context.orders.copying,
            islice(state.open_chunks, few),
            islice(state.allocated, few),
            islice(chain(*self.tally.troubled.values()), few),
            filter(state.chunks.__contains__, spread),
            *self.tally.troubled.values(),
            reversed(state.chunks),
            state.open_chunks,
            state.allocated,
        ):
            sample.add(handle)
            if len(sample) == MAX_VIEWS:
                break
        return sample

    async def survey_file(self, request: survey.SurveyFile, caller: Principal) -> survey.FileChunks:
        file, first = self._state.tree.file(request.path), max(request.first, 0)
        unlogged = sum(self._length(chunk) - chunk.length for chunk in file.chunks[-1:])
        return survey.FileChunks(
            len(file.chunks),
            file.size + unlogged,
            sum(chunk.length for chunk in file.chunks[:first]),
            self._views(chunk.handle for chunk in file.chunks[first : first + MAX_VIEWS]),
        )

    async def read_story(self, request: survey.ReadStory, caller: Principal) -> survey.Story:
        view = next(iter(self._views([request.handle])), None)
        names = view.paths if view else []
        hidden = [h.path for n in names if (h := self._state.hidden.get(_hidden_id(n)))]
        servers = {server.id for server in self._context.servers.holders(request.handle)}
        events = self._context.host.events.since(0)
        own = [event for event in events if event.chunk == request.handle]
        servers.update(event.node for event in own)
        began = min((event.time for event in own), default=0.0)

        def bears_on_it(event: Event) -> bool:
            if event.chunk is not None or event.time < began:
                return False
            places = filter(None, (event.path, event.details.get("target")))
            return event.details.get("server") in servers or any(
                paths.is_within(name, str(place)) for place in places for name in names + hidden
            )

        story = _folded(sorted([*own, *filter(bears_on_it, events)], key=lambda event: event.time))
        left_out = max(len(story) - MAX_STORY_STEPS, 0)
        del story[OPENING_STEPS : OPENING_STEPS + left_out]
        return survey.Story(view, story, left_out)

    async def search_log(self, request: survey.SearchLog, caller: Principal) -> list[LogLine]:
        """Only entries whose bytes hold the handle's are decoded."""
        if not self._state.has_minted(request.handle):
            return []
        needle, after, end = encode(request.handle), 0, self._context.log.durable_position
        found = deque[LogLine](maxlen=MAX_STORY_STEPS)
        while after < end and (rows := await self._store.read(after, MAX_BATCH)):
            after = rows[-1].position
            for line in (log_line(row) for row in rows if needle in row.body):
                if "files" in line.change:  # An upload's, with every chunk of each.
                    found.append(replace(line, change={"change": line.change["change"]}))
                elif line.change.get("handle") == request.handle:
                    found.append(line)
        return list(found)

    def _views(self, handles: Iterable[int]) -> list[ChunkView]:
        state = self._state
        known = (
            handle for handle in handles if handle in state.chunks or handle in state.allocated
        )
        unfiled = FIRST_VERSION, 0, FIRST_VERSION
        return [self._view(state.chunks.get(h) or Chunk(h, *unfiled)) for h in known]

    def _view(self, chunk: Chunk) -> ChunkView:
        context, handle = self._context, chunk.handle
        now = context.host.clock.now()
        holders = sorted(context.servers.holders(handle), key=lambda server: server.id)
        lease = context.leases.current(handle, now) if chunk.open or not chunk.files else None
        return ChunkView(
            handle,
            _health(chunk, context.servers) if chunk.files else "writing",
            chunk.version,
            self._length(chunk),
            chunk.open,
            chunk.replication,
            [file.path for file in chunk.files[:MAX_PATHS]],
            [
                survey.ReplicaView(
                    server.id, condition(server, held, chunk), held.version, held.length
                )
                for server in holders
                for held in [server.replicas[handle]]
            ],
            survey.LeaseView(lease.primary.id, context.leases.left(handle, now)) if lease else None,
            context.orders.copying.get(handle),
        )

    def _length(self, chunk: Chunk) -> int:
        growing = chunk.open or not chunk.files
        holders = self._context.servers.live_current(chunk) if growing else []
        return min((s.replicas[chunk.handle].length for s in holders), default=chunk.length)


def _folded(story: list[Event]) -> list[Event]:
    steps = []
    for what, group in groupby(story, key=lambda event: event.what):
        *earlier, last = run = list(group)
        if what == "appended" and earlier:
            run = [replace(last, details={"times": len(run), **last.details})]
        steps += run
    return steps


def _hidden_id(path: str) -> int:
    """Of the hidden entry that a path lies in. No entry has the id 0."""
    return int(paths.split(path)[2]) if paths.is_within(path, paths.HIDDEN) else 0
