"""Logical decoding and subscriptions."""

import pytest

from pytest_walshadow import ServerError, SetupError, WaitTimeout
from tests.nodes.support import LOGICAL, any_major, replayed, rows, write

pytestmark = pytest.mark.shadow(source=LOGICAL)
CHANGES = "select data from pg_logical_slot_get_changes('s', null, null)"


def test_catch_up_takes_no_transaction_id_and_leaves_no_change(shadow):
    source = shadow.source
    write(source)
    source.sql("select pg_create_logical_replication_slot('s', 'test_decoding')")
    uncommitted = source.connect()
    next_xid = "select pg_snapshot_xmax(pg_current_snapshot())::text"
    for n in range(5):
        uncommitted.execute("insert into t values (%s)", [n])  # leaves WAL unflushed
        before, inserted = source.sql(next_xid), source.lsn("insert")
        shadow.catch_up()
        assert shadow.lsn("replay") >= inserted
        assert source.sql(next_xid) == before
    assert source.sql(CHANGES) == []


@any_major
def test_decoding_on_a_standby(shadow_source):
    write(shadow_source)
    standby = shadow_source.standby({"hot_standby_feedback": True}, slot="standby")
    standby.create_logical_slot("s", "test_decoding")
    write(shadow_source, 7)
    standby.catch_up()
    assert ("table public.t: INSERT: n[integer]:7",) in standby.sql(CHANGES)


@pytest.mark.shadow(versions="16-18")
def test_a_shadow_cannot_decode_and_names_what_can(shadow, node_factory):
    remedy = r"the shadow .* cannot decode .* standby\(\) of its source"
    with pytest.raises(SetupError, match=remedy):
        shadow.create_logical_slot("s", "test_decoding")
    with node_factory() as subscriber, pytest.raises(SetupError, match=remedy):
        subscriber.subscribe(shadow)


def test_a_subscription_copies_and_then_streams(shadow_source, node_factory):
    write(shadow_source, 1)
    shadow_source.sql("create table only_here ()")
    with node_factory() as subscriber:
        write(subscriber)
        subscription = subscriber.subscribe(shadow_source)
        subscription.catch_up()
        assert rows(subscriber) == [1]
        for n in range(2, 6):
            shadow_source.sql(f"set synchronous_commit = off; insert into t values ({n})")
            subscription.catch_up()
            assert rows(subscriber) == [*range(1, n + 1)]
        assert subscriber.sql("select subname from pg_subscription") == [(subscription.name,)]


@any_major
def test_chosen_tables_in_another_database_from_a_standby(shadow_source, node_factory):
    with node_factory() as subscriber:
        for node in (shadow_source, subscriber):
            node.sql("create database app")
            node.sql('create table "a b" (n int); create table other (n int)', dbname="app")
        standby = shadow_source.standby({"hot_standby_feedback": True})
        subscription = subscriber.subscribe(standby, tables=['"a b"'], dbname="app")
        shadow_source.sql(
            'insert into "a b" values (1); insert into other values (1)', dbname="app"
        )
        subscription.catch_up()
        assert subscriber.sql('table "a b" union all table other', dbname="app") == [(1,)]


@any_major
def test_a_standby_that_lags_publishes_every_table(shadow_source, node_factory):
    write(shadow_source, 1)
    link = shadow_source.link()
    standby = shadow_source.standby({"hot_standby_feedback": True}, via=link)
    link.delay(0.3)
    with node_factory() as subscriber:
        write(subscriber)
        subscriber.subscribe(standby).catch_up()
        assert rows(subscriber) == [1]


@any_major
def test_a_subscription_that_cannot_catch_up_says_why(shadow_source, node_factory):
    with node_factory({"wal_level": "minimal", "max_wal_senders": 0}) as subscriber:
        with pytest.raises(SetupError, match="no table in common"):
            subscriber.subscribe(shadow_source)
        with pytest.raises(SetupError, match='"wal_level": "logical"'):
            shadow_source.subscribe(subscriber)
        with pytest.raises(SetupError, match="data of its own"):
            subscriber.subscribe(subscriber)
        write(shadow_source), write(subscriber, 1)
        subscription = subscriber.subscribe(shadow_source, via=shadow_source.link())
        subscription.catch_up()
        write(shadow_source, 1)
        subscriber.wait_for_log("t_pkey")
        with pytest.raises(WaitTimeout, match="t_pkey"):
            subscription.catch_up(timeout=0.3)
        shadow_source.stop("immediate")
        with pytest.raises(ServerError, match=r"catch_up\(\) before you stop it"):
            subscription.catch_up()
        subscriber.sql(f"alter subscription {subscription.name} disable")
        with pytest.raises(ServerError, match="is disabled"):
            subscription.catch_up()


@pytest.mark.shadow(versions="17-19")
def test_a_subscription_survives_a_failover(shadow_source, node_factory):
    write(shadow_source, 1)
    with node_factory({"wal_retrieve_retry_interval": "100ms"}) as subscriber:
        write(subscriber)
        subscription = subscriber.subscribe(shadow_source, failover=True)
        subscription.catch_up()
        settings = {"hot_standby_feedback": True, "sync_replication_slots": True}
        standby = shadow_source.standby(settings, slot="standby")
        shadow_source.sql("select pg_log_standby_snapshot()")
        write(shadow_source, 2)
        standby.poll_query_until("select synced and not temporary from pg_replication_slots")
        subscription.catch_up()
        assert replayed(standby) == [1, 2]
        shadow_source.kill()
        standby.promote()
        write(standby, 3)
        subscriber.sql(f"alter subscription {subscription.name} connection $${standby.conninfo}$$")
        subscription.catch_up()
        assert rows(subscriber) == [1, 2, 3]


@any_major
def test_partitioned_tables(shadow_source, node_factory):
    table = "create table t (n int primary key) partition by list (n)"
    partition = "create table t{0} partition of t for values in ({0})".format
    shadow_source.sql(f"{table}; {partition(1)}; insert into t values (1)")
    with node_factory() as plain, node_factory() as alike:
        write(plain)
        alike.sql(f"{table}; {partition(1)}")
        to_plain, to_alike = (node.subscribe(shadow_source) for node in (plain, alike))
        to_alike.catch_up()
        for node in (shadow_source, alike):
            node.sql(partition(2))
        write(shadow_source, 2)
        to_plain.catch_up()
        assert (rows(plain), rows(alike)) == ([1, 2], [1])
        with pytest.raises(ServerError, match=r"new partition public.t2; .* REFRESH"):
            to_alike.catch_up()
        alike.sql(f"alter subscription {to_alike.name} refresh publication")
        shadow_source.sql("truncate t1")
        to_alike.catch_up()
        assert rows(alike) == [2]


@any_major
def test_the_first_partition_is_not_skipped_in_silence(shadow_source, node_factory):
    with node_factory() as node:
        for one in (shadow_source, node):
            one.sql("create table t (n int primary key) partition by list (n)")
        subscription = node.subscribe(shadow_source)
        for one in (shadow_source, node):
            one.sql("create table t1 partition of t default")
        write(shadow_source, 1)
        with pytest.raises(ServerError, match=r"new partition public\.t1"):
            subscription.catch_up()
        assert rows(node) == []


@pytest.mark.shadow(source={"wal_level": "replica"})
def test_a_standby_cannot_decode_what_its_primary_does_not_log(shadow_source):
    with pytest.raises(SetupError, match=r'the source .* cannot decode .*"wal_level": "logical"'):
        shadow_source.standby().create_logical_slot("s", "test_decoding")
