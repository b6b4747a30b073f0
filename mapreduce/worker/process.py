"""A worker as a real process."""

import asyncio
import contextlib
import re
import shutil
import socket
from contextlib import closing
from functools import partial
from pathlib import Path

from dfs.protocol.channels import Channel, ChannelServer
from dfs.protocol.errors import InvalidArgument
from dfs.protocol.tasks import gather_or_cancel
from dfs.runtime.disk import RealFile
from dfs.runtime.host import NodeConfig
from mapreduce.messages import Fetch, WorkerInfo
from mapreduce.worker import folders, machine
from mapreduce.worker.node import Worker
from mapreduce.worker.processes import Processes

SCRATCH = "scratch"


async def serve(config: NodeConfig) -> None:
    host, endpoint = config.host(), config.listen()
    near = f"cs{config.id.removeprefix('w')}"
    info = WorkerInfo(
        endpoint.peer,
        host.new_id(),
        near,
        socket.gethostname(),
        machine.cores(),
        machine.memory_bytes(),
    )
    # Only the folders of earlier sessions: the operator may have had a scratch folder here.
    for old in config.dir.glob(f"{SCRATCH}/{'[0-9a-f]' * len(info.session)}"):
        shutil.rmtree(old, ignore_errors=True)
    root = config.dir.absolute() / SCRATCH / info.session  # The last fork server clears its own.
    environment = config.keys.client_environment(config.namenode_url)
    processes = Processes(root, info, environment, config.timers.retry_seconds)
    worker = Worker(host, config.namenode_url, info, processes)
    shuffle = ChannelServer(host, {}, {Fetch: partial(send_segments, root)})

    def obstacle() -> str | None:
        is_heard = host.clock.now() - worker.heard_at < config.timers.suspect_after_seconds
        return None if is_heard else "no job master answers"

    async def say_ready() -> None:
        """A first job should find its workers, but they need not wait for ever for a master."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(worker.joined.wait(), config.timers.silence_seconds)
        config.ready()

    config.monitor.ready_unless(obstacle)
    try:
        await gather_or_cancel(endpoint.serve_channels(shuffle), worker.run(), say_ready())
    finally:
        await processes.close()


async def send_segments(root: Path, request: Fetch, channel: Channel) -> None:
    """The serving half of the shuffle. The kernel copies the bytes, and the reducer checks them."""
    names = [request.job, *(segment.attempt for segment in request.segments)]
    if not all(re.fullmatch(r"job-[\w.-]+", name) for name in names):
        raise InvalidArgument("that is not the name of a job or an attempt")
    outputs = {name: folders.map_output(root / request.job, name) for name in names[1:]}
    gone = [name for name, path in outputs.items() if not path.exists()]
    await channel.reply(gone)
    for segment in [] if gone else request.segments:
        with closing(RealFile(outputs[segment.attempt])) as file:
            await channel.stream.send_range(file, segment.offset, segment.length)
