"""`dfs hosts` and the settings of `dfs serve`, short of a running cluster."""

import os
import pwd
import re
import shlex
import socket
import stat
import subprocess
import sys
import tomllib

import pytest
from msgspec.structs import replace

import dfs
from deploy import logs, node, settings
from deploy.hosts import bundles, joining, systemd
from dfs.protocol.errors import WrongCluster
from dfs.runtime import certificates
from dfs.runtime.disk import write_private_file
from tests.hosts.site import Site

BUNDLE = bundles.Bundle("https://127.0.0.1:7870", "precious", *certificates.make_authority())


@pytest.fixture(autouse=True)
def no_token_from_outside(monkeypatch):
    monkeypatch.delenv("DFS_TOKEN", raising=False)


@pytest.fixture
def join(tmp_path):
    def join(*roles, bundle=BUNDLE, user=None, **given):
        wishes = {"name": None, "address": None, "rack": None, "data": None, "force": False}
        if not (config := tmp_path / "etc/cairn.toml").exists():
            wishes |= {"name": "x", "data": tmp_path / "a $b%c"}
        host = joining.JoinPlan(bundle, config, joining.JoinOptions(list(roles), **wishes | given))
        host.units = host.write(user)
        return host

    return join


def test_init_keeps_its_secrets_private_and_the_same(tmp_path):
    with Site(tmp_path) as site:
        init = "hosts", "init", site.bundles, "--namenode", "one"
        site.laptop.run(*init)
        first = site.bundle()
        for unshared in ({}, {"DFS_DATABASE": "sqlite:////var/lib/cairn/namenode.db"}):
            assert "share a database" in site.laptop.error(*init, "--namenode=two", env=unshared)
        database = {"DFS_DATABASE": "postgresql://me:password@db/cairn"}
        said = site.laptop.run(*init, "--namenode", "[::1]:1", env=database)
        second = site.bundle()
    assert second.url == "https://one:7870,https://[::1]:1"
    assert (second.token, second.ca, second.ca_key) == (first.token, first.ca, first.ca_key)
    assert first.token not in said.stderr + said.stdout
    assert set(tomllib.loads((site.bundles / "client.toml").read_text())) == {"url", "token", "ca"}
    assert not any(p.stat().st_mode & 0o077 for p in [site.bundles, *site.bundles.iterdir()])


def test_init_does_not_replace_a_cluster_whose_join_bundle_is_kept_elsewhere(tmp_path):
    with Site(tmp_path) as site:
        bundles.write(site.bundles, BUNDLE)
        (site.bundles / "join.toml").unlink()
        assert "put that back" in site.laptop.error("hosts", "init", site.bundles, "--namenode=one")
    assert bundles.read(site.bundles / "client.toml").token == "precious"


def test_a_secret_does_not_take_the_mode_of_a_draft_that_was_lying_there(tmp_path):
    (tmp_path / "token.new").touch()
    (tmp_path / "token.new").chmod(0o666)
    write_private_file(tmp_path / "token", b"precious")
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600


def test_a_node_spares_what_its_folder_held_and_keeps_its_own_files_private(tmp_path):
    with Site(tmp_path) as site:
        host, session = site["a"], "0123456789ab" * 2
        host.run("hosts", "init", site.bundles, "--namenode", site.namenode_address(host))
        host.join("namenode", "jobmaster", "worker", "chunkserver")
        (incoming := host.data / "chunkserver/incoming").mkdir()
        (incoming / "letter").touch(), (incoming / session).touch()
        for folder in ("thesis", session):
            (host.data / "worker/scratch" / folder).mkdir(parents=True)
        host.start()
        assert [path.name for path in incoming.iterdir()] == ["letter"]
        assert [path.name for path in host.data.glob("worker/scratch/*")] == ["thesis"]
        assert {stat.S_IMODE(p.stat().st_mode) for p in host.data.glob("namenode/*")} == {0o600}


