"""Making this machine one of a cluster's hosts.

Joining again renews the token and the certificate, and changes only the settings that it is given.
"""

import contextlib
import os
import pwd
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deploy import settings
from deploy.hosts import bundles, systemd
from deploy.hosts.bundles import Bundle
from deploy.settings import PORTS, parse_address
from dfs.client.discovery import clean_urls
from dfs.filesystem import FileSystem
from dfs.protocol.errors import (
    AccessDenied,
    AlreadyExists,
    InvalidArgument,
    NoCluster,
    Unavailable,
    WrongCluster,
)
from dfs.runtime import certificates, tls
from dfs.runtime.disk import write_private_file
from dfs.runtime.sockets import split_address
from dfs.runtime.urls import parse_url

DEFAULT_ROLES = ("chunkserver", "worker")
DEFAULT_DATA = Path("/var/lib/cairn")
DEFAULT_USER = "cairn"
PREFIXES = {
    "namenode": "nn",
    "gateway": "gw",
    "jobmaster": "jm",
    "chunkserver": "cs",
    "worker": "w",
}
FILES = {"token_file": "token", "ca_file": "ca.pem", "cert_file": "host.pem"}


@dataclass
class JoinOptions:
    """What the operator asked for. Whatever is left out keeps its present value, or the default."""

    roles: list[str]
    name: str | None
    address: str | None
    rack: str | None
    data: Path | None
    force: bool


class JoinPlan:
    """The settings and secrets that a host is to have. Nothing is changed until `write`."""

    def __init__(self, bundle: Bundle, config: Path, options: JoinOptions) -> None:
        if not bundle.ca_key:
            raise InvalidArgument(f"that is a client's bundle; a host needs {bundles.JOIN_FILE}")
        self._bundle = bundle
        self._config = config
        self._force = options.force
        self._before = settings.read_file(config) if config.exists() else {}
        self.values = _new_settings(bundle, self._before, options)
        settings.check_tables(self.values, config)
        self.roles = [role for role in PORTS if role in self.values]
        self.nodes = {role: settings.of_role(role, self.values, config) for role in self.roles}
        for role, node in self.nodes.items():
            if not {"id", "dir"} <= node.keys():
                raise InvalidArgument(f"{config}: give [{role}] an id and a dir, or remove it")
        self.address = parse_address(self.values["advertise"])[0]
        self._pair = certificates.issue(certificates.Pair(bundle.ca, bundle.ca_key), self.address)
        ca, ca_files = bundle.ca.encode(), (Path(node["ca_file"]) for node in self.nodes.values())
        others = [f for f in ca_files if f.exists() and f.read_bytes().split() != ca.split()]
        if others and not options.force:
            raise WrongCluster(
                f"{others[0]} is not this bundle's CA, so the host is in another cluster; "
                "if its cluster has a new CA, add --force"
            )
        self.needs_restart = any([*others, *(self.values[k] != v for k, v in self._before.items())])

    def check(self) -> str | None:
        """Ask the running cluster whether this host can join, and raise an error if it cannot.

        If no cluster could be asked, this returns the reason.
        """
        try:
            with FileSystem(self._bundle.target(), wait_seconds=0) as fs:
                servers = fs.admin.status().servers
        except AccessDenied:
            if self._force:
                return "the cluster does not take this token yet"
            raise AccessDenied(
                "the cluster refuses the bundle's token; use its current bundle, or add --force"
            ) from None
        except (NoCluster, Unavailable) as error:
            return str(error.__cause__ or error)
        name = self.nodes.get("chunkserver", {}).get("id")
        for server in servers if "chunkserver" not in self._before else []:
            peer = server.peer  # It has no address until it reports to this namenode.
            is_running = peer.id == name and peer.address and server.state == "live"
            if is_running and split_address(peer.address)[0] != self.address:
                raise AlreadyExists(f"{name} is at {peer.address}; choose another --name")
        return None

    def write(self, user: str | None) -> list[Path]:
        """Make the data folders, and write the settings, the token and the certificates.

        With a `user`, the files belong to root and that user can read them. A systemd unit is then
        written for each role too, and their paths are returned.
        """
        try:
            folder, account = self._config.parent, pwd.getpwnam(user) if user else None
        except KeyError:
            raise InvalidArgument(f"this host has no user {user}; choose one with --user") from None
        # The data folders come first: once the settings name them, joining cannot change them.
        data_folders = {role: Path(node["dir"]) for role, node in self.nodes.items()}
        for data in data_folders.values():
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            if account:
                _give_to_user(data, account)
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        for path, text in self._files().items():
            write_private_file(path, text, account.pw_gid if account else None)
        if not user:
            return []
        units = [folder / systemd.unit_name(role) for role in data_folders]
        for unit, (role, data) in zip(units, data_folders.items(), strict=True):
            unit.write_bytes(systemd.unit(role, user, self._config, data))
        return units

    def _files(self) -> dict[Path, bytes]:
        """The contents of each file that is to be written, by its path."""
        texts = self._bundle.token, self._bundle.ca, self._pair.certificate + self._pair.key
        files = {
            Path(node[key]): text.encode()
            for node in self.nodes.values()
            for key, text in zip(FILES, texts, strict=True)
        }
        is_same = self.values == self._before  # Then it keeps its comments.
        files[self._config] = self._config.read_bytes() if is_same else bundles.toml(self.values)
        return files


