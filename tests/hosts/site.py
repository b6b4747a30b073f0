"""A cluster set up as docs/hosts.md says, with TLS. Here its hosts are folders on loopback;
in `netns.py` each has a network of its own.

    with Site(tmp_path) as site:
        site.build({"a": ("r1", MASTERS), "b": ("r1", STORAGE), "c": ("r2", STORAGE)})
        site["c"].kill("chunkserver")
        site.laptop.run("ls", "/")
"""

import contextlib
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from deploy.hosts import bundles
from tests.ports import reserved_port
from tests.support import DFS, Shell, wait_for

MASTERS = ("namenode", "jobmaster", "gateway")
STORAGE = ("chunkserver", "worker")


class Host(Shell):
    """`run`, `out`, `json` and `error` take the arguments of `dfs`, as `Shell`'s do."""

    def __init__(self, site, name, address, prefix=()):
        super().__init__(site.folder / name)
        self.home.mkdir()
        self.site, self.name, self.address, self.prefix = site, name, address, list(prefix)
        self.config = self.home / "etc/cairn.toml"
        self.data = self.home / "data"
        self.roles = []
        self.nodes = {}
        del self.env["DFS_HOME"]
        self.env = {k: v for k, v in self.env.items() if not k.startswith("XDG_")}
        self.env |= {"HOME": str(self.home), "DFS_CONFIG": str(self.config)}

    def start_program(self, *command, env=None, **options):
        """Any program, on this host. It ends with the site at the latest."""
        options = {"cwd": self.home, "env": self.env | (env or {})} | options
        return self.site.launch([*self.prefix, *map(str, command)], **options)

    def program(self, *command, code=0, input=None, timeout=120, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start_program(*command, **pipes | {"text": True} | options)
        output, errors = process.communicate(input, timeout)
        assert code in (None, process.returncode), (command, output, errors)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def spawn(self, *arguments, **options):
        return self.start_program(DFS, *arguments, **options)

    def run(self, *arguments, **options):
        done = self.program(DFS, *arguments, **options)
        assert "cli/main.py" not in str(done.stderr), done.stderr
        return done

    def join(self, *roles, rack=None, options=()):
        """Without arguments it joins again, which renews the token and the certificate."""
        chosen = [f"--role={role}" for role in roles] + [f"--rack={rack}"] * bool(rack)
        place = ["--no-systemd", "--name", self.name, "--data", self.data]
        bundle = (self.site.bundles / "join.toml").read_text()
        self.roles += roles
        return self.run("hosts", "join", "-", *chosen, *place, *options, input=bundle)

    def connect(self, *options):
        return self.run("connect", self.site.bundles / "client.toml", *options)

    def start(self, *roles, wait=True, program=(DFS,)):
        """Start these roles or, as with the methods below, all that the host has."""
        for role in roles or self.roles:
            assert role not in self.nodes, f"{self.name} is running its {role}"
            (self.home / f"{role}.ready").unlink(missing_ok=True)
            with (self.home / f"{role}.log").open("ab") as log:
                self.nodes[role] = self.start_program(
                    *(*program, "serve", role, "--ready-file", f"{role}.ready"),
                    env=self.site.settings(self, role),
                    stdout=log,
                    stderr=log,
                )
        if wait:
            self.wait_until_serving(*roles)

    def wait_until_serving(self, *roles):
        for role in roles or self.nodes:
            marker, node = self.home / f"{role}.ready", self.nodes[role]
            wait_for(lambda marker=marker, node=node: marker.exists() or node.poll() is not None)
            assert node.poll() is None, self.log(role)

    def stop(self, *roles):
        """Gracefully, as systemd does."""
        for role, code in self._end(roles, signal.SIGTERM).items():
            assert code == 0, self.log(role)

    def kill(self, *roles):
        self._end(roles, signal.SIGKILL)

    def log(self, role):
        return (self.home / f"{role}.log").read_text()

    def _end(self, roles, number):
        for role in roles or self.nodes:
            self.nodes[role].send_signal(number)
        return {role: self.nodes.pop(role).wait(30) for role in roles or list(self.nodes)}


class Site:
    def __init__(self, folder, *, fast_timers=True):
        self.folder = folder
        self.bundles = folder / "bundles"
        self.fast_timers = fast_timers
        self.hosts = {}
        self._processes = []
        self._ports = {}
        self._reservations = contextlib.ExitStack()
        self._launcher = ThreadPoolExecutor(1)  # A child can be tied to the thread that made it.

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in reversed(self._processes):
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
        self._launcher.shutdown()
        self._reservations.close()
        crashes = [
            t for log in self.folder.glob("*/*.log") if "Traceback" in (t := log.read_text())
        ]
        assert failure or not crashes, crashes[0][-4000:]

    def __getitem__(self, name):
        """The host of that name, which is made if need be."""
        if name not in self.hosts:
            self.hosts[name] = self._new_host(name)
        return self.hosts[name]

    @property
    def laptop(self):
        """A host with no role, from which the cluster is made and used."""
        return self["laptop"]

    def build(self, plan, *, database=None):
        """`plan` gives each host's rack and roles. Returns once `dfs doctor` is content."""
        hosts = [self[name] for name in plan]
        masters = [host for host in hosts if "namenode" in plan[host.name][1]]
        namenodes = [f"--namenode={self.namenode_address(host)}" for host in masters]
        env = {"DFS_DATABASE": database} if database else {}
        self.laptop.run("hosts", "init", self.bundles, *namenodes, env=env)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda h: h.join(*plan[h.name][1], rack=plan[h.name][0]), hosts))
        for host in hosts:
            host.start(wait=False)
        for host in hosts:
            host.wait_until_serving()
        self.laptop.connect()
        self.settle()

    def bundle(self):
        return bundles.read(self.bundles / "join.toml")

    def settle(self):
        """Wait until every node that is running is known, ready and reachable."""
        running = sum(len(host.nodes) for host in self.hosts.values())
        wait_for(lambda: len(self.laptop.json("doctor", "--wait", 60)["nodes"]) == running)

    def launch(self, command, **options):
        process = self._launcher.submit(subprocess.Popen, command, **options).result()
        self._processes.append(process)
        return process

    def settings(self, host, role):
        return self._timers() | {"DFS_PORT": str(self._port(host, role))}

    def _port(self, host, role):
        """Loopback is shared with other tests, so the usual ports will not do."""
        if (host, role) not in self._ports:
            self._ports[host, role] = self._reservations.enter_context(reserved_port())
        return self._ports[host, role]

    def _timers(self):
        return {"DFS_FAST_TIMERS": "1"} if self.fast_timers else {}

    def _new_host(self, name):
        return Host(self, name, "127.0.0.1")

    def namenode_address(self, host):
        return f"{host.address}:{self._port(host, 'namenode')}"