def test_a_data_folder_that_cannot_be_made_does_not_stick(join, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        join(data=tmp_path / "file")
    assert join(data=tmp_path / "data").nodes["worker"]["dir"] == f"{tmp_path}/data/worker"


def test_a_namenode_moves_to_the_port_in_a_new_bundle(join):
    assert join("namenode").nodes["namenode"]["port"] == 7870
    moved = join(bundle=replace(BUNDLE, url="https://127.0.0.1:7000"))
    assert (moved.nodes["namenode"]["port"], moved.needs_restart) == (7000, True)


def test_joining_reads_settings_written_by_hand_as_a_node_does(join, tmp_path):
    (config := tmp_path / "etc/cairn.toml").parent.mkdir()
    config.write_text("[worker]\n")
    with pytest.raises(dfs.InvalidArgument, match="an id and a dir"):
        join()
    config.write_text('id = "w"\ndir = "data"\n[worker]\ntoken_file = "its-own"\n')
    join()
    assert (tmp_path / "etc/data").is_dir()
    assert (tmp_path / "etc/its-own").read_text() == "precious"


def test_joining_again_keeps_what_it_is_not_told_to_change(join, tmp_path):
    config = tmp_path / "etc/cairn.toml"
    assert join(rack="left").roles == ["chunkserver", "worker"]
    config.write_text(edited := config.read_text() + 'log = "w.log"  # Mine.\n')
    certificate = (tmp_path / "etc/host.pem").read_text()
    assert not join().needs_restart
    assert config.read_text() == edited
    assert (tmp_path / "etc/host.pem").read_text() != certificate
    assert not join("gateway").needs_restart
    assert join(rack="right").needs_restart
    gateway, worker = (settings.load(role, config, {}) for role in ("gateway", "worker"))
    assert (gateway.id, gateway.dir) == ("gw-x", f"{tmp_path}/a $b%c/gateway")
    assert (worker.rack, worker.log) == ("right", f"{tmp_path}/etc/w.log")
    key = BUNDLE.ca_key.splitlines()[1]
    assert not any(key in path.read_text() for path in config.parent.iterdir())


def test_joining_refuses_what_would_strand_a_hosts_data(join, tmp_path):
    join()
    for change in ({"name": "y"}, {"data": tmp_path / "elsewhere"}):
        with pytest.raises(dfs.InvalidArgument, match="another name or folder"):
            join(**change)
    other = bundles.Bundle(BUNDLE.url, "other", *certificates.make_authority())
    with pytest.raises(WrongCluster, match="another cluster"):
        join(bundle=other)
    assert (tmp_path / "etc/token").read_text() == "precious"
    assert join(bundle=other, force=True).needs_restart


@pytest.mark.parametrize(
    ("roles", "given", "complaint"),
    [
        ([], {"bundle": bundles.Bundle(**BUNDLE.for_clients())}, "a client's bundle"),
        ([], {"bundle": bundles.Bundle(**BUNDLE.for_clients(), ca_key="x")}, "damaged"),
        ([], {"name": "a b"}, "--name takes"),
        ([], {"rack": "x" * 256}, "rack"),
        ([], {"address": "x:7870"}, "--address takes"),
        *(
            ([], {"address": address}, "not an address")
            for address in ("https://x", "0.0.0.0", "0::0", "a..b", "x" * 64, "10.0.0.256", ":::")
        ),
        (["namenode"], {"address": "127.0.0.2"}, "not among the bundle's namenodes"),
    ],
)
def test_a_bad_join_writes_nothing(join, tmp_path, roles, given, complaint):
    with pytest.raises(dfs.InvalidArgument, match=complaint):
        join(*roles, **given)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_units_are_valid_and_their_user_can_read_but_not_change_the_settings(join, tmp_path):
    join(*settings.PORTS)  # As by someone who first tried it without systemd.
    (left := tmp_path / "a $b%c/worker/left").touch()
    with pytest.raises(dfs.AccessDenied, match="chown -R daemon"):
        join(user="daemon")
    left.unlink()
    daemon, host = pwd.getpwnam("daemon"), join(*settings.PORTS, user="daemon")
    checked = subprocess.run(["systemd-analyze", "verify", *host.units], capture_output=True)
    assert (len(host.units), checked.returncode) == (5, 0), checked.stderr
    assert b"cairn-" not in checked.stderr
    assert systemd.user_of(tmp_path / "etc") == "daemon"
    for name in ("cairn.toml", *joining.FILES.values()):
        found = (tmp_path / "etc" / name).stat()
        assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (
            0,
            daemon.pw_gid,
            0o640,
        )
    assert (tmp_path / "a $b%c/worker").stat().st_uid == daemon.pw_uid


@pytest.mark.slow
def test_join_starts_units_whose_command_tells_systemd_when_it_is_ready(tmp_path):
    """The two programs of systemd's that it runs are stand-ins, which note their arguments."""
    with Site(tmp_path) as site, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        host = site["a"]
        for name in ("systemctl", "systemd-sysusers"):
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/ran\n')
            (tmp_path / name).chmod(0o755)
        host.run("hosts", "init", site.bundles, "--namenode", site.namenode_address(host))
        options = "--role", "namenode", "--user", "root", "--data", host.data
        host.run("hosts", "join", site.bundles / "join.toml", *options, env={"PATH": str(tmp_path)})
        unit = host.config.with_name("cairn-namenode.service")
        assert (tmp_path / "ran").read_text().splitlines() == [
            "systemd-sysusers --inline u root - Cairn",
            f"systemctl enable {unit}",
            f"systemctl start {unit.name}",
        ]
        manager.bind(f"\0cairn-{os.getpid()}")
        manager.settimeout(60)
        command = shlex.split(unit.read_text().partition("ExecStart=")[2].splitlines()[0])
        host.start_program(*command, env={"NOTIFY_SOCKET": f"@cairn-{os.getpid()}"})
        assert manager.recv(100) == b"READY=1"
        host.connect()
        host.run("disconnect")
        assert "no cluster is running" in host.error("ls", "/")


@pytest.mark.slow
def test_a_python_that_the_nodes_user_cannot_run_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "python").symlink_to(sys.executable)
    tmp_path.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(dfs.AccessDenied, match="daemon cannot run Cairn"):
        systemd.check_can_run("daemon")