def join_host(
    bundle: Bundle,
    config: Path,
    options: JoinOptions,
    user: str | None,
    use_systemd: bool,
    note: Callable[[str], None],
) -> JoinPlan:
    """Write this host's settings and secrets and, with `use_systemd`, start its nodes as `user`."""
    host = JoinPlan(bundle, config, options)
    user = user or systemd.user_of(config.parent) or (DEFAULT_USER if use_systemd else "")
    if user and os.geteuid():
        raise AccessDenied(
            f"setting nodes up to run as {user} takes root; use sudo, or --no-systemd"
        )
    if user and not re.fullmatch(r"[a-z_][a-z0-9_-]{0,30}", user):
        raise InvalidArgument(f"{user!r} is not a user's name")
    if (no_answer := host.check()) and "namenode" not in host.roles:
        note(f"Warning: {no_answer}. The nodes will keep trying.")
    os.umask(0o022)  # The nodes' user must be able to enter the folders that are made.
    if use_systemd:
        systemd.add_user(user)
        systemd.check_can_run(user)
        systemd.start(host.write(user))
    else:
        host.write(user)
    return host


def _give_to_user(folder: Path, account: pwd.struct_passwd) -> None:
    """Make a data folder the user's, unless it holds files that only another user can read."""
    is_used = any(path.name != "lost+found" for path in folder.iterdir())
    if is_used and folder.stat().st_uid != account.pw_uid:
        raise AccessDenied(
            f"{folder} holds another user's files; stop the nodes, "
            f"`chown -R {account.pw_name}:` it, and join again"
        )
    os.chown(folder, account.pw_uid, account.pw_gid, follow_symlinks=False)


def _new_settings(bundle: Bundle, before: dict[str, Any], options: JoinOptions) -> dict[str, Any]:
    """Work out the contents of the settings file from what it held before, and the options."""
    namenodes = _ports_by_host(bundle.url)
    address, port = parse_address(
        options.address or before.get("advertise") or _own_address(namenodes)
    )
    if port:
        raise InvalidArgument("--address takes the name or address that others use, and no port")
    values: dict[str, Any] = {"url": "", "advertise": "", "bind": "", "rack": "rack1"}
    values |= FILES | before
    if values["bind"] in ("", _bind_address(values["advertise"])):  # Unless it was chosen by hand.
        values["bind"] = _bind_address(address)
    values |= {"url": bundle.url, "advertise": address, "rack": options.rack or values["rack"]}
    joined = [role for role in PORTS if role in before]
    for role in options.roles or joined or DEFAULT_ROLES:
        if role not in before:
            values[role] = _role_table(role, [(r, before[r]) for r in joined], options)
        elif options.name or options.data:
            table = _role_table(role, [(role, before[role])], options)
            if any(table[key] != before[role].get(key) for key in ("id", "dir")):
                raise InvalidArgument(
                    f"this host's {role} has another name or folder, which joining never changes; "
                    "leave out --name and --data"
                )
    if "namenode" in values:
        if address not in namenodes:
            raise InvalidArgument(
                f"{address} is not among the bundle's namenodes ({', '.join(namenodes)}); "
                "give one of them as --address, add it with `dfs hosts init`, "
                "or remove [namenode] from this host's settings"
            )
        values["namenode"] = table = dict(values["namenode"])
        old_port = _ports_by_host(before.get("url", "")).get(address)
        if "namenode" not in before or old_port != namenodes[address]:
            table["port"] = namenodes[address]
        if bundle.database:
            table["database"] = bundle.database
    return values


def _ports_by_host(urls: str) -> dict[str, int]:
    return {url.host: url.port for url in map(parse_url, filter(None, clean_urls(urls).split(",")))}


def _bind_address(address: str) -> str:
    """Choose where to listen: on every interface, so that an SSH tunnel to localhost works too."""
    return address if tls.is_loopback(address) else "::" if ":" in address else "0.0.0.0"


def _role_table(
    role: str, others: list[tuple[str, dict[str, Any]]], options: JoinOptions
) -> dict[str, Any]:
    """Make a role's table of settings. It follows the name and data folder of the host's others."""
    name, data = socket.gethostname().partition(".")[0], DEFAULT_DATA
    for other, table in others[:1]:
        name = table.get("id", name).removeprefix(f"{PREFIXES[other]}-")
        data = Path(table["dir"]).parent if "dir" in table else data
    node = f"{PREFIXES[role]}-{options.name or name}"
    if not re.fullmatch(settings.NAME, node):
        raise InvalidArgument(f"{node!r}: --name takes up to 60 letters, digits, dots and dashes")
    folder = (options.data.absolute() if options.data else data) / role
    return {"id": node, "dir": str(folder), "port": PORTS[role]}


def _own_address(namenodes: dict[str, int]) -> str:
    """Find the address at which others reach this host, without sending anything.

    That is a namenode's address if this is its host, or else our end of the route to a namenode.
    """
    routes = []
    for host, port in namenodes.items():
        with contextlib.suppress(OSError):
            family, kind, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(place)
                routes.append(ours := str(probe.getsockname()[0]))
            if ours == place[0] or tls.is_loopback(ours):
                return host
    if not routes:
        raise InvalidArgument(f"this host has no route to {', '.join(namenodes)}; give --address")
    return routes[0]
