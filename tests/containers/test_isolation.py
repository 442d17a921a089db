"""Who can reach a server in a container, and what a long run does to that container."""

import contextlib
import json
import signal

import psycopg
import pytest
from docker.models.containers import Container

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.container.images import built_image
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source
from tests.containers.support import FLAGS, MAJOR, containers_of, main_container, replay_one_row
from tests.plugin.test_isolation import run_hostile_tests
from tests.support import eventually


def sh(postgres, script):
    return postgres.runtime.run("sh", ["-c", script], timeout=60).stdout


def test_ports_are_published_on_loopback_only(engine, contained):
    ports = [port for one in containers_of(engine) for port in one["Ports"]]
    assert {port["IP"] for port in ports if "PublicPort" in port} == {"127.0.0.1"}


def test_the_conf_says_nothing_of_the_container(contained):
    with (
        start_source(contained) as source,
        start_shadow(contained, source, shadow_settings(contained)) as shadow,
    ):
        assert "listen_addresses = ''\n" in shadow.conf
        assert "hba_file" not in shadow.conf
        assert "host" not in cluster_of(shadow).read("pg_hba.conf")
        assert cluster_of(shadow).read("postgresql.auto.conf") == ""


def test_the_host_needs_the_password(contained):
    with start_source(contained) as source:
        psycopg.connect(source.dsn).close()
        for keywords in ({}, {"replication": "true"}):
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                source.connect(password="wrong", **keywords)


def test_another_container_needs_the_password(engine, contained):
    [network] = main_container(contained).attrs["NetworkSettings"]["Networks"].values()
    with start_source(contained) as source:
        target = (
            f"host={network['IPAddress']} port={cluster_of(source).endpoint.port} user=postgres"
        )
        script = ["sh", "-c", 'psql --no-password "$0" -c "select 1" 2>&1 || true', target]
        other = engine.docker.containers.run(built_image(MAJOR), script, detach=True)
        try:
            other.wait(timeout=60)
            assert b"no password supplied" in other.logs()
        finally:
            engine.remove(other.id)


def test_the_password_is_nowhere_but_in_its_private_file(engine, contained):
    with (
        start_source(contained) as source,
        start_shadow(contained, source, shadow_settings(contained)) as shadow,
    ):
        password = source.env["PGPASSWORD"]
        assert password in shadow.dsn
        inspected = engine.docker.api.inspect_container(main_container(contained).id)
        assert inspected["HostConfig"]["LogConfig"]["Type"] == "none"
        assert password not in json.dumps(inspected) + source.log + shadow.log + shadow.conf
        inside = sh(
            contained, "cat /proc/*/cmdline /proc/*/environ; grep -rIh . . --exclude=pgpass.*"
        )
        assert b"walreceiver" in inside
        assert password.encode() not in inside


def test_an_interrupted_call_does_not_confuse_the_next(contained):
    def interrupt(*_):
        raise KeyboardInterrupt

    shell = contained.runtime.main.shell
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            shell.ask("echo early; sleep 0.5; echo late")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert shell.ask("echo next") == (0, b"next\n")


def test_more_servers_than_one_container_has_ports(engine, open_postgres):
    before = len(containers_of(engine))
    with open_postgres() as postgres, contextlib.ExitStack() as stack:
        source = stack.enter_context(start_source(postgres))
        settings = shadow_settings(postgres)
        shadows = [stack.enter_context(start_shadow(postgres, source, settings)) for _ in range(4)]
        assert len(containers_of(engine)) == before + 2
        source.sql("create table t as select 1")
        shadows[-1].kill()
        shadows[-1].start()
        for shadow in shadows:
            shadow.catch_up()
            assert shadow.sql("table t") == [(1,)]
        assert len({shadow.show("data_directory") for shadow in shadows}) == len(shadows)
    assert len(containers_of(engine)) == before


def test_a_container_killed_in_mid_test_is_replaced(open_postgres):
    with open_postgres() as postgres:
        with start_source(postgres) as source:
            main_container(postgres).kill()
            eventually(lambda: source.pid is None)
            with pytest.raises(ServerError, match="it is not running"):
                source.sql("select 1")
            with pytest.raises(ServerError, match=r"the container \S+ has ended"):
                source.start()
        replay_one_row(postgres)


def test_a_full_container_is_one_clear_error(open_postgres, monkeypatch):
    monkeypatch.setattr("docker.DockerClient.info", lambda _: {"MemTotal": 400 * 1024**2})
    with open_postgres() as postgres:
        with start_source(postgres):
            sh(postgres, "cat /dev/zero >filler")
            with pytest.raises(SetupError, match=r"(?i)no space left"), start_source(postgres):
                pass
            with pytest.raises(SetupError, match=r"cannot write .* memory"):
                postgres.runtime.write(postgres.runtime.root, {"file": b"text"})
            sh(postgres, "rm filler")
        replay_one_row(postgres)


def test_each_pair_is_fresh_whatever_came_before(engine, project):
    run_hostile_tests(project, *FLAGS)


def test_a_further_container_starts_under_a_tests_mocks(engine, project):
    pytest.importorskip("pyfakefs")
    project.write(
        "test_it.py",
        """
        from unittest import mock

        def test_it(fs, shadow):
            with mock.patch("subprocess.Popen", side_effect=AssertionError):
                for _ in range(2):  # each takes two ports, and a container has four
                    shadow.standby(via=shadow.link()).catch_up()
        """,
    )
    project.pytest(*FLAGS).assert_outcomes(passed=1)


def test_port_bindings_that_are_reported_late(open_postgres, monkeypatch):
    """As Docker Desktop does: first nothing, then an empty list for each port."""
    late, reload = ["empty", "none"], Container.reload

    def reload_late(container):
        reload(container)
        if late:
            settings = container.attrs["NetworkSettings"]
            settings["Ports"] = (
                None if late.pop() == "none" else dict.fromkeys(settings["Ports"], ())
            )

    monkeypatch.setattr(Container, "reload", reload_late)
    with open_postgres() as postgres:
        assert not late
        assert postgres.runtime.open_endpoint().client["port"].isdigit()
