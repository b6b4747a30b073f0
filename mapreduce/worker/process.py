"""A worker as a real process."""

import asyncio
import contextlib
import shutil
import socket
from functools import partial

from dfs.protocol.channels import ChannelServer
from dfs.protocol.tasks import gather_or_cancel
from dfs.runtime.node_config import NodeConfig
from mapreduce.protocol.messages import FetchMapOutput, WorkerInfo
from mapreduce.worker import machine
from mapreduce.worker.heartbeats import WorkerNode
from mapreduce.worker.process_runner import ProcessRunner
from mapreduce.worker.shuffle import send_segments

SCRATCH = "scratch"


async def serve(config: NodeConfig) -> None:
    """Run a worker until it is cancelled."""
    host, endpoint = config.host(), config.listen()
    assert config.beside
    info = WorkerInfo(
        endpoint.peer,
        host.new_id(),
        config.beside,
        socket.gethostname(),
        machine.cores(),
        machine.memory_bytes(),
    )
    # Remove only what earlier sessions left. The operator may have had a scratch folder here.
    for old in config.dir.glob(f"{SCRATCH}/{'[0-9a-f]' * len(info.session)}"):
        shutil.rmtree(old, ignore_errors=True)
    root = config.dir.absolute() / SCRATCH / info.session  # The last fork server clears its own.
    environment = config.keys.client_environment(config.namenode_url)
    processes = ProcessRunner(root, info, environment, config.timers.retry_seconds)
    worker = WorkerNode(host, config.namenode_url, info, processes)
    shuffle = ChannelServer(host, {}, {FetchMapOutput: partial(send_segments, root)})

    def obstacle() -> str | None:
        is_heard = host.clock.now() - worker.heard_at < config.timers.suspect_after_seconds
        return None if is_heard else "no job master answers"

    async def say_ready() -> None:
        """Say that the worker is ready once it has joined, or has waited long enough to.

        The first job on a new cluster then finds its workers.
        """
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(worker.joined.wait(), config.timers.silence_seconds)
        config.ready()

    config.monitor.ready_unless(obstacle)
    try:
        await gather_or_cancel(endpoint.serve_channels(shuffle), worker.run(), say_ready())
    finally:
        await processes.close()
