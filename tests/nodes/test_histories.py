"""Failovers after which a larger WAL position does not mean the same rows."""

import pickle

import psycopg
import pytest

from pytest_walshadow import ServerError, SetupError
from pytest_walshadow.harness import options
from tests.nodes.support import any_major, replayed, rows, write
from tests.support import IS_THOROUGH, eventually

pytestmark = [any_major, pytest.mark.shadow(initdb=["--wal-segsize=1"])]


@pytest.fixture(autouse=True)
def _seldom_in_containers(request):
    is_contained = request.config.stash[options.KEY].backend == "container"
    if is_contained and not IS_THOROUGH and "password" not in request.node.name:
        pytest.skip("in containers only with WALSHADOW_THOROUGH=1")


def receive(standby, upstream):
    standby.poll_query_until(f"select pg_last_wal_receive_lsn() >= '{upstream.lsn()}'")


@pytest.mark.parametrize("settings", [{}, {"hot_standby": False}], ids=["hot", "warm"])
def test_standbys_that_crashed_or_paused_are_rewound(shadow_source, settings):
    old, link = shadow_source, shadow_source.link()
    new, paused, crashed = old.standby(via=link), old.standby(), old.standby(settings)
    write(old, 1)
    for node in (new, paused):
        node.catch_up()
    paused.pause()
    link.cut()
    write(old, 2)
    receive(paused, old)
    crashed.catch_up()
    crashed.kill()
    old.kill()
    new.promote()
    for node in (paused, crashed):
        with pytest.raises(ServerError, match="rewind=True"):
            node.follow(new)
        node.follow(new, rewind=True)
    write(new, 3)
    assert replayed(paused) == [1, 3]
    crashed.catch_up()
    crashed.promote()
    assert rows(crashed) == [1, 3]


def test_a_rewind_that_is_not_needed_does_no_harm(shadow):
    write(shadow.source, 1)
    shadow.catch_up()
    shadow.kill()
    shadow.follow(shadow.source, rewind=True)
    shadow.source.sql("delete from t")
    assert replayed(shadow) == []


def test_siblings_that_were_promoted_at_one_position(shadow_source):
    a, b = shadow_source.standby(), shadow_source.standby()
    c, later = a.standby(), b.standby()
    write(shadow_source)
    shadow_source.stop()
    for n, node in enumerate((a, b)):
        node.catch_up()
        node.promote()
        write(node, n)
    assert replayed(c) == [0]
    later.catch_up()
    later.promote()
    for upstream in (b, later):
        with pytest.raises(SetupError, match="each has its own WAL on timeline 2"):
            c.follow(upstream, rewind=True)
    assert replayed(c) == [0]
    with pytest.raises(ServerError, match="has diverged"):
        c.catch_up(lsn=b.lsn())
    c.apply({"primary_conninfo": b.conninfo})
    with pytest.raises(ServerError):
        c.catch_up(2)


def test_a_position_of_a_lost_branch_is_never_reached(shadow_source):
    link = shadow_source.link()
    new = shadow_source.standby(via=link)
    below = new.standby()
    write(shadow_source, 1)
    shared = shadow_source.lsn()
    new.catch_up()
    link.cut()
    write(shadow_source, 2)
    lost = shadow_source.lsn()
    new.promote()
    new.sql("insert into t select generate_series(10, 999)")
    shadow_source.follow(new, rewind=True)
    below.catch_up(lsn=shared)
    with pytest.raises(ServerError, match="will never have"):
        below.catch_up(lsn=lost)
    assert pickle.loads(pickle.dumps(lost)) == lost


def test_a_cascade_below_a_rewound_node(shadow_source):
    old, link = shadow_source, shadow_source.link()
    new, below = old.standby(via=link), old.standby(slot="below")
    via_standby = new.standby()
    write(old, 1)
    new.catch_up()
    link.cut()
    old.sql("insert into t select generate_series(10, 999)")
    below.catch_up()
    new.promote()
    write(new, 2)
    old.follow(via_standby, rewind=True)
    assert replayed(old) == [1, 2]
    for lsn in (None, str(new.lsn())):
        with pytest.raises(ServerError, match=r"has diverged .* rewind=True"):
            below.catch_up(lsn=lsn)
    below.follow(old, rewind=True)
    assert replayed(below) == [1, 2]


def test_a_rewind_keeps_a_nodes_own_files_and_raises_its_limits(node_factory):
    with node_factory({"logging_collector": True, "log_filename": "server.log"}) as old:
        new = old.standby({"max_connections": 150})
        for node in (old, new):
            node.write_file("conf.d/a.conf", f"cluster_name = '{node.name}'\n")
            node.write_file("postgresql.conf", node.conf + "include_dir = 'conf.d'\n")
        old.write_file("server.key", "old")
        old.sql("do $$ begin raise log 'only the old one'; end $$")
        old.wait_for_log("only the old one")
        new.promote()
        write(new, 1)
        old.follow(new, rewind=True)
        assert (old.show("cluster_name"), old.read_file("server.key")) == (old.name, "old")
        assert "only the old one" in old.read_file("log/server.log")
        assert (replayed(old), old.show("max_connections")) == ([1], "150")


