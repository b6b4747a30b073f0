"""What a put will copy and where it will land, worked out before a byte moves."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dfs.client.client import Client
from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, InvalidArgument, NotAFolder
from dfs.protocol.messages.files import IfExists
from dfs.transfer.local_disk import LocalDisk

STAGED = "staged"  # In the upload's folder, what will be moved to the target.


@dataclass
class Plan:
    """What a put will copy. Names are relative to the upload's folder."""

    target: str
    if_exists: IfExists
    files: list[tuple[str, str, int]] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(size for _, _, size in self.files)

    def final_path(self, name: str) -> str:
        below = name.removeprefix(STAGED).lstrip("/")
        return paths.join(self.target, below) if below else self.target


async def plan_put(
    client: Client,
    local: LocalDisk,
    sources: Sequence[Path],
    target: str,
    *,
    into: bool,
    overwrite: bool,
) -> Plan:
    """Everything that can be refused without moving a byte is refused here."""
    own_names = [_own_name(source) for source in sources]
    plan, names = await plan_names(client, own_names, target, into=into, overwrite=overwrite)
    for source, name in zip(sources, names, strict=True):
        await local.run(_add_tree, local, plan, str(source), name)
    await check_vacant(client, plan, names)
    return plan


async def plan_names(
    client: Client, own_names: list[str], target: str, *, into: bool, overwrite: bool
) -> tuple[Plan, list[str]]:
    """A plan with no files yet, and the name that each source takes in it."""
    existing = (await client.stat_all([target], exact=False))[0]
    if not (into or len(own_names) > 1 or (existing and existing.is_folder)):
        return Plan(target, "replace" if overwrite else "fail"), [STAGED]
    if existing and not existing.is_folder:
        raise NotAFolder(f"{target}: is a file, not a folder to put things into")
    if len(set(own_names)) < len(own_names):
        raise InvalidArgument(f"{target}: two of the sources have the same name")
    plan = Plan(target, "replace" if overwrite else "merge", folders=[STAGED])
    return plan, [f"{STAGED}/{name}" for name in own_names]


async def check_vacant(client: Client, plan: Plan, names: list[str]) -> None:
    finals = [] if plan.if_exists == "replace" else [plan.final_path(name) for name in names]
    for taken in filter(None, await client.stat_all(finals, exact=False)):
        raise AlreadyExists.unless_forced(taken.path)


def _own_name(source: Path) -> str:
    """`.` and `..` go by the names of the folders that they stand for."""
    return Path(os.path.normpath(source.absolute())).name


def _add_tree(local: LocalDisk, plan: Plan, source: str, top_name: str) -> None:
    for path, info in scan(local, source):
        name = top_name + path.removeprefix(source.rstrip("/")).rstrip("/")
        paths.split(plan.final_path(name))
        if stat.S_ISDIR(info.st_mode):
            plan.folders.append(name)
        else:
            plan.files.append((path, name, info.st_size))


def scan(local: LocalDisk, top: str) -> Iterator[tuple[str, os.stat_result]]:
    """`top` and all below it. Links are followed, since there are none in Cairn."""
    stack = [(top, frozenset[tuple[int, int]]())]
    while stack:
        path, above = stack.pop()
        info = local.stat(path)
        if stat.S_ISDIR(info.st_mode):
            if (folder := (info.st_dev, info.st_ino)) in above:
                raise InvalidArgument(
                    f"{path}: is a link to a folder that contains it; leave it out"
                )
            above |= {folder}
            stack += ((paths.join(path, name), above) for name in local.names(path))
        elif not stat.S_ISREG(info.st_mode):
            raise InvalidArgument(f"{path}: is neither a file nor a folder; leave it out")
        yield path, info
