"""`shadow_db`, `database_factory` and `attach`, as their users meet them."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_walshadow import NodeUnreachable, ServerError, SetupError, WaitTimeout

pytestmark = pytest.mark.usefixtures("one_major_in_turn")

PROPERTIES = """
    select datdba::regrole::text, datacl::text, shobj_description(oid, 'pg_database'), encoding,
           array(select (setrole, setconfig)::text from pg_db_role_setting
                 where setdatabase = d.oid order by 1),
           array(select (refobjid, deptype)::text from pg_shdepend where objid = d.oid order by 1)
    from pg_database as d where datname = current_database()
"""
NAME_BY_ENVIRONMENT = "import psycopg; print(psycopg.connect().info.dbname)"


def name_by_environment(database):
    command = [sys.executable, "-c", NAME_BY_ENVIRONMENT]
    return subprocess.check_output(command, env=os.environ | database.env, text=True).strip()


@pytest.mark.shadow(backup="shop")
def test_it_has_what_create_database_does_not_copy(shadow_db):
    assert shadow_db.sql(PROPERTIES) == shadow_db.node.sql(PROPERTIES)
    assert shadow_db.show("work_mem") == "7MB"
    assert shadow_db.sql("show work_mem", user="clerk") == [("6MB",)]


@pytest.mark.shadow(backup="shop")
def test_every_way_in_leads_to_it(shadow_db):
    assert name_by_environment(shadow_db) == shadow_db.name
    assert shadow_db.connect().info.dbname == shadow_db.name
    assert shadow_db.env["DATABASE_URL"] == shadow_db.dsn
    both = shadow_db.url(shadow_db.standby, target_session_attrs="standby")
    with psycopg.connect(both) as connection:
        found = connection.execute("select current_database(), pg_is_in_recovery()").fetchall()
    assert found == [(shadow_db.name, True)]
    shadow_db.poll_query_until("select count(*) from customers", 3)


def test_the_standby_follows_each_database_in_turn(database_factory, shop):
    pids = set()
    for note in "abc":
        with database_factory(backup=shop) as db:
            assert db.standby.sql("table orders") == []
            db.sql("insert into orders (note) values (%s)", [note])
            db.standby.catch_up()
            assert db.standby.sql("table orders") == [(1, None, note)]
            db.standby.connect().execute("table orders")
            pids.add((db.node.pid, db.standby.node.pid))
    assert len(pids) == 1


def test_nothing_of_an_earlier_block_opens(database_factory, shop):
    with database_factory(backup=shop) as db:
        urls = [db.dsn, db.standby.dsn]
        left_open = [psycopg.connect(url) for url in urls]
    for url in urls:
        with pytest.raises(psycopg.OperationalError, match="does not exist"):
            psycopg.connect(url)
    with database_factory(backup=shop):
        for connection in left_open:
            with pytest.raises(psycopg.OperationalError):
                connection.execute("select")
        for stale in (db, db.standby):
            with pytest.raises(ServerError, match="was given up when its test"):
                stale.sql("select")


def test_only_equal_arguments_share_a_server(database_factory, shop):
    with (
        database_factory(backup=shop) as first,
        database_factory({}, backup=shop) as second,
        database_factory({"lock_timeout": "9s"}, backup=shop) as third,
    ):
        assert first.node is second.node is not third.node
        assert (first.show("lock_timeout"), third.show("lock_timeout")) == ("0", "9s")


def test_few_idle_servers_are_kept(database_factory):
    nodes = []
    for size in range(1, 7):
        with database_factory({"work_mem": f"{size}MB"}) as db:
            nodes.append(db.node)
    assert [bool(node.pid) for node in nodes] == [False, False, True, True, True, True]


def test_a_database_is_undisturbed_by_those_that_come_and_go(database_factory, shop):
    with database_factory(backup=shop) as outer:
        outer.sql("insert into orders (note) values ('early')")
        connection = outer.connect()
        connection.execute("insert into orders (note) values ('open')")
        for change in ("delete from customers", "drop table orders", "create role r", "select"):
            with database_factory(backup=shop) as inner:
                assert inner.sql("select count(*) from customers, orders") == [(0,)]
                inner.sql(change)
        connection.commit()
        assert outer.sql("select note from orders") == [("early",), ("open",)]
    assert outer.node.pid is None


def test_what_was_written_while_others_came_and_went_is_put_back(database_factory, shop):
    with database_factory(backup=shop) as outer:
        outer.sql("insert into orders default values")
        for _ in range(2):
            with database_factory(backup=shop):
                pass
    with database_factory(backup=shop) as db:
        assert db.node is outer.node
        assert db.sql("insert into orders default values; select id from orders") == [(1,)]


def test_threads_take_databases_at_once(database_factory, shop):
    def first_order(_):
        with database_factory(backup=shop) as db:
            return db.sql("insert into orders default values; select id from orders")

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(first_order, range(12))) == [[(1,)]] * 12


@settings(max_examples=15, deadline=None)
@given(ids=st.sets(st.integers(1, 5)))
def test_each_example_starts_afresh(database_factory, shop, ids):
    with database_factory(backup=shop) as db:
        db.sql("insert into orders (id) select unnest(%s::int[])", [[*ids]])
        assert {number for (number,) in db.sql("select id from orders")} == ids


def test_no_setting_keeps_the_next_test_from_a_database(database_factory, shop):
    awkward = {
        "default_transaction_read_only": True,
        "default_transaction_isolation": "serializable",
        "synchronous_standby_names": "*",
        "hot_standby_feedback": True,
        "datestyle": "german",
        "wal_level": "logical",
    }
    for _ in range(3):
        with database_factory(awkward, backup=shop) as db:
            assert db.standby.node.is_standby
            changing = "set transaction read write; delete from customers where id = 2 returning id"
            assert db.sql(changing) == [(2,)]


def test_rows_are_put_back_with_minimal_wal(database_factory, shop):
    minimal = {"wal_level": "minimal", "max_wal_senders": 0, "track_counts": False}
    for _ in range(2):
        with database_factory(minimal, backup=shop) as db:
            assert db.sql("delete from customers returning id") == [(1,), (2,), (3,)]


def test_what_a_failure_prints_and_keeps(project, shadow_version):
    project.write(
        "test_it.py",
        """
        import pytest

        pytestmark = pytest.mark.shadow(source={"work_mem": "8MB"})

        @pytest.mark.shadow({"work_mem": "9MB"})
        def test_misplaced(shadow_db): ...

        def test_fails(shadow_db):
            shadow_db.sql("create table evidence as select 42")
            shadow_db.sql("select no_such_column")

        def test_next(shadow_db):
            shadow_db.sql("create table evidence ()")
        """,
    )
    result = project.pytest(f"--walshadow-pg={shadow_version}", "--walshadow-keep")
    [removal] = re.findall(r"remove:  (.*)", result.stdout.str())
    try:
        result.assert_outcomes(errors=1, failed=1, passed=1)
        refusal = "*shadow_db has no use for the shadow marker's settings*source=*"
        result.stdout.fnmatch_lines([refusal, "work_mem = '8MB'", "primary | *no_such_column*"])
        [command] = re.findall(r"connect: (.*)", result.stdout.str())
        with psycopg.connect(shlex.split(command)[1]) as connection:
            assert connection.execute("table evidence").fetchall() == [(42,)]
    finally:
        subprocess.run(removal, shell=True, check=True, timeout=60)


@pytest.mark.parametrize("tcp", [False, True])
def test_attach(database_factory, node_factory, tcp, monkeypatch):
    with node_factory(tcp=tcp) as node:
        node.sql('create database "a b"')
        db = database_factory.attach(node.url(dbname="a b"))
        assert (db.name, db.node, name_by_environment(db)) == ("a b", None, "a b")
        # Before 2.1, SQLAlchemy takes the %20 in a database's name as it stands.
        engine = sqlalchemy.create_engine(db.url(scheme="postgresql+psycopg", dbname="template1"))
        with engine.connect() as connection:
            assert connection.exec_driver_sql("select current_database()").scalar() == "template1"
        engine.dispose()
        monkeypatch.setenv("PGOPTIONS", "-c work_mem=1MB")
        assert db.show("work_mem") == "4MB"
        db.sql("begin; create table t as select 1")
        db.poll_query_until("table t", 1)
        with pytest.raises(WaitTimeout, match="the database a b at"):
            db.sql("select pg_sleep(60)", timeout=0.1)
        with pytest.raises(SetupError, match="has no standby"):
            db.standby  # noqa: B018
        node.stop()
        with pytest.raises(NodeUnreachable, match="cannot connect to the database a b"):
            db.sql("select")


@pytest.mark.parametrize("dsn", ["", "dbname=app password=hush", "hush", None, 5432])
def test_attach_refuses_a_dsn_that_names_no_server(database_factory, dsn):
    with pytest.raises(SetupError, match="takes a URL or a conninfo") as caught:
        database_factory.attach(dsn)
    assert "hush" not in str(caught.value)
