"""What application tests need: drivers, URLs, migration tools and frameworks."""

import asyncio
import os
import socket
from urllib.parse import unquote, urlsplit

import psycopg
import pytest

from pytest_walshadow import NodeUnreachable
from pytest_walshadow.harness import options
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.nodes import sessions
from tests.nodes.support import any_major, replayed, rows, write

BOTH_WAYS = pytest.mark.parametrize(
    "way",
    [pytest.param("socket"), pytest.param("tcp", marks=pytest.mark.shadow(tcp=True))],
)


@any_major
@pytest.mark.shadow(tcp=True)
def test_a_tcp_only_driver_finds_the_primary_after_a_failover(shadow):
    pg8000 = pytest.importorskip("pg8000.native")
    url = urlsplit(shadow.source.url(shadow))
    password = unquote(url.password)

    def insert(n):
        for place in url.netloc.partition("@")[2].split(","):
            host, port = place.split(":")
            try:
                with (
                    socket.create_connection((host, int(port))) as line,  # pg8000 may leak its own
                    pg8000.Connection(url.username, password=password, sock=line) as connection,
                ):
                    connection.run("insert into t values (:n)", n=n)
                    break
            except (pg8000.InterfaceError, OSError):
                continue

    write(shadow.source)
    insert(1)
    shadow.catch_up()
    shadow.source.kill()
    shadow.promote()
    insert(2)
    assert rows(shadow) == [1, 2]


@any_major
@pytest.mark.shadow(tcp=True)
def test_tcp_is_loopback_with_a_password_and_a_port_that_stays_ours(shadow):
    standby = shadow.standby()
    for node in (shadow.source, shadow, standby):
        assert node.host == "127.0.0.1"
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(node.url(password="wrong"))
        with psycopg.connect(node.url()) as connection:
            assert connection.execute("select inet_client_addr() is not null").fetchone()[0]
    standby.stop()
    with socket.socket() as rival, pytest.raises(OSError, match="in use"):
        rival.bind((standby.host, standby.port))


@any_major
@BOTH_WAYS
def test_a_multi_host_url_picks_by_role(shadow, way):
    asyncpg, sqlalchemy = map(pytest.importorskip, ["asyncpg", "sqlalchemy"])
    query = "select pg_is_in_recovery()"

    async def ask_asyncpg(url):
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(query)
        finally:
            await connection.close()

    for role, is_standby in [("primary", False), ("standby", True)]:
        url = shadow.url(shadow.source, target_session_attrs=role)
        with psycopg.connect(url) as connection:
            assert connection.execute(query).fetchone() == (is_standby,)
        assert asyncio.run(ask_asyncpg(url)) is is_standby
        url = shadow.url(shadow.source, scheme="postgresql+psycopg", target_session_attrs=role)
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            assert connection.exec_driver_sql(query).scalar() is is_standby


@any_major
@BOTH_WAYS
def test_other_databases_and_users(shadow_source, way):
    name = "it's a/b?é"
    shadow_source.sql(f'create database "{name}"')
    shadow_source.sql("create role reader login password 'p@ss/'; create role team")
    shadow_source.sql("alter role reader set work_mem = '5MB'; create table secret ()")
    who = "select session_user, current_database(), current_setting('work_mem')"
    assert shadow_source.sql(who, dbname=name, user="reader") == [("reader", name, "5MB")]
    with psycopg.connect(shadow_source.url(dbname=name, user="reader", password="p@ss/")) as other:
        assert other.execute(who).fetchall() == [("reader", name, "5MB")]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        shadow_source.sql("table secret", user="reader")
    for user, reason in [("team", "not permitted to log in"), ("absent", "does not exist")]:
        with pytest.raises(NodeUnreachable, match=reason):
            shadow_source.sql("select 1", user=user)


@any_major
@BOTH_WAYS
def test_alembic_migrates_the_primary(shadow, way):
    sqlalchemy, migration, operations = map(
        pytest.importorskip, ["sqlalchemy", "alembic.migration", "alembic.operations"]
    )
    url = shadow.source.url(scheme="postgresql+psycopg")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        op = operations.Operations(migration.MigrationContext.configure(connection))
        table = op.create_table("t", sqlalchemy.Column("n", sqlalchemy.Integer))
        op.bulk_insert(table, [{"n": 1}])
    assert replayed(shadow) == [1]


def test_django_with_a_replica_router(project, pytestconfig):
    pytest.importorskip("pytest_django")
    chosen = pytestconfig.stash[options.KEY]
    majors = (chosen.majors or DEFAULT_MAJORS)[:2]  # two, to see Django move between them
    project.write("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .")
    project.write(
        "settings.py",
        """
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
        DATABASES = {
            alias: {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
            for alias in ("default", "replica")
        }

        class Router:
            def db_for_read(self, model, **hints): return "replica"
            def db_for_write(self, model, **hints): return "default"
            def allow_migrate(self, db, app_label, **hints): return db == "default"

        DATABASE_ROUTERS = [Router()]
        """,
    )
    project.write(
        "conftest.py",
        """
        import pytest
        from django.core.management import call_command
        from django.db import connections

        @pytest.fixture(scope="session")
        def replica(shadow_factory):
            with shadow_factory() as shadow:
                yield shadow

        @pytest.fixture(scope="session")
        def django_db_setup(replica, django_db_blocker):
            for alias, node in {"default": replica.source, "replica": replica}.items():
                connections[alias].settings_dict["OPTIONS"] = {"conninfo": node.url()}
            with django_db_blocker.unblock():
                call_command("migrate", "contenttypes")
                call_command("migrate", "auth")
            yield
            connections.close_all()
        """,
    )
    project.write(
        "test_it.py",
        """
        import pytest
        from django.contrib.auth.models import Group
        from django.db import connection

        pytestmark = pytest.mark.django_db(databases="__all__", transaction=True)

        def test_a_stale_read(replica):
            replica.catch_up()
            replica.pause()
            Group.objects.create(name="new")
            assert not Group.objects.exists()
            replica.resume()
            replica.catch_up()
            assert Group.objects.get().name == "new"

        def test_with_the_marker_alone(request):
            with connection.cursor() as cursor:
                cursor.execute("select current_setting('server_version_num')::int / 10000")
                assert f"REL_{cursor.fetchone()[0]}" in request.node.name
        """,
    )
    flags = [
        f"--walshadow-pg={','.join(map(str, majors))}",
        f"--walshadow-backend={chosen.backend}",
    ]
    project.pytest(*flags).assert_outcomes(passed=2 * len(majors))


@any_major
def test_the_variables_that_aim_a_client_stay_set_and_do_not_aim_us(node_factory, monkeypatch):
    """Or a client in another thread would reach this machine's own server meanwhile."""
    aims = {"PGHOST": "/absent", "PGPORT": "1", "PGUSER": "u", "PGDATABASE": "d", "PGPASSWORD": "p"}
    for name, value in aims.items():
        monkeypatch.setenv(name, value)
    with sessions.without_pg_variables():
        assert aims.items() <= os.environ.items()
    with node_factory(tcp=True) as node, node.connect(password=node.env["PGPASSWORD"]) as ours:
        assert (ours.info.user, ours.info.dbname) == ("postgres", "postgres")
        assert node.sql("select current_user, current_database()") == [("postgres", "postgres")]
