"""Working out what a copy will put where, before it moves a byte.

`place_sources` applies the folder rules to the sources that the user named. `make_plan` then adds
all that is below them, and compares it with what the target holds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, DfsError, InvalidArgument, IsAFolder, NotAFolder
from dfs.protocol.tasks import in_slices, map_concurrently
from dfs.transfer.options import CopyOptions
from dfs.transfer.stores.store import LOOKUPS_AT_ONCE, Store, StoreEntry


@dataclass
class CopySource:
    """A file or folder that the user named, or that matched their glob."""

    store: Store
    entry: StoreEntry
    name: str  # What it is called if it goes into a folder.
    is_glob_match: bool = False
    means_contents: bool = False  # It was written with a / at its end.


@dataclass
class CopyTarget:
    """The place that the user named as the target."""

    store: Store
    path: str
    existing: StoreEntry | None  # What is there now.
    means_into: bool  # It was written as a folder to copy into, such as with a / at its end.


@dataclass(slots=True)
class CopyItem:
    """One file or folder to copy, and the path that it gets in the target's store."""

    store: Store
    entry: StoreEntry
    target_path: str
    is_inside_target: bool = False  # It goes below the path that the user named, not to it.
    existing: StoreEntry | None = None  # What is at `target_path` now.


@dataclass
class CopyPlan:
    """All that one copy will do."""

    target_store: Store
    options: CopyOptions
    tops: list[CopyItem] = field(default_factory=list)  # One for each source.
    folders: list[CopyItem] = field(default_factory=list)  # Each comes before those that are in it.
    files: list[CopyItem] = field(default_factory=list)
    problems: list[DfsError] = field(default_factory=list)

    @property
    def total_bytes(self) -> int:
        return sum(file.entry.size for file in self.files)

    def cannot_copy(self, problem: DfsError) -> None:
        """Fail now or, in a resumable copy, note the problem and go on with the rest."""
        if not self.options.resumable:
            raise problem
        self.problems.append(problem)


async def target_at(store: Store, path: str, means_into: bool) -> CopyTarget:
    """Describe a target, with what exists there now."""
    return CopyTarget(store, path, (await store.stat_all([path]))[0], means_into)


def place_sources(
    sources: Sequence[CopySource], target: CopyTarget, *, resumable: bool
) -> list[CopyItem]:
    """Decide for each source whether it becomes the target, or goes into it under its own name."""
    is_folder = bool(target.existing and target.existing.is_folder)

    def goes_inside(source: CopySource) -> bool:
        asked_for = target.means_into or len(sources) > 1
        if not resumable:
            return asked_for or is_folder
        if not source.entry.is_folder:
            return asked_for or is_folder or source.is_glob_match
        # Here it must not matter whether the target exists: the first run makes it, and a second
        # would then nest the folder inside its own copy.
        return source.is_glob_match or (asked_for and not source.means_contents)

    tops = []
    for source in sources:
        inside = goes_inside(source)
        if inside and target.existing and not is_folder:
            raise NotAFolder(
                f"{target.store.url(target.path)}: is a file, not a folder to copy into"
            )
        path = paths.join(target.path, source.name) if inside and source.name else target.path
        tops.append(CopyItem(source.store, source.entry, path, inside))
    for path, count in Counter(top.target_path for top in tops).most_common(1):
        if count > 1:
            raise _clash(target.store, path)
    return tops


async def make_plan(
    tops: Sequence[CopyItem], target_store: Store, options: CopyOptions
) -> CopyPlan:
    """List the trees below `tops`, and refuse or leave out whatever cannot go to its place."""
    plan = CopyPlan(target_store, options)
    tops = [top for top in tops if _has_safe_name(plan, top, _own_name(top))]
    await look_at_targets(tops, target_store, options)
    plan.tops = [top for top in tops if _fits(plan, top)]
    folders = [top for top in plan.tops if top.entry.is_folder]
    trees = await map_concurrently(folders, lambda t: _plan_tree(plan, t), limit=LOOKUPS_AT_ONCE)
    for items in (plan.tops, *trees):
        for item in items:
            (plan.folders if item.entry.is_folder else plan.files).append(item)
    if len(plan.tops) > 1:
        _require_places_differ(plan)
    return plan


def _require_places_differ(plan: CopyPlan) -> None:
    """Refuse a copy in which a file would share its place with anything from another source.

    That can happen where a source is written `SRC/`. Folders may share a place, since they merge.
    """
    taken = {folder.target_path for folder in plan.folders}
    for file in plan.files:
        if file.target_path in taken:
            raise _clash(plan.target_store, file.target_path)
        taken.add(file.target_path)


