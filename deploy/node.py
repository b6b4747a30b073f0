"""The life of a server process: claim the folder, serve, and stop when asked."""

import asyncio
import contextlib
import fcntl
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path

import uvloop

from deploy import logs
from deploy.settings import PORTS, WILDCARDS, NodeSettings, parse_address
from dfs.client.discovery import clean_urls, user_name
from dfs.protocol.auth import Credentials
from dfs.protocol.errors import AccessDenied, InvalidArgument
from dfs.protocol.sizes import parse_size
from dfs.protocol.tasks import cancel
from dfs.protocol.timers import FAST_TIMERS, Timers
from dfs.runtime import descriptors, tls
from dfs.runtime.disk import make_private_folder
from dfs.runtime.keys import Keys
from dfs.runtime.node_config import NodeConfig
from dfs.runtime.urls import parse_url

GRACE_SECONDS = 3.0  # How long calls under way may go on once the node is asked to stop.

# What a role does for as long as its node lives, such as `namenode.process.serve`.
Serve = Callable[[NodeConfig], Coroutine[object, object, None]]


def run(role: str, serve: Serve, settings: NodeSettings, ready_file: Path | None) -> None:
    """Run a node in this process until it is asked to stop.

    Once it is serving, it makes `ready_file` and tells systemd, if systemd started it.
    """
    # These leave the environment, because a worker's tasks would inherit them.
    notify_socket = os.environ.pop("NOTIFY_SOCKET", "")
    os.environ.pop("DFS_DATABASE", None)
    os.umask(0o077)  # Its log and its database name every file, wherever they are put.

    def ready() -> None:
        if ready_file:
            ready_file.touch()
        if notify_socket:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(
                    b"READY=1", notify_socket.replace("@", "\0", notify_socket[0] == "@")
                )

    config = configure(role, settings, ready)
    descriptors.prepare_node(config.id)
    try:
        uvloop.run(_serve_until_stopped(serve, config))
    finally:
        logs.finish()


def configure(role: str, settings: NodeSettings, ready: Callable[[], None]) -> NodeConfig:
    """Check a node's settings, lock its folder and open its log."""
    if not (settings.id and settings.dir):
        raise InvalidArgument(
            f"a {role} needs an id and a dir; give --id and --dir, "
            f"or add it to this host with `dfs hosts join --role {role}`"
        )
    bind, port = (settings.bind, 0) if settings.bind in WILDCARDS else parse_address(settings.bind)
    if port:
        raise InvalidArgument(f"{settings.bind}: --bind takes no port; give that as --port")
    if bind in WILDCARDS and not settings.advertise:
        raise InvalidArgument(f"others cannot reach it at {bind}; give --advertise too")
    advertise, advertise_port = parse_address(settings.advertise or bind)
    keys, url = _keys(settings), clean_urls(settings.url)
    if not keys.context and not (tls.is_loopback(bind) and tls.is_loopback(advertise)):
        raise AccessDenied(
            "off loopback a node needs TLS; set this host up with `dfs hosts join`, "
            "or give --ca-file and --cert-file"
        )
    for one in url.split(","):
        if (parse_url(one).scheme == "https") != bool(keys.context):
            raise InvalidArgument(f"{one}: the URL has https:// if, and only if, there is a CA")
    capacity = settings.capacity
    return NodeConfig(
        id=settings.id,
        role=role,
        rack=settings.rack,
        bind=bind,
        port=(PORTS[role] if role == "namenode" else 0) if settings.port is None else settings.port,
        advertise=advertise,
        advertise_port=advertise_port,
        namenode_url=url,
        keys=keys,
        timers=FAST_TIMERS if settings.fast_timers else Timers(),
        capacity_bytes=None if capacity is None else parse_size(str(capacity)),
        beside=_chunkserver_beside(settings.id, settings) if role == "worker" else None,
        database=settings.database,
        dir=_claim(Path(settings.dir)),
        log=logs.NodeLog(settings.log).add,
        ready=ready,
    )


def _chunkserver_beside(worker: str, settings: NodeSettings) -> str:
    """The chunkserver on a worker's machine. Unless it is told another, worker wX takes csX."""
    return settings.beside or f"cs{worker.removeprefix('w')}"


def _keys(settings: NodeSettings) -> Keys:
    """Gather the token and the TLS files with which the node proves that it is of the cluster."""
    token = os.environ.get("DFS_TOKEN", "").strip()
    if not (token or settings.token_file):
        raise AccessDenied("a node needs the cluster's token; give --token-file or set DFS_TOKEN")
    if bool(settings.ca_file) != bool(settings.cert_file):
        raise InvalidArgument("TLS takes both --ca-file and --cert-file")
    files = (settings.token_file, settings.ca_file, settings.cert_file)
    return Keys(Credentials(token, user_name()), *(Path(name) if name else None for name in files))


def _claim(folder: Path) -> Path:
    """Lock the folder itself for the life of this process, so that no two can share it."""
    make_private_folder(folder)
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AccessDenied(f"{folder}: another node is running in this folder") from None
    return folder


async def _serve_until_stopped(serve: Serve, config: NodeConfig) -> None:
    """Serve until SIGTERM or SIGINT, and then give the calls under way time to finish."""
    loop, monitor = asyncio.get_running_loop(), config.monitor
    node = loop.create_task(serve(config))
    background = [loop.create_task(config.keys.watch_forever(config.host()))]

    def stop() -> None:
        if len(background) == 1:
            background.append(loop.create_task(monitor.wind_down(GRACE_SECONDS)))
            background[-1].add_done_callback(lambda _: node.cancel())
        else:  # A second request ends the grace period at once.
            background[-1].cancel()

    for request_to_stop in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(request_to_stop, stop)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await node
    finally:
        await cancel(*background)
