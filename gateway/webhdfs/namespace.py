"""The operations that change names and attributes. Where HDFS answers false, so do they."""

from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, InvalidArgument, IsAFolder, NotAFolder, NotFound
from gateway.webhdfs.call import Call, invalid

FOLDER_MODE = 0o755


def new_name(path: str) -> str:
    if ":" in paths.name(path):
        raise InvalidArgument(f"{path}: Hadoop cannot list a name with a colon; choose another")
    return path


async def make_folders(call: Call) -> bool:
    path, mode = new_name(call.path), call.mode(unless=FOLDER_MODE)
    is_new = mode is not None and not (await call.client.stat_all([path], exact=False))[0]
    try:
        await call.client.mkdir(path)
    except NotAFolder as error:
        raise AlreadyExists(str(error)) from None
    if is_new:
        await call.client.set_attributes(path, mode=mode)
    return True


async def rename(call: Call) -> bool:
    """With options it is Hadoop's newer rename, which says why it fails and moves into nothing."""
    source = call.path
    target = new_name(call.other_path("destination", call.text("destination")))
    if options := set(filter(None, call.text("renameoptions").upper().split(","))):
        if not options <= {"NONE", "OVERWRITE", "TO_TRASH"}:
            raise invalid("renameoptions", "must be NONE, OVERWRITE or TO_TRASH")
        await call.client.rename(source, target, replace="OVERWRITE" in options)
        return True
    found, there = await call.client.stat_all([source, target], exact=False)
    if not found or source == "/":
        return False
    if there and there.is_folder:
        target = paths.join(target, paths.name(source))
    try:
        if source != target:
            await call.client.rename(source, target)
    except (NotFound, AlreadyExists, NotAFolder, IsAFolder, InvalidArgument):
        return False
    return True


async def delete(call: Call) -> bool:
    recursive = call.flag("recursive")
    if call.path == "/":
        return False
    try:
        await call.client.delete(call.path, recursive=recursive)
    except NotFound:
        return False
    return True


async def set_replication(call: Call) -> bool:
    replication = (
        call.number("replication", 1)
        or (await call.client.fetch_cluster_info()).settings.replication
    )
    if (await call.client.stat(call.path, exact=False)).is_folder:
        return False
    await call.client.set_replication(call.path, replication)
    return True


async def set_permission(call: Call) -> None:
    mode = call.mode()
    await call.client.set_attributes(call.path, mode=FOLDER_MODE if mode is None else mode)


async def set_owner(call: Call) -> None:
    owner, group = call.text("owner") or None, call.text("group") or None
    if not (owner or group):
        raise invalid("owner", "is needed if there is no group")
    await call.client.set_attributes(call.path, owner=owner, group=group)


async def set_times(call: Call) -> None:
    """A time of -1 is left as it is. Cairn keeps no access time."""
    call.number("accesstime", -1)
    time_ms = call.number("modificationtime", -1)
    mtime = None if time_ms is None or time_ms < 0 else time_ms / 1000
    await call.client.set_attributes(call.path, mtime=mtime)