def _clash(store: Store, path: str) -> InvalidArgument:
    return InvalidArgument(f"{store.url(path)}: two sources would go there")


async def look_at_targets(
    tops: Sequence[CopyItem], target_store: Store, options: CopyOptions
) -> None:
    """Fill in what exists at each top's place, and refuse it unless the options allow for it."""
    # A link is followed only where the user named it as the folder for a resumable copy to fill.
    for follow_links in (True, False):
        some = [t for t in tops if follow_links == (options.resumable and not t.is_inside_target)]
        names = [top.target_path for top in some]
        found = await target_store.stat_all(names, follow_links=follow_links)
        for top, existing in zip(some, found, strict=True):
            if existing and not (options.overwrite or options.resumable):
                raise AlreadyExists.unless_forced(target_store.url(top.target_path))
            top.existing = existing


async def _plan_tree(plan: CopyPlan, top: CopyItem) -> list[CopyItem]:
    """All that is below a folder and can go to its place, each folder before its contents."""
    items = await _list_tree(plan, top)
    if not top.existing:
        return items
    wanted = [item.target_path for item in items]
    found = await plan.target_store.existing_below(top.target_path, wanted)
    existing = {entry.path: entry for entry in found}
    blocked: set[str] = set()
    for item in items:
        item.existing = existing.get(item.target_path)
        if paths.parent(item.target_path) in blocked or not _fits(plan, item):
            blocked.add(item.target_path)
    return [item for item in items if item.target_path not in blocked]


async def _list_tree(plan: CopyPlan, top: CopyItem) -> list[CopyItem]:
    """All that is below a folder, by name, including the folders that an object store omits."""
    prefix = paths.join(top.entry.path, "") if top.entry.path else ""
    files: dict[str, CopyItem] = {}  # By their names relative to `top`, as the folders are.
    folders: dict[str, CopyItem] = {}

    def item_for(entry: StoreEntry, name: str) -> CopyItem:
        return CopyItem(top.store, entry, paths.join(top.target_path, name), True)

    async for entries in in_slices(await top.store.list_tree(top.entry.path)):
        for entry in entries:
            # An object named exactly `prefix` is the folder's marker or, if not empty, is refused.
            name = entry.path.removeprefix(prefix) or ("" if entry.is_folder else "/")
            if name and _has_safe_name(plan, item := item_for(entry, name), name):
                (folders if entry.is_folder else files)[name] = item
                while (name := name.rpartition("/")[0]) and name not in folders:
                    folders[name] = item_for(StoreEntry(prefix + name, True), name)
    for name in sorted(files.keys() & folders.keys()):
        if files[name].entry.size:  # An empty one only marks the folder.
            url = top.store.url(files[name].entry.path)
            plan.cannot_copy(IsAFolder(f"{url}: not copied, as a folder has the same name"))
    items = files | folders
    return [items[name] for name in sorted(items)]


def _own_name(top: CopyItem) -> str:
    return paths.name(top.target_path) if top.is_inside_target else ""


def _has_safe_name(plan: CopyPlan, item: CopyItem, name: str) -> bool:
    """Whether an item can be stored under `name`, the part of its path that its source supplied.

    An object's key can be any text, and one such as `../x` must not lead outside the target.
    """
    try:
        plan.target_store.check_path(item.target_path)
        item.store.check_path(item.entry.path)
        paths.split(f"/{name}")
    except InvalidArgument as error:
        if not plan.options.resumable:
            raise
        url, cause = item.store.url(item.entry.path), str(error).rpartition(": ")[2]
        plan.problems.append(InvalidArgument(f"{url!r}: not copied: {cause}"))
        return False
    return True


def _fits(plan: CopyPlan, item: CopyItem) -> bool:
    """Whether the item's place is free, or holds something of the same kind."""
    if not (existing := item.existing):
        return True
    url = plan.target_store.url(item.target_path)
    if item.entry.is_folder and not existing.is_folder:
        plan.cannot_copy(NotAFolder(f"{url}: is a file or a link, which a folder cannot replace"))
    elif not item.entry.is_folder and (existing.is_folder or existing.is_link_to_folder):
        kind = "a link to a folder" if existing.is_link_to_folder else "a folder"
        plan.cannot_copy(IsAFolder(f"{url}: is {kind}, which a file cannot replace"))
    else:
        return True
    return False