@pytest.mark.parametrize("needed", ["wal_log_hints", "full_page_writes", "hot_standby"])
def test_a_rewind_that_pg_rewind_would_refuse_changes_nothing(node_factory, needed):
    settings = {"wal_log_hints": needed != "wal_log_hints"}
    with node_factory(settings, initdb=["--no-data-checksums"]) as old:
        new = old.standby()
        upstream = new.standby() if needed == "hot_standby" else new
        new.promote()
        upstream.apply({needed: False})
        write(old, 1), write(new, 2)
        if upstream is not new:
            upstream.catch_up()
        before = old.pid, old.conf
        for rewind in (False, True):
            with pytest.raises(SetupError, match=f"pg_rewind needs .*{needed}"):
                old.follow(upstream, rewind=rewind)
        assert (old.pid, old.conf, old.is_standby) == (*before, False)
        if needed != "wal_log_hints":
            upstream.apply({needed: True})
            old.follow(upstream, rewind=True)
            assert replayed(old) == [2]


def test_a_promoted_node_is_rewound_to_its_old_primary_and_promoted_again(shadow):
    write(shadow.source, 1)
    for n in (2, 3):
        shadow.catch_up()
        shadow.promote()
        write(shadow, -n)
        write(shadow.source, n)
        shadow.follow(shadow.source, rewind=True)
    assert replayed(shadow) == [1, 2, 3]


def test_copies_of_a_standby_that_has_only_heard_of_a_new_timeline(shadow_source, node_factory):
    new = shadow_source.standby()
    paused = new.standby()
    write(shadow_source, 1)
    paused.catch_up()
    paused.pause()
    write(shadow_source, 2)
    receive(paused, shadow_source)
    new.promote()
    eventually(lambda: "00000002.history" in paused.list_dir("pg_wal"))
    assert rows(paused.standby())[0] == 1
    with node_factory(backup=paused.backup()) as node:
        assert replayed(node.standby()) == rows(node)


@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
@pytest.mark.parametrize("switches", [0, 2])
def test_a_standby_that_slept_through_two_promotions(shadow_source, switches):
    first, asleep = shadow_source.standby(), shadow_source.standby()
    second = first.standby()
    write(shadow_source)
    asleep.stop()
    for n in range(switches):
        write(shadow_source, -n)
        shadow_source.sql("select pg_switch_wal()")
    for n, node in enumerate((first, second), 1):
        node.catch_up()
        node.promote()
        write(node, n)
    asleep.follow(second)
    assert replayed(asleep) == rows(second)


def test_a_promoted_shadow_keeps_wal_for_its_old_source(shadow):
    assert shadow.show("wal_keep_size") == "0"
    shadow.promote()
    for n in range(3):
        write(shadow, n)
        shadow.sql("select pg_switch_wal()")
        shadow.restart()
    shadow.source.follow(shadow, rewind=True)
    assert replayed(shadow.source) == [0, 1, 2]


@pytest.mark.shadow(archive=True, tcp=True)
def test_a_cascade_moves_to_a_restored_node_and_its_password(shadow_source, node_factory):
    backup, middle = shadow_source.backup(), shadow_source.standby()
    below = middle.standby()
    write(shadow_source, 1)
    shadow_source.stop()
    with node_factory(backup=backup, restore_from=shadow_source, tcp=True) as restored:
        middle.follow(restored)
        write(restored, 2)
        assert replayed(below) == [1, 2]
        psycopg.connect(below.url()).close()


def test_a_tablespace_is_never_shared(shadow, node_factory):
    source, stopped = shadow.source, shadow.source.standby()
    stopped.stop()
    source.run("sh", "-c", 'mkdir "$0"', place := source.shared_dir / "space")
    source.sql(f"create tablespace big location '{place}'")
    for call in (shadow.catch_up, shadow.pause, shadow.resume, lambda: stopped.follow(source)):
        with pytest.raises(SetupError, match=r"would share .* allow_in_place_tablespaces"):
            call()


def test_failovers_leave_no_copies_of_a_segment_behind(node_factory):
    with node_factory(initdb=["--wal-segsize=1"]) as a:
        b, stopped = a.standby(), a.standby()
        write(a)
        stopped.stop()
        for n in range(8):
            b.catch_up()
            b.promote()
            a.follow(b, rewind=True)
            a, b = b, a
            write(a, n)
            if n == 3:  # until now, the copies were kept for it
                stopped.follow(a)
                assert replayed(stopped) == [0, 1, 2, 3]
                stopped.close()
        assert replayed(b) == [*range(8)]
        for node in (a, b):
            segments = [name[8:] for name in node.list_dir("pg_wal") if len(name) == 24]
            assert len(segments) - len(set(segments)) <= 2


def test_a_standby_that_has_missed_two_promotions_is_told_to_follow_again(node_factory):
    with node_factory(archive=True) as first:
        write(first, 1)
        second, link = first.standby(), first.link()
        lagging = first.standby(via=link)
        link.cut()
        second.catch_up()
        first.stop()
        second.promote()
        first.follow(second, rewind=True)
        write(second, 2)
        first.catch_up()
        first.promote()
        link.heal()
        with pytest.raises(ServerError, match=r"renamed .* follow\(\) that node again"):
            lagging.catch_up()
        lagging.follow(first)
        assert replayed(lagging) == [1, 2]


def test_a_standby_that_began_after_two_siblings_parted_has_only_one_history(shadow_source):
    one, other = shadow_source.standby(), shadow_source.standby()
    write(shadow_source, 1)
    shadow_source.stop()
    for number, sibling in enumerate((one, other), 2):
        sibling.catch_up()
        sibling.promote()
        write(sibling, number)
    own_position = one.lsn()
    late = one.standby()
    late.catch_up(lsn=own_position)
    with pytest.raises(ServerError, match="has diverged"):
        late.catch_up(lsn=other.lsn())
