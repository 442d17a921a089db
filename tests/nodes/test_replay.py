import contextlib

import psycopg
import pytest

from pytest_walshadow import ServerError, WaitTimeout
from tests.nodes.support import any_major
from tests.support import IS_THOROUGH, eventually


def write(shadow, n):
    shadow.source.sql(f"create table if not exists t (n int); insert into t values ({n})")


def replayed(shadow):
    shadow.catch_up()
    return [n for (n,) in shadow.sql("select n from t order by n")]


def raise_floor(source, connections=150):
    source.sql(f"alter system set max_connections = {connections}")
    source.restart()


def test_catch_up_covers_commits_that_were_not_flushed(shadow):
    shadow.source.connect().execute("create table uncommitted as select generate_series(1, 999)")
    shadow.source.sql("set synchronous_commit = off; create table t as select 1 as n")
    assert replayed(shadow) == [1]
    shadow.source.sql("select pg_switch_wal()")
    assert replayed(shadow) == [1]


@pytest.mark.shadow(source={"max_connections": 150, "max_prepared_transactions": 7})
def test_the_floor_comes_from_the_source(shadow):
    assert shadow.show("max_connections") == "150"
    assert shadow.show("max_prepared_transactions") == "7"
    assert "insufficient parameter settings" not in shadow.log


@any_major
def test_a_source_that_has_moved_on_is_backed_up(shadow_source, request):
    shadow_source.sql("alter system set wal_keep_size = 0")
    shadow_source.sql("select pg_reload_conf()")
    shadow_source.sql("create table t (n int)")
    [first_segment] = shadow_source.sql("select pg_walfile_name(pg_current_wal_lsn())")
    for n in (1, 2, 3):
        shadow_source.sql(f"insert into t values ({n}); select pg_switch_wal()")
        shadow_source.sql("checkpoint")
    assert first_segment not in shadow_source.sql("select name from pg_ls_waldir()")
    assert replayed(request.getfixturevalue("shadow")) == [1, 2, 3]


def test_a_floor_raised_in_mid_replay_is_recovered(shadow):
    for n, connections in enumerate((150, 160)):
        raise_floor(shadow.source, connections)
        write(shadow, n)
    assert replayed(shadow) == [0, 1]
    assert shadow.show("max_connections") == "160"
    assert "insufficient parameter settings" in shadow.log


def test_a_start_that_meets_a_raised_floor_is_retried(shadow):
    write(shadow, 1)
    raise_floor(shadow.source)
    shadow.catch_up()
    shadow.source.sql("alter system reset max_connections")
    shadow.source.restart()
    shadow.catch_up()
    # pg_control now holds the low floor, but crash recovery must pass the high one again.
    shadow.kill()
    shadow.start()
    assert replayed(shadow) == [1]
    assert "recovery aborted because of insufficient parameter settings" in shadow.log


@pytest.mark.parametrize("by_sql", [False, True], ids=["by-call", "by-sql"])
def test_resuming_against_a_raised_floor_is_recovered(shadow, by_sql):
    raise_floor(shadow.source)
    write(shadow, 1)
    eventually(lambda: shadow.sql("select pg_get_wal_replay_pause_state()") == [("paused",)])
    if by_sql:
        with contextlib.suppress(psycopg.OperationalError):  # it may quit before it answers
            shadow.sql("select pg_wal_replay_resume()")
        eventually(lambda: shadow.pid is None)
    else:
        shadow.resume()
        assert shadow.show("max_connections") == "150"
    assert replayed(shadow) == [1]


def test_a_requested_pause_is_left_alone(shadow):
    write(shadow, 1)
    shadow.catch_up()
    shadow.pause()
    pid = shadow.pid
    write(shadow, 2)
    raise_floor(shadow.source)
    with pytest.raises(WaitTimeout, match=r"paused on request.*resume\(\)"):
        shadow.catch_up(timeout=0.3)
    assert (shadow.pid, shadow.sql("table t")) == (pid, [(1,)])
    shadow.resume()
    assert replayed(shadow) == [1, 2]


