"""What a test can do to its database and its server, and the check that the next test feels none.

Each act says what the next test gets, so that none passes only because everything is made anew.
"""

import contextlib
import os
import random
import threading
import time
from unittest import mock

import psycopg
import pytest

from pytest_walshadow import WalshadowError
from pytest_walshadow.nodes.server import cluster_of
from tests.support import IS_THOROUGH, SAMPLE, eventually

pytestmark = pytest.mark.usefixtures("one_major_in_turn")

PUT_BACK, NEW_COPY, NEW_SERVER = "put back", "new copy", "new server"
SETTINGS = {"max_prepared_transactions": 2}
MORE = """
    create sequence cached cache 20;
    create table pages as select n, repeat('x', 100) as filler from generate_series(1, 4000) as n;
    create table tagged (tags int[]); create index on tagged using gin (tags);
    create table sparse (n int); create index on sparse (n) where n > 0;
    create table watched (n int);
    create function note() returns trigger language plpgsql
        as 'begin insert into public.orders (note) values (tg_op); return null; end';
    create trigger noted after delete on watched execute function note();
    alter table watched enable replica trigger noted
"""
TABLES = ("customers", "orders", "visits", "pages", "tagged", "sparse", "watched")
SEQUENCES = ("customers_id_seq", "orders_id_seq", "visits_id_seq", "cached")
CONTENT = (
    *(f"select md5(array_agg((ctid, t))::text) from {name} as t" for name in TABLES),
    *(f"select last_value, is_called from {name}" for name in SEQUENCES),
    "select md5(array_agg(relname)::text) from pg_class",
    "select relname, relpages, reltuples, relallvisible, pg_relation_size(oid) from pg_class"
    " where relkind = 'r' and relnamespace = 'public'::regnamespace",
    "select count(*) from pg_stats where schemaname = 'public'",
    "select count(*) from pg_largeobject_metadata",
    "select nspname from pg_namespace",
)
SURROUNDINGS = (
    "select name, setting from pg_settings where source <> 'default'"
    " and name !~ '_file$|director|port|conninfo|_command$' order by 1",
    "select rolname, rolsuper, rolconnlimit from pg_roles order by 1",
    "select datname, datallowconn, datconnlimit from pg_database where datname !~ '^test_[0-9]+$'"
    " order by 1",
    "select datacl::text, datconnlimit from pg_database where datname = current_database()",
    "select count(*) from pg_replication_slots",
    "select count(*) from pg_prepared_xacts",
    "select count(*) from pg_locks where locktype = 'advisory'",
    "select count(*) from pg_stat_activity where datname = current_database()",
    "select count(*) from pg_stat_replication where application_name = 'own'",
    "select name, case when name ~ 'hba|ident|auto' then pg_read_file(name) end"
    " from pg_ls_dir('.') as name order by 1",
)
ACTS = {}
LEFT_OPEN = []


@pytest.fixture(scope="session")
def schema(node_factory, shop):
    with node_factory(backup=shop) as node:
        node.sql(MORE)
        return node.backup()


@pytest.fixture
def take(database_factory, schema):
    yield lambda: database_factory(SETTINGS, backup=schema)
    while LEFT_OPEN:
        LEFT_OPEN.pop().close()


def ask(place, queries, **keywords):
    with place.connect(autocommit=True, **keywords) as connection:
        return [connection.execute(query).fetchall() for query in queries]


def look(db):
    """All that a test could find different. Nothing here writes."""
    seen = ask(db, CONTENT + SURROUNDINGS) + ask(db.node, CONTENT)
    return seen + ask(db.node, ["select count(*) from pg_class"], dbname="template1")


def look_at_standby(db):
    logged = [query for query in CONTENT if "visits" not in query and "_size" not in query]
    return ask(db.standby, [*logged, *SURROUNDINGS, "select pg_get_wal_replay_pause_state()"])


def identity(db):
    [(oid,)] = ask(db, ["select oid from pg_database where datname = current_database()"])[0]
    return db.node, oid


def outcome(before, after):
    return PUT_BACK if before == after else NEW_COPY if before[0] is after[0] else NEW_SERVER


def act(expected):
    def register(function):
        ACTS[function.__name__] = expected, function

    return register


def statements(expected, **scripts):
    def runner(script):
        return lambda db, patch: [db.sql(statement) for statement in script.split(" / ")]

    ACTS.update({name: (expected, runner(script)) for name, script in scripts.items()})


def leave_open(url, query):
    LEFT_OPEN.append(connection := psycopg.connect(url))
    connection.execute(query)


