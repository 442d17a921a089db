"""Network faults, between two nodes and between a client and a node."""

import contextlib
import socket
import time
from unittest import mock

import psutil
import psycopg
import pytest

from pytest_walshadow import ServerError, SetupError, WaitTimeout
from tests.nodes.support import any_major, replayed, rows, write
from tests.support import eventually, is_alive

pytestmark = any_major
SENDER = "select pid from pg_stat_replication"


def relays():
    family = psutil.Process().children(recursive=True)
    return [one.pid for one in family if is_alive(one.pid) and "relay.py" in str(one.cmdline())]


def test_a_standby_behind_a_cut_link(shadow_source):
    write(shadow_source, 1)
    link = shadow_source.link()
    standby = shadow_source.standby(via=link)
    link.cut()
    shadow_source.poll_query_until(SENDER, [])
    write(shadow_source, 2)
    with pytest.raises(WaitTimeout, match=r"standby of source via a link \(cut\)"):
        standby.catch_up(timeout=0.3)
    assert rows(standby) == [1]
    link.heal()
    assert replayed(standby) == [1, 2]


def test_a_silent_link_tells_neither_side_until_a_timeout(shadow):
    link = shadow.source.link()
    shadow.follow(shadow.source, via=link)
    shadow.source.poll_query_until("select count(*) from pg_stat_replication", 1)
    sender = shadow.source.sql(SENDER)
    link.stall()
    shadow.source.sql("create table t as select generate_series(1, 50000) as n")
    with pytest.raises(WaitTimeout, match="receiver is streaming"):
        shadow.catch_up(timeout=0.3)
    link.heal()
    assert len(replayed(shadow)) == 50000
    assert shadow.source.sql(SENDER) == sender
    link.stall()
    shadow.source.apply({"wal_sender_timeout": "200ms"})
    shadow.source.wait_for_log("replication timeout")


def test_a_slow_link_slows_a_synchronous_commit(shadow_source):
    write(shadow_source)
    link = shadow_source.link()
    shadow_source.standby(name="far", via=link)
    shadow_source.apply({"synchronous_standby_names": "far"})
    shadow_source.poll_query_until("select sync_state from pg_stat_replication", "sync")
    link.delay(0.2)
    started = time.monotonic()
    write(shadow_source, 1)
    assert time.monotonic() - started >= 0.4


@pytest.mark.parametrize("tcp", [False, True], ids=["socket", "tcp"])
def test_a_client_behind_a_link(node_factory, tcp):
    with node_factory(tcp=tcp) as node:
        link = node.link()
        with psycopg.connect(link.url(), autocommit=True) as client:
            link.stall()
            client.pgconn.send_query(b"create table t ()")
            with pytest.raises(WaitTimeout):
                node.poll_query_until("select to_regclass('t') is not null", timeout=0.2)
            link.delay(0.01)
            assert client.pgconn.get_result().command_status == b"CREATE TABLE"
            assert client.pgconn.get_result() is None
            link.cut()
            with pytest.raises(psycopg.OperationalError):
                client.execute("select 1")
        with pytest.raises(psycopg.OperationalError, match=r"refused|No such file"):
            psycopg.connect(link.url())
        link.heal()
        with psycopg.connect(link.url()) as client:
            assert client.execute("select count(*) from t").fetchone() == (0,)
        with pytest.raises(SetupError, match="a delay is 0 to"):
            link.delay(float("nan"))
    with pytest.raises(ServerError, match="was removed"):
        link.heal()


def test_many_small_messages_are_delayed_only_once(shadow_source):
    link, count, delay = shadow_source.link(), 2500, 3
    with psycopg.connect(link.url(), autocommit=True) as listener:
        listener.execute("listen c")
        link.delay(1000)
        with shadow_source.connect(autocommit=True) as sender:
            for _ in range(count):
                sender.execute("notify c")
                time.sleep(0.0002)  # or the relay would read several as one
        time.sleep(delay)
        link.delay(delay)  # all are due, unless the relay has yet to read some
        assert len([*listener.notifies(timeout=delay - 0.1, stop_after=count)]) == count


def test_a_burst_of_connections_waits_for_a_busy_link(node_factory):
    with node_factory(tcp=True) as node, contextlib.ExitStack() as held:
        link = node.link()
        [relay] = map(psutil.Process, relays())
        relay.suspend()
        held.callback(relay.resume)
        for _ in range(200):
            held.enter_context(socket.create_connection((link.host, link.port), timeout=5))
        held.close()
        psycopg.connect(link.url()).close()


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_link_that_ran_out_of_descriptors_can_be_cut(node_factory):
    with node_factory(tcp=True) as node:
        link = node.link()
        [relay] = map(psutil.Process, relays())
        relay.rlimit(psutil.RLIMIT_NOFILE, (relay.num_fds() + 4,) * 2)
        with contextlib.ExitStack() as held:
            for _ in range(20):
                held.enter_context(socket.create_connection((link.host, link.port), timeout=5))
            link.stall()
        link.cut()
        link.heal()
        psycopg.connect(link.url()).close()


def test_a_link_is_out_of_reach_of_mocks_and_ends_with_its_node(node_factory):
    with node_factory(tcp=True) as node:
        with mock.patch("subprocess.Popen", side_effect=AssertionError):
            link = node.link()
        with mock.patch("socket.socket", side_effect=AssertionError):
            connection = psycopg.connect(link.url())
        assert connection.execute("select 1").fetchone() == (1,)
        connection.close()
        [relay] = relays()
    eventually(lambda: not is_alive(relay))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((link.host, link.port))


def test_standbys_and_links_end_after_kill_9(project, shadow_version, postgres):
    project.write(
        "test_it.py",
        """
        import os, pathlib, signal
        import psutil

        def test_it(shadow_source):
            link = shadow_source.link()
            shadow_source.standby(via=link).standby()
            link.stall()
            family = psutil.Process().children(recursive=True)
            pathlib.Path("pids").write_text(" ".join(str(one.pid) for one in family))
            pathlib.Path("url").write_text(shadow_source.url())
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    flags = [f"--walshadow-pg={shadow_version}", f"--walshadow-backend={postgres.runtime.kind}"]
    assert project.pytest(*flags).ret == -9
    pids = [*map(int, (project.path / "pids").read_text().split())]
    assert pids
    eventually(lambda: not any(map(is_alive, pids)), timeout=60)
    url = (project.path / "url").read_bytes()
    eventually(lambda: psycopg.pq.PGconn.ping(url) == psycopg.pq.Ping.NO_RESPONSE, timeout=60)
    project.await_clean_up()