@pytest.mark.shadow(walsender=False)
def test_replay_from_the_segment_directory(shadow):
    assert "primary_conninfo" not in shadow.conf
    shadow.catch_up()
    write(shadow, 1)
    assert replayed(shadow) == [1]
    assert replayed(shadow) == [1]
    raise_floor(shadow.source)
    write(shadow, 2)
    assert replayed(shadow) == [1, 2]
    assert shadow.source.sql("table pg_stat_replication") == []
    assert "restored log file" in shadow.log


@any_major
def test_both_nodes_recover_from_a_crash(shadow):
    write(shadow, 1)
    shadow.catch_up()
    shadow.kill()
    write(shadow, 2)
    with pytest.raises(ServerError, match=r"not running.*start\(\)"):
        shadow.catch_up()
    shadow.source.kill()
    shadow.source.start()
    shadow.start()
    assert replayed(shadow) == [1, 2]
    assert "database system was interrupted" in shadow.log
    assert "database system was interrupted" in shadow.source.log


@pytest.mark.parametrize("by_sql", [False, True], ids=["by-call", "by-sql"])
def test_a_promoted_shadow_stays_a_primary(shadow, by_sql):
    write(shadow, 1)
    shadow.catch_up()
    shadow.sql("select pg_promote()") if by_sql else shadow.promote()
    shadow.sql("insert into t values (2)")
    assert shadow.apply({"shared_buffers": "32MB"}) == "restart"
    assert shadow.sql("select pg_is_in_recovery(), sum(n) from t") == [(False, 3)]
    with pytest.raises(ServerError, match="was promoted"):
        shadow.catch_up()


@any_major
@pytest.mark.parametrize("walsender", [True, False], ids=["streaming", "segments"])
def test_catch_up_after_a_clean_stop_of_the_source(shadow_factory, walsender):
    with shadow_factory(walsender=walsender) as shadow:
        write(shadow, 1)
        shadow.source.stop()
        assert replayed(shadow) == [1]
        shadow.source.start()
        write(shadow, 2)
        assert replayed(shadow) == [1, 2]
        shadow.source.kill()
        with pytest.raises(ServerError, match=r"it is not running\n.* an lsn="):
            shadow.catch_up()


@any_major
@pytest.mark.shadow(walsender=False, initdb=["--wal-segsize=1"])
def test_a_segment_that_is_being_replaced_is_waited_for(shadow):
    """Recovery takes too short a time over that to be caught at it."""
    write(shadow, 1)
    shadow.catch_up()
    shadow.pause()
    replace = "mkdir aside; mv 0* aside; (sleep 1; mv aside/* .; rmdir aside) >/dev/null 2>&1 &"
    shadow.run("sh", "-ec", f"cd pg_wal; {replace}")
    assert shadow.lsn("replay") > "0/0"


@any_major
@pytest.mark.shadow(walsender=False, initdb=["--wal-segsize=1"])
def test_replayed_segments_are_not_kept(shadow):
    for n in range(5):
        write(shadow, n)
        assert replayed(shadow) == [*range(n + 1)]
    assert len(shadow.list_dir(shadow.segment_dir)) == 1
    shadow.kill()
    shadow.start()
    assert replayed(shadow) == [*range(5)]


@any_major
@pytest.mark.parametrize("walsender", [True, False], ids=["streaming", "segments"])
def test_wal_that_is_gone_is_told_at_once(shadow_factory, walsender):
    options = {"source": {"wal_keep_size": 0}, "initdb": ["--wal-segsize=1"]}
    with shadow_factory(walsender=walsender, **options) as shadow:
        shadow.stop()
        for n in range(2):
            write(shadow, n)
            shadow.source.sql("select pg_switch_wal(); checkpoint")
        shadow.start()
        with pytest.raises(ServerError, match=r"is gone from the source .* Raise wal_keep_size"):
            shadow.catch_up()


@pytest.mark.skipif(not IS_THOROUGH, reason="it writes 1 GB; set WALSHADOW_THOROUGH=1")
def test_a_gigabyte_behind(shadow):
    source, standby = shadow.source, shadow.source.standby()
    shadow.stop(), standby.stop()
    for _ in range(11):
        source.sql("select pg_logical_emit_message(true, '', repeat('x', 100 << 20)); checkpoint")
    write(shadow, 1)
    for node in (shadow, standby):
        node.start()
        assert replayed(node) == [1]
        node.close()