statements(
    PUT_BACK,
    only_reads="table pages",
    inserts="insert into orders (customer) values (1); insert into customers (name) values ('di')",
    updates_seeded_rows="update customers set name = 'al' where id = 1",
    deletes_seeded_rows="delete from customers",
    changes_a_long_table="delete from pages where n = 700; update pages set n = 0 where n = 90",
    rolls_back="begin; insert into orders default values; rollback",
    toasts="insert into orders (note) select string_agg(md5(n::text), '') from pages",
    takes_cached_values="select nextval('cached') / select nextval('cached')",
    sets_a_sequence="select setval('orders_id_seq', 99, false)",
    writes_unlogged_rows="insert into visits (id) values (7)",
    advances_an_unlogged_sequence="select nextval('visits_id_seq')",
    checkpoints="checkpoint / table pages / checkpoint",
)
statements(
    NEW_COPY,
    alters_a_table="alter table customers add column age int",
    truncates="truncate pages",
    truncates_unlogged="truncate visits",
    analyzes="analyze pages",
    vacuums="delete from pages where n = 5 / vacuum pages",
    restarts_a_sequence="alter sequence cached restart 5",
    makes_a_temporary_table="create temporary table scratch (n int)",
    makes_a_large_object="select lo_from_bytea(0, 'x')",
    edits_a_catalog="update pg_class set reltuples = 9 where relname = 'orders'",
    grows_an_index="insert into orders select generate_series(1000, 2000)",
    grows_an_unlogged_index="insert into visits select generate_series(1000, 2000)",
    grows_a_long_table="insert into pages select * from pages limit 100",
    writes_to_a_gin_index="insert into tagged values ('{1}')",
    writes_to_a_partial_index="insert into sparse values (1)",
    arms_a_replica_trigger="insert into watched values (1)",
)
statements(
    NEW_SERVER,
    alters_system="alter system set lock_timeout = '77s'",
    reloads="alter system set lock_timeout = '77s' / select pg_reload_conf(), pg_sleep(0.1)"
    " / alter system reset all",
    alters_a_role="alter role clerk superuser",
    sets_for_a_role="alter role postgres set lock_timeout = '9s'",
    grants_a_role="grant keeper to clerk",
    makes_a_database="create database extra",
    opens_the_template="alter database walshadow_template allow_connections true",
    leaves_a_slot="select pg_create_physical_replication_slot('left', true)",
    prepares_a_transaction="begin; insert into orders default values; prepare transaction 'left'",
    ends_all_sessions="select pg_terminate_backend(pid, 5000) from pg_stat_activity"
    " where backend_type = 'client backend' and pid <> pg_backend_pid()",
)


@act(PUT_BACK)
def leaves_a_transaction_open(db, patch):
    leave_open(db.dsn, "select pg_advisory_lock(1); listen news")
    leave_open(db.dsn, "insert into orders values (-1)")


@act(PUT_BACK)
def leaves_a_session_in_another_database(db, patch):
    leave_open(db.node.dsn, "select pg_advisory_lock(1)")


@act(PUT_BACK)
def leaves_a_transaction_open_on_the_standby(db, patch):
    leave_open(db.standby.dsn, "select pg_advisory_lock(1) from orders, customers")


@act(PUT_BACK)
def keeps_reconnecting(db, patch):
    def write(url):
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                with psycopg.connect(url) as connection:
                    connection.execute("select nextval('cached')")
                has_written.set()

    has_written = threading.Event()
    threading.Thread(target=write, args=[db.dsn]).start()
    assert has_written.wait(60)


@act(PUT_BACK)
def forks(db, patch):
    if not (child := os.fork()):
        with contextlib.suppress(BaseException):
            db.sql("insert into orders default values")
        os._exit(0)
    os.waitpid(child, 0)


@act(NEW_SERVER)
def alters_its_database(db, patch):
    db.sql(f"alter database {db.name} set lock_timeout = '9s'")


@act(NEW_SERVER)
def limits_its_database(db, patch):
    db.sql(f"alter database {db.name} connection limit 5")


@act(PUT_BACK)
def leaves_its_database_locked(db, patch):
    leave_open(db.dsn, f"alter database {db.name} connection limit 5")


@act(NEW_SERVER)
def writes_to_the_default_database(db, patch):
    db.node.sql("begin; select nextval('cached'); rollback")


@act(NEW_SERVER)
def writes_unlogged_rows_to_the_default_database(db, patch):
    db.node.sql("insert into visits values (1)")


@act(NEW_SERVER)
def writes_to_template1(db, patch):
    db.node.sql("create table if not exists left_here ()", dbname="template1")


@act(NEW_SERVER)
def edits_pg_hba(db, patch):
    db.node.run("sh", "-c", "echo local all all reject >>pg_hba.conf")


@act(NEW_SERVER)
def leaves_a_file(db, patch):
    db.node.run("sh", "-c", ">left")


@act(NEW_SERVER)
def damages_the_template(db, patch):
    [(oid,)] = db.node.sql("select oid from pg_database where datname = 'walshadow_template'")
    db.node.write_file(f"base/{oid}/left", "")


@act(NEW_SERVER)
def leaves_a_link(db, patch):
    db.node.link()


@act(NEW_SERVER)
def leaves_a_callback(db, patch):
    cluster_of(db.node).on_start(pytest.fail)


