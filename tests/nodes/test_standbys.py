"""Topologies of physical replication, and changing them."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pytest_walshadow import ServerError, SettingsError, SetupError, WaitTimeout
from pytest_walshadow.nodes.server import cluster_of
from tests.nodes.support import any_major, replayed, rows, write

SENDERS = "select application_name, sync_state from pg_stat_replication order by 1"


def test_failover_and_rejoining_by_rewind(shadow_source):
    link = shadow_source.link()
    a = shadow_source.standby(name="a", slot="a", via=link)
    b = a.standby()
    write(shadow_source, 1)
    b.catch_up()
    link.cut()
    write(shadow_source, 2)
    a.promote()
    shadow_source.follow(a, rewind=True)
    write(a, 3)
    assert replayed(shadow_source) == replayed(b) == [1, 3]
    assert (a.upstream, b.upstream, shadow_source.upstream) == (None, a, a)


@any_major
def test_several_standbys_inherit_the_conf_and_end_with_their_upstream(node_factory):
    with node_factory({"work_mem": "5MB", "max_connections": 20}) as primary:
        primary.sql("alter system set temp_buffers = '9MB'")
        a, b = primary.standby(), primary.standby({"work_mem": "6MB", "temp_buffers": "7MB"})
        write(primary, 1)
        assert replayed(a) == replayed(b) == [1]
        assert [a.show("work_mem"), a.show("temp_buffers")] == ["5MB", "9MB"]
        assert [b.show("work_mem"), b.show("temp_buffers")] == ["6MB", "7MB"]
        assert primary.sql(SENDERS) == [(a.name, "async"), (b.name, "async")]
    assert a.pid is b.pid is None


@any_major
def test_a_cascade_through_a_shadow_and_its_promotion(shadow):
    below = shadow.standby({"hot_standby_feedback": True})
    write(shadow.source, 1)
    assert replayed(below) == [1]
    shadow.source.kill()
    shadow.promote()
    write(shadow, 2)
    assert replayed(below) == [1, 2]
    shadow.source.follow(shadow, rewind=True)
    assert replayed(shadow.source) == [1, 2]


@any_major
def test_synchronous_standbys_by_priority_and_by_quorum(shadow_source):
    a, b = shadow_source.standby(name="a"), shadow_source.standby(name="b")
    shadow_source.apply({"synchronous_standby_names": "FIRST 1 (b, a)"})
    shadow_source.poll_query_until(SENDERS, [("a", "potential"), ("b", "sync")])
    b.stop()
    shadow_source.poll_query_until(SENDERS, ("a", "sync"))
    b.start()
    shadow_source.apply(
        {"synchronous_standby_names": "ANY 2 (a, b)", "synchronous_commit": "remote_apply"}
    )
    shadow_source.poll_query_until(SENDERS, [("a", "quorum"), ("b", "quorum")])
    write(shadow_source, 1)
    assert rows(a) == rows(b) == [1]
    a.stop()
    with pytest.raises(WaitTimeout):
        shadow_source.sql("insert into t values (2)", timeout=0.2)


@any_major
@pytest.mark.shadow(source={"wal_keep_size": 0}, initdb=["--wal-segsize=1"])
def test_a_slot_keeps_the_wal_of_a_stopped_standby(shadow_source):
    kept, lost = shadow_source.standby(slot="kept"), shadow_source.standby()
    assert shadow_source.sql("select slot_name, active from pg_replication_slots") == [
        ("kept", True)
    ]
    kept.stop(), lost.stop()
    write(shadow_source, 1)
    shadow_source.sql("select pg_switch_wal(); checkpoint")
    kept.start()
    assert replayed(kept) == [1]
    for n in (2, 3, 4):
        write(shadow_source, n)
        shadow_source.sql("select pg_switch_wal()")
        kept.catch_up()
        shadow_source.sql("checkpoint")
    lost.start()
    with pytest.raises(
        ServerError, match=r"never catch up: .* gone from the source.*wal_keep_size"
    ):
        lost.catch_up()


@any_major
def test_a_standby_gets_its_own_copy_of_a_tablespace(shadow_source):
    location = shadow_source.shared_dir / "a=b"
    shadow_source.run("sh", "-c", 'mkdir "$0"', location)
    shadow_source.sql(f"create tablespace far location '{location}'")
    shadow_source.sql("create table t (n int) tablespace far")
    standby = shadow_source.standby()
    standby.pause()
    write(shadow_source, 1)
    shadow_source.sql("checkpoint")
    assert rows(standby) == []
    with pytest.raises(SetupError, match="allow_in_place_tablespaces"):
        shadow_source.backup(cold=True)
    standby.resume()
    assert replayed(standby) == [1]


@any_major
def test_threads_make_standbys_at_once(shadow_source):
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(shadow_source.standby, [None, None]))
    assert shadow_source.sql(SENDERS) == [("standby1", "async"), ("standby2", "async")]


@any_major
def test_a_timed_lag(shadow_source):
    write(shadow_source, 1)
    late = shadow_source.standby({"recovery_min_apply_delay": "1h"})
    write(shadow_source, 2)
    late.poll_query_until(f"select pg_last_wal_receive_lsn() >= '{shadow_source.lsn()}'")
    with pytest.raises(WaitTimeout, match="replay waits for recovery_min_apply_delay"):
        late.catch_up(timeout=0.3)
    assert rows(late) == [1]
    assert late.lsn("receive") - late.lsn("replay") > 0
    assert late.apply({"recovery_min_apply_delay": None}) == "reload"
    assert replayed(late) == [1, 2]


@any_major
def test_switchover_and_back(shadow):
    source, other = shadow.source, shadow.source.standby(slot="other")
    for n, (old, new) in enumerate([(source, shadow), (shadow, source)]):
        write(old, n)
        old.stop()
        assert replayed(new) == [*range(n + 1)]
        new.promote()
        old.follow(new)
        other.follow(new)
    write(source, 2)
    assert replayed(shadow) == replayed(other) == [0, 1, 2]
    assert source.sql("select left(pg_walfile_name(pg_current_wal_lsn()), 8)") == [("00000003",)]


@any_major
def test_a_standby_that_was_pointed_elsewhere_by_hand(shadow_source):
    new, other = shadow_source.standby(), shadow_source.standby()
    shadow_source.stop()
    new.promote()
    write(new, 1)
    link = new.link()
    assert other.apply({"primary_conninfo": link.conninfo}) == "reload"
    assert other.upstream is new
    assert replayed(other) == [1]


@any_major
def test_a_diverged_node_is_told_to_rewind(shadow_source):
    new, ahead = shadow_source.standby(), shadow_source.standby()
    write(shadow_source, 1)
    new.catch_up()
    new.promote()
    shadow_source.sql("insert into t select generate_series(10, 9999)")
    ahead.catch_up()
    write(new, 2)
    for node in (ahead, shadow_source):
        before = node.pid, node.upstream
        with pytest.raises(ServerError, match=r"has diverged .* rewind=True"):
            node.follow(new)
        assert (node.pid, node.upstream) == before
        node.follow(new, rewind=True)
        assert replayed(node) == [1, 2]


def test_a_diverged_node_never_catches_up_with_a_stopped_one(shadow_source):
    new, ahead = shadow_source.standby(), shadow_source.standby()
    new.promote()
    shadow_source.sql("create table t as select generate_series(1, 99999) as n")
    ahead.catch_up()
    ahead.apply({"primary_conninfo": new.conninfo})
    new.stop()
    with pytest.raises(ServerError, match=r"has diverged .* on timeline 1, not 2"):
        ahead.catch_up()


@any_major
def test_nor_does_an_unrelated_one(shadow_source, node_factory):
    standby = shadow_source.standby()
    shadow_source.sql("create table t as select generate_series(1, 99999) as n")
    standby.catch_up()
    with node_factory() as unrelated:
        standby.apply({"primary_conninfo": unrelated.conninfo})
        unrelated.stop()
        with pytest.raises(ServerError, match="unrelated clusters"):
            standby.catch_up()


@any_major
def test_a_standby_has_the_files_that_its_upstream_has_reloaded(shadow_source):
    path = shadow_source.data_dir / "pg_ident.conf"
    cluster_of(shadow_source).runtime.write(path.parent, {path.name: b"# edited by hand\n"})
    shadow_source.reload()
    assert shadow_source.standby().read_file(path.name) == "# edited by hand\n"


@any_major
def test_catching_up_with_a_position_or_a_stopped_upstream(shadow_source):
    middle = shadow_source.standby()
    last = middle.standby()
    write(shadow_source, 1)
    position = shadow_source.lsn()
    last.catch_up(lsn=position)
    last.pause()
    write(shadow_source, 2)
    last.catch_up(lsn=position)
    assert rows(last) == [1]
    middle.catch_up()
    middle.stop()
    last.resume()
    assert replayed(last) == [1, 2]


@any_major
def test_a_standby_that_takes_no_connections(shadow_source):
    warm = shadow_source.standby({"hot_standby": False})
    write(shadow_source, 1)
    with pytest.raises(psycopg.OperationalError, match="not accepting connections"):
        warm.sql("select 1")
    warm.catch_up()
    warm.start()
    assert warm.apply({"work_mem": "5MB"}) == "restart"
    shadow_source.kill()
    warm.promote()
    assert rows(warm) == [1]


@any_major
def test_an_ordinary_standby_below_the_floor_says_so(shadow_source):
    standby = shadow_source.standby()
    shadow_source.apply({"max_connections": 150})
    write(shadow_source, 1)
    with pytest.raises(ServerError, match=r"higher setting(.|\n)*max_connections = 100 is a lower"):
        standby.catch_up()
    assert standby.apply({"max_connections": 150}) == "restart"
    assert replayed(standby) == [1]


@any_major
def test_a_promotion_that_replays_up_to_a_raised_limit(shadow):
    """Only by a cascade does WAL from after the primary's restart reach a paused node."""
    source, middle = shadow.source, shadow.source.standby({"max_connections": 150})
    standby = middle.standby({"max_connections": 100})
    shadow.follow(middle)
    shadow.pause(), standby.pause()
    source.apply({"max_connections": 150})
    write(source, 1)
    for node in (shadow, standby):
        node.poll_query_until(f"select pg_last_wal_receive_lsn() >= '{source.lsn()}'")
    with pytest.raises(ServerError, match=r"with apply\({'max_connections': 150}\)"):
        standby.promote()
    standby.apply({"max_connections": 150})
    for node in (shadow, standby):
        node.promote()
        write(node, 2)
        assert rows(node) == [1, 2]


