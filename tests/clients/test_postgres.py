"""The log in a real PostgreSQL, under real namenodes."""

import asyncio
import contextlib
import shutil
import signal
import uuid

import psycopg
import pytest

import dfs
from dfs.protocol.auth import Credentials
from dfs.protocol.errors import Damaged, Unavailable
from dfs.protocol.messages.cluster import GetClusterStatus
from dfs.protocol.tasks import result_or_error
from dfs.protocol.timers import Timers
from dfs.runtime.host import real_host
from namenode.log.databases import database_at
from namenode.log.role import Role
from namenode.log.sql import SqlLogStore
from namenode.log.store import LogRow, RoleRow, Write
from tests import mounts
from tests.load import Load
from tests.namenode.log_contract import check_format_upgrade, check_log_store
from tests.postgres import PASSWORD, on_loopback
from tests.support import KIB, MIB, Shell, noise, wait_for


@pytest.fixture(scope="module")
def postgres():
    with on_loopback() as server:
        yield server


def ask(url, statement):
    with psycopg.connect(url, autocommit=True, client_encoding="utf8") as db:
        cursor = db.execute(statement)
        return cursor.description and cursor.fetchall()


def a_commit_waits(server):
    return ask(server.url, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")


def url_of(name, *servers):
    hosts = "&".join(f"host={server.address}" for server in servers)
    return f"postgresql://cairn:{PASSWORD}@/{name}?{hosts}"


def store_in(url, role_seconds=60):
    return contextlib.closing(SqlLogStore(database_at(url, role_seconds)))


@pytest.fixture
def database(postgres):
    ask(postgres.url, f"CREATE DATABASE {(name := f'db{uuid.uuid4().hex}')}")
    return postgres.url.removesuffix("postgres") + name


def test_it_keeps_the_log_stores_contract_when_two_set_it_up_at_once(database):
    async def check():
        stores = [SqlLogStore(database_at(database, 60)) for _ in range(4)]
        await asyncio.gather(*(store.open() for store in stores))
        await check_log_store(stores[0])
        for store in stores:
            store.close()

    asyncio.run(check())


def test_the_format_is_upgraded_by_taking_the_role_and_not_before(database):
    with store_in(database) as store:
        asyncio.run(check_format_upgrade(store, lambda statement: ask(database, statement)))


def test_a_session_that_stalls_in_mid_statement_is_thrown_out(database):
    async def claim():
        with store_in(database) as store, store_in(database, 0.5) as hasty:
            await store.open()
            with psycopg.connect(database) as stalled:
                stalled.execute("UPDATE role SET holder = 'frozen'")
                for _ in range(50):
                    if (
                        await result_or_error(hasty.write(RoleRow(), RoleRow("nn2"), Write()))
                        is True
                    ):
                        break
                with pytest.raises(psycopg.OperationalError):
                    stalled.commit()
            return await store.read_role()

    assert asyncio.run(claim()).holder == "nn2"


def test_a_database_that_has_been_emptied_is_not_waited_for(database):
    async def check():
        with store_in(database) as store:
            await store.open()
            ask(database, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            with pytest.raises(Damaged, match="dfs admin restore"):
                await store.read_role()

    asyncio.run(check())


@mounts.needs_root
def test_a_full_disk_is_named(postgres):
    async def check(store):
        await store.open()
        with mounts.full(folder), pytest.raises(Unavailable, match=r"disk is full \(postgresql:"):
            await store.write(
                RoleRow(), RoleRow("nn1"), Write([LogRow.with_checksum(1, 1, b"entry")])
            )
        assert await store.write(
            RoleRow(), RoleRow("nn1"), Write([LogRow.with_checksum(1, 1, b"entry")])
        )

    with mounts.tmpfs(postgres.folder / "small", 16 * MIB) as folder:
        shutil.chown(folder, "nobody")
        ask(postgres.url, f"CREATE TABLESPACE small LOCATION '{folder}'")
        ask(postgres.url, "CREATE DATABASE small TABLESPACE small")
        with store_in(postgres.url.removesuffix("postgres") + "small") as store:
            asyncio.run(check(store))
        ask(postgres.url, "DROP DATABASE small")
        ask(postgres.url, "DROP TABLESPACE small")


def test_of_several_hosts_the_primary_is_used_and_a_stuck_commit_is_given_up(postgres, database):
    async def check(url, primary):
        with store_in(url) as store:
            await store.open()
            assert await store.write(RoleRow(), RoleRow("nn1"), Write())
            ask(primary.url, "ALTER SYSTEM SET synchronous_standby_names = 'gone'")
            primary.control("restart")
            await result_or_error(store.read_role())  # Its connections are from before.
            stuck = asyncio.create_task(store.write(RoleRow("nn1"), RoleRow("nn2"), Write()))
            await asyncio.to_thread(wait_for, lambda: a_commit_waits(primary))
            stuck.cancel()
            with pytest.raises(asyncio.CancelledError):
                await stuck

    name = database.rpartition("/")[2]
    ask(database, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with on_loopback() as primary:
        ask(primary.url, f"CREATE DATABASE {name}")
        asyncio.run(check(url_of(name, postgres, primary), primary))


@pytest.mark.parametrize("lax", ["off", "local"])
def test_commits_are_synced_whatever_the_servers_default(database, lax):
    ask(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET synchronous_commit = {lax}")
    engine = database_at(database, 5).engine
    with engine.connect() as db:
        assert db.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
    engine.dispose()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda url: url.replace("cairn:", "nobody:"), "password authentication failed"),
        (lambda url: url.replace("cairn:", "cairn:a@b/"), "as %40"),
        (lambda url: "postgresql:///x?host=127.0.0.1:x&host=127.0.0.1:y", "non-integer port"),
        (lambda url: url + "_typo", "does not exist"),
        (lambda url: url.replace("postgresql:", "mysql:"), "a database is postgresql://"),
        (lambda url: url.replace("://", " "), "a database is postgresql://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(database, tmp_path, change, said):
    env = {"DFS_DATABASE": change(database), "DFS_TOKEN": "t" * 32}
    arguments = ["serve", "namenode", "--id=nn1", f"--dir={tmp_path}/nn1", "--port=0"]
    error = Shell(tmp_path).error(*arguments, env=env)
    assert said in error
    assert PASSWORD not in error


def come_to(fs):
    status = fs.call(GetClusterStatus())
    return {*status.foreign_servers, *(server.peer.id for server in status.servers)}


@contextlib.contextmanager
def namenodes_on(database, cluster, folder):
    """In place of the local cluster's own, at their addresses and with their log."""
    cluster.run("admin", "backup", folder / "backup")
    config, processes = cluster.local.config(), {}
    cluster.local.kill(list(config.namenodes()))
    cluster.env |= {"DFS_URL": config.url, "DFS_TOKEN": cluster.local.token()}
    try:
        for name, port in config.namenodes().items():
            arguments = [f"--id={name}", f"--dir={folder / name}", f"--port={port}"]
            arguments += [f"--log={cluster.home}/logs/{name}.log"]
            env = {"DFS_DATABASE": database}
            processes[name] = cluster.spawn("serve", "namenode", *arguments, env=env)
        with cluster.local.connect(wait_seconds=60) as fs:
            wait_for(lambda: len(come_to(fs)) == len(config.chunkservers))
        assert "from the file" in cluster.out("admin", "restore", folder / "backup")
        cluster.run("doctor", "--wait", 60)
        cluster.run("admin", "release")
        yield processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def test_a_cluster_moves_to_it_and_rides_out_its_restarts(new_cluster, tmp_path):
    """The server is its own: after a crash one syncs all of its databases, while clients wait."""
    cluster = new_cluster(shadows=1, jobs=False, chunk_size=256 * KIB, fast_timers=False)
    cluster.fs.write_bytes("/moved", data := noise(600 * KIB))
    with on_loopback() as postgres, namenodes_on(postgres.url, cluster, tmp_path) as namenodes:
        assert cluster.fs.read_bytes("/moved") == data

        with Load(cluster.local.connect) as load:
            for mode in ("fast", "immediate"):  # The second is a crash.
                load.await_progress()
                postgres.control("restart", f"--mode={mode}")
            load.await_progress()

            frozen = freeze_in_a_transaction(postgres.url, namenodes)
            wait_for(lambda: cluster.fs.call(GetClusterStatus()).namenode != frozen)
            load.await_progress()
            namenodes[frozen].send_signal(signal.SIGCONT)
            load.await_progress()
        assert not load.failures
        load.verify(cluster.fs)

        postgres.control("stop")
        wait_for(lambda: cluster.run("ls", "/moved", env={"DFS_SHADOW": "1"}).stderr)
        with dfs.connect(cluster.fs.url, cluster.local.token(), shadow=True) as lagging:
            assert lagging.read_bytes("/moved") == data
        postgres.control("start")
        cluster.fs.mkdir("/after")
    assert not any(PASSWORD in log.read_text() for log in cluster.home.glob("logs/*"))


def test_nothing_acknowledged_is_lost_when_a_synchronous_standby_takes_over(new_cluster, tmp_path):
    """PostgreSQL is set up and promoted as docs/operations.md says."""
    cluster = new_cluster(shadows=1, jobs=False, chunk_size=256 * KIB, fast_timers=False)
    cluster.fs.write_bytes("/before", b"x")
    with on_loopback() as primary, on_loopback(standby_of=primary) as standby:
        make_synchronous(primary)
        with namenodes_on(url_of("postgres", primary, standby), cluster, tmp_path):
            with Load(cluster.local.connect) as load:
                load.await_progress()
                standby.control("stop")
                wait_for(lambda: a_commit_waits(primary))
                end_the_waits(primary)
                wait_for(lambda: "its synchronous standby" in cluster.run("doctor", code=1).stdout)
                standby.control("start")
                load.await_progress()

                primary.control("stop", "--mode=immediate")  # A crash.
                ask(standby.url, "SELECT pg_promote()")
                load.await_progress()
            load.verify(cluster.fs)
            assert not cluster.fs.call(
                GetClusterStatus()
            ).warnings  # No node has seen more than the log.


def make_synchronous(primary):
    ask(primary.url, "ALTER SYSTEM SET synchronous_standby_names = 'standby'")
    ask(primary.url, "SELECT pg_reload_conf()")
    state = "SELECT sync_state FROM pg_stat_replication"
    wait_for(lambda: ask(primary.url, state) == [("sync",)])


def end_the_waits(primary, how="pg_cancel_backend"):
    return ask(primary.url, f"SELECT {how}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")


def test_a_commit_that_has_not_reached_the_standby_is_never_reported_as_made():
    async def cut_short(work, how):
        task = asyncio.create_task(work)
        await asyncio.to_thread(wait_for, lambda: a_commit_waits(primary))
        await asyncio.wait([task], timeout=0.4)
        assert not task.done()  # The statement's timeout does not end the wait.
        end_the_waits(primary, how)
        with pytest.raises(Unavailable):
            await task

    async def check(store):
        await store.open()
        role = Role(real_host("nn1", Credentials("", ""), Timers()), store, "url")
        assert await role.claim()
        standby.control("stop")
        entry = LogRow.with_checksum(1, 1, b"only on the primary")
        await cut_short(role.write(Write([entry])), "pg_cancel_backend")
        assert await store.read(0, 1) == [entry]
        for how in ("pg_cancel_backend", "pg_terminate_backend"):
            await cut_short(role.claim(), how)  # So nobody is active who could answer from it.
            assert not role.is_held
        standby.control("start")
        assert await role.claim()
        primary.control("stop", "--mode=immediate")
        ask(standby.url, "SELECT pg_promote()")
        assert ask(standby.url, "SELECT body FROM oplog") == [(entry.body,)]

    with on_loopback() as primary, on_loopback(standby_of=primary) as standby:
        ask(primary.url, f"CREATE ROLE quiet SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
        ask(primary.url, "ALTER ROLE quiet SET client_min_messages = error")
        ask(primary.url, "ALTER ROLE quiet SET statement_timeout = 300")
        make_synchronous(primary)
        with store_in(primary.url.replace("cairn:", "quiet:")) as store:
            asyncio.run(check(store))


def freeze_in_a_transaction(database, namenodes):
    """Returns the name of the active namenode, stopped while it has the role's row locked."""
    writing = (
        "SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in%' AND backend_xid IS NOT NULL"
    )

    def attempt():
        [(holder,)] = db.execute("SELECT holder FROM role")
        namenodes[holder].send_signal(signal.SIGSTOP)
        if all(db.execute(writing).fetchall() for _ in range(20)):
            return holder
        return namenodes[holder].send_signal(signal.SIGCONT)

    with psycopg.connect(database, autocommit=True, client_encoding="utf8") as db:
        return wait_for(attempt, seconds=120)