def test_a_log_file_is_rotated(tmp_path):
    script = "from deploy.logs import NodeLog as L; list(map(L('log').add, ['x' * 2**20] * 50))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "log.1", "log.2"]
    assert all(path.stat().st_size <= logs.LOG_BYTES for path in tmp_path.iterdir())


def test_events_that_are_written_together_each_get_a_dated_line(tmp_path):
    script = (
        "import uvloop, deploy.logs as logs\n"
        "async def main(): list(map(logs.NodeLog('log').add, ['one', '100%s']))\n"
        "uvloop.run(main())"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    date = r"\d{4}-\d\d-\d\d [\d:,]+"
    assert re.fullmatch(f"{date} one\n{date} 100%s\n", (tmp_path / "log").read_text())


def test_each_source_of_settings_beats_the_one_before(tmp_path):
    with Site(tmp_path) as site:
        host = site["a"]
        host.config.parent.mkdir()
        saved_on_windows = '\ufeffid = "top"\r\ndir = "top"\r\n[chunkserver]\r\ndir = "table"\r\n'
        host.config.write_bytes(saved_on_windows.encode())
        assert settings.load("worker", host.config, {}).dir == f"{host.config.parent}/top"
        assert settings.load("chunkserver", host.config, {}).dir == f"{host.config.parent}/table"
        (host.home / "file").touch()
        env = {"DFS_TOKEN": "x", "DFS_DIR": "file/variable"}
        assert "/file" in host.error("serve", "chunkserver", env=env)
        (host.home / "option").touch()
        assert "/option" in host.error("serve", "chunkserver", "--dir", "option/x", env=env)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('adress = "x"', "unknown field `adress`"),
        ("[chunkservers]", "unknown field `chunkservers`"),
        ('[worker]\nport = "7"', r"under \[worker\].*port"),
        ('database = "postgresql://me:precious@db', "cairn.toml"),
        ('token = "precious"', "unknown field `token`"),
        ('capacity = "lots"', "not a size"),
        ('log = ""', "log"),
        ('log = "a\\u0000b"', "log"),
        ('log = "~no-such-user/log"', "unknown user"),
        ('bind = "127.0.0.1:7873"', "takes no port"),
        ('bind = "a..b"\nadvertise = "localhost"', "not an address"),
        ('bind = "0.0.0.0"', "give --advertise"),
        ('bind = "0.0.0.0"\nadvertise = "localhost"', "needs TLS"),
        ('advertise = "elsewhere"', "needs TLS"),
        ('url = "http://elsewhere:7870"', "only over TLS"),
        ('url = "https://localhost:7870"', "only if, there is a CA"),
        ('url = "localhost:7870"', "not a URL"),
        ('ca_file = "token"', "takes both"),
        ('ca_file = "token"\ncert_file = "token"', "not a certificate"),
    ],
)
def test_bad_settings_are_named_before_anything_is_made(tmp_path, text, complaint):
    (tmp_path / "token").write_text("precious")
    config = tmp_path / "cairn.toml"
    config.write_text(f'id = "x"\ndir = "data"\ntoken_file = "token"\n{text}\n')
    with pytest.raises(dfs.DfsError, match=complaint) as raised:
        node.configure("chunkserver", settings.load("chunkserver", config, {}), print)
    assert "precious" not in str(raised.value)
    assert not (tmp_path / "data").exists()