@any_major
def test_calls_that_cannot_work_say_why(shadow, node_factory):
    source = shadow.source
    for call in (source.promote, source.catch_up, source.pause, source.resume):
        with pytest.raises(ServerError, match=r"the source .* is a primary"):
            call()
    with pytest.raises(ServerError, match="no replay position"):
        source.lsn("replay")
    with node_factory() as unrelated, node_factory(backup=source.backup()) as sibling:
        refusals = {
            "unrelated clusters": lambda: shadow.follow(unrelated),
            "its own WAL on timeline 1": lambda: sibling.follow(source, rewind=True),
            "is itself": lambda: source.follow(source),
            "promote that node first": lambda: source.follow(shadow),
            "via must be a link to the source": lambda: source.standby(via=unrelated.link()),
            "port cannot be set": lambda: source.standby({"port": 1}),
            "'taken' on the source .* is in use": lambda: [
                source.standby(slot="taken") for _ in range(2)
            ],
            "printable ASCII": lambda: source.standby(name="é"),
            "WAL position is text": lambda: shadow.catch_up(lsn=5),
            "each argument by itself": lambda: source.run("pg_dump -s"),
            "cannot run pg_absent(?!.*damaged)": lambda: source.run("pg_absent"),
            "text or bytes, not int": lambda: source.write_file("file", 1),
            "kind must be one of": lambda: source.lsn("current"),
        }
        for reason, call in refusals.items():
            with pytest.raises(SetupError, match=reason):
                call()
    with pytest.raises(SettingsError, match=r"standby\(settings\)"):
        shadow.apply({"recovery_min_apply_delay": "1s"})
    with pytest.raises(SettingsError, match=r"preload=\["):
        shadow.apply({"shared_preload_libraries": "auto_explain"})
    write(source, 1)
    assert replayed(shadow) == [1]