@act(NEW_SERVER)
def starts_its_own_standby(db, patch):
    db.node.standby(name="own")


@act(NEW_SERVER)
def changes_the_conf_of_the_standby(db, patch):
    db.standby.node.apply({"lock_timeout": "9s"})


@act(NEW_SERVER)
def promotes_the_standby(db, patch):
    db.standby.node.promote()


@act(NEW_SERVER)
def pauses_the_standby(db, patch):
    db.standby.node.pause()


@act(NEW_SERVER)
def restarts(db, patch):
    db.node.restart()


@act(NEW_SERVER)
def drops_its_database(db, patch):
    db.node.sql(f"drop database {db.name} (force)")


@act(NEW_SERVER)
def begins_a_smart_shutdown(db, patch):
    db.node.run("pg_ctl", "stop", "--mode=smart", "--no-wait")
    eventually(lambda: "stopping" in db.node.read_file("postmaster.pid"))


@act(NEW_SERVER)
def kills_the_server(db, patch):
    db.node.kill()


@act(NEW_SERVER)
def closes_the_node(db, patch):
    db.node.close()


@act(PUT_BACK)
def mocks_the_system(db, patch):
    """The mocks are still in force while the database is given up."""
    for name in ("psycopg.connect", "socket.socket", "time.sleep", "threading.Thread", "os.getpid"):
        patch.setattr(name, mock.MagicMock())
    patch.setattr(time, "monotonic", lambda: 1.0)


def test_each_act_gets_what_the_rule_says(take):
    """Without WALSHADOW_THOROUGH=1, a third of those that cost a server."""
    with take() as db:
        fresh = look(db)
    outcomes = {}
    slow = [name for name, (expected, _) in ACTS.items() if expected == NEW_SERVER]
    chosen = [name for name in ACTS if name not in slow] + (
        slow if IS_THOROUGH else slow[SAMPLE::3]
    )
    for name in chosen:
        with pytest.MonkeyPatch.context() as patch, take() as db:
            before = identity(db)
            ACTS[name][1](db, patch)
        with take() as db:
            assert look(db) == fresh, name
            outcomes[name] = outcome(before, identity(db))
    assert outcomes == {name: ACTS[name][0] for name in chosen}


def test_no_sequence_of_acts_is_felt(take, request):
    """Up to three acts in each test, sometimes while another database is held."""
    rng = random.Random(f"{request.node.name} {SAMPLE}")
    names = [*ACTS]
    weights = [{PUT_BACK: 8, NEW_COPY: 3, NEW_SERVER: 1}[ACTS[name][0]] for name in names]
    with take() as db:
        fresh, fresh_standby = look(db), look_at_standby(db)
    history = []
    for _ in range(300 if IS_THOROUGH else 6):
        with contextlib.ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            held = [stack.enter_context(take()) for _ in range(rng.choice([1, 1, 2]))]
            for db in held:
                assert look(db) == fresh, history[-3:]
                if rng.random() < 0.3:
                    assert look_at_standby(db) == fresh_standby, history[-3:]
            history.append(sorted({*rng.choices(names, weights, k=3)}, key=names.index))
            for name in history[-1]:
                # An earlier act may have dropped a table, or ended the server.
                with contextlib.suppress(psycopg.Error, WalshadowError):
                    ACTS[name][1](rng.choice(held), patch)


@pytest.mark.parametrize(
    ("elsewhere", "expected"), [("", NEW_COPY), ("nextval('cached')", NEW_SERVER)]
)
def test_much_wal_hides_nothing(take, elsewhere, expected):
    with take() as db:
        fresh = look(db)
    with take() as db:
        before = identity(db)
        db.sql("insert into pages select pages.* from pages, generate_series(1, 3)")
        if elsewhere:
            db.node.sql(f"select {elsewhere}")
    with take() as db:
        assert (look(db), outcome(before, identity(db))) == (fresh, expected)


def test_a_scan_does_not_begin_where_the_last_test_stopped(database_factory, schema):
    """PostgreSQL does that for a table of more than a quarter of shared_buffers."""
    for _ in range(2):
        with database_factory({"shared_buffers": "1MB"}, backup=schema) as db:
            assert db.sql("select n from pages limit 2000")[0] == (1,)


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="only Linux shows it")
def test_a_suspended_postmaster_is_replaced(take):
    with take() as suspended:
        suspended.node.run("sh", "-c", f"kill -s STOP {suspended.node.pid}")
    with take() as db:
        assert db.node is not suspended.node


def test_the_log_holds_no_line_of_an_earlier_test(take):
    for _ in range(2):
        with take() as db:
            for place in (db, db.standby):
                assert "division" not in place.node.log
                with pytest.raises(psycopg.errors.DivisionByZero):
                    place.sql("select 1 / 0")
                place.node.wait_for_log("division")


def test_a_connection_that_was_left_open_on_the_node_keeps_no_descriptor(take):
    with take() as db:
        left = db.node.connect()
    with take():
        assert left.closed
