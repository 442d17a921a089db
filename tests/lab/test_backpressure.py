import time
from types import SimpleNamespace

import psutil
import pytest

from pytest_walshadow import SetupError, WaitTimeout
from pytest_walshadow.lab import Backpressure, SlowArchiver
from pytest_walshadow.lab.faults import charge_each_process
from pytest_walshadow.lab.processes import children, role
from pytest_walshadow.shadow.pair import start_source
from tests.lab.support import MB, charged, finish_segments, is_in, limits, write_wal
from tests.support import eventually

QUICK_SEGMENTS = {"wal_init_zero": "off"}


@pytest.mark.shadow(source={**QUICK_SEGMENTS, "logging_collector": "on", "cluster_name": "a: b"})
def test_tiers_engage_spare_the_drain_path_and_lift(shadow, slow_archiver, wal_backpressure):
    source = shadow.source
    archiver = slow_archiver(source, None)
    shadow.catch_up()
    source.sql("create role checkpointer login")
    clients = [source.connect(), source.connect(user="checkpointer")]
    client_pids = {client.info.backend_pid for client in clients}
    controller = wal_backpressure(source, baseline="100MB", thresholds=(2, 4, 5), interval=None)

    seen = []
    for _ in range(5):
        finish_segments(source, 1)
        decision = controller.step()
        seen.append((decision.backlog, decision.tier, limits(controller.cgroup)))
    assert seen == [
        (1, 0, {}),
        (2, 1, {"wbps": 80 * MB}),
        (3, 1, {"wbps": 80 * MB}),
        (4, 2, {"wbps": 50 * MB}),
        (5, 3, {"wbps": 20 * MB}),
    ]

    others = source.sql(
        "select backend_type, pid from pg_stat_activity where backend_type <> 'client backend'"
    )
    drain_path = {"archiver", "checkpointer", "background writer", "walwriter"}
    assert {kind for kind, _ in others} >= drain_path | {"walsender"}
    [logger] = [pid for pid, kind in children(source.pid).items() if "logger" in kind]
    [archive_command] = psutil.Process(dict(others)["archiver"]).children()
    for pid in [source.pid, logger, archive_command.pid, *(pid for _, pid in others)]:
        assert not is_in(controller.cgroup, pid)
    assert all(is_in(controller.cgroup, pid) for pid in client_pids)
    eventually(lambda: controller.capped_pids == client_pids)

    archiver.lift()
    eventually(lambda: archiver.backlog == 0, timeout=30)
    assert (controller.step().tier, limits(controller.cgroup)) == (0, {})
    assert not controller.capped_pids


def test_it_acts_by_itself_and_commits_really_wait(disk_postgres, throttler):
    # With these, no uncapped process writes the commit's WAL for it.
    settings = {**QUICK_SEGMENTS, "wal_buffers": "16MB", "wal_writer_delay": "10s"}
    with start_source(disk_postgres, settings) as source:
        archiver = SlowArchiver(source, None)
        controller = Backpressure(
            source, throttler, baseline="10MB/s", thresholds=(1, 2, 3), interval=0.05
        )
        client = source.connect()
        finish_segments(source, 3)
        controller.wait_for_tier(3)
        started = time.monotonic()
        for _ in range(8):
            write_wal(client, MB // 4)
        assert time.monotonic() - started > 0.5  # a second at 2MB/s

        with pytest.raises(WaitTimeout, match=r"tier 0 .*\nthresholds are .*backlog=3"):
            controller.wait_for_tier(0, timeout=0.1)
        archiver.lift()
        controller.wait_for_tier(0)
        assert limits(controller.cgroup) == {}
        controller.stop()
    assert not controller.cgroup.exists()


@pytest.fixture
def at_top_tier(shadow_source, slow_archiver, wal_backpressure):
    """Starts a controller whose cap is in force."""
    slow_archiver(shadow_source, None)
    finish_segments(shadow_source, 3)
    return lambda **options: wal_backpressure(
        shadow_source, baseline="500MB/s", thresholds=(1, 2, 3), **options
    )


@pytest.mark.shadow(
    source={
        **QUICK_SEGMENTS,
        "shared_buffers": "32MB",
        "wal_buffers": "16MB",
        "wal_writer_delay": "10s",
    }
)
def test_commits_are_charged_and_checkpoints_are_not(shadow_source, at_top_tier):
    client = shadow_source.connect()
    controller = at_top_tier(interval=None)
    before = charged(controller.cgroup)
    for _ in range(8):
        write_wal(client, MB // 2)
    by_commits = charged(controller.cgroup) - before

    client.execute("create table t with (fillfactor = 10) as select 1 n")
    client.execute("insert into t select generate_series(1, 22600)")  # 8 MB of pages
    client.commit()
    before = charged(controller.cgroup)
    shadow_source.sql("checkpoint")
    by_checkpoint = charged(controller.cgroup) - before
    print(
        f"charged: {by_commits / MB:.1f} of 4 MB of WAL, {by_checkpoint / MB:.1f} of 8 MB of pages"
    )
    assert by_commits > 3 * MB  # the WAL writer may wake, and take over a commit
    assert by_checkpoint < MB / 4


@pytest.mark.shadow(source={"wal_init_zero": "on", "autovacuum": "on", "autovacuum_naptime": "2s"})
def test_workers_are_held_soon_after_they_start(shadow_source, at_top_tier):
    controller = at_top_tier(interval=3600)
    slow = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"
    shadow_source.sql(f"create table t with ({slow}) as select generate_series(1, 100000)")
    client = shadow_source.connect(autocommit=True)
    client.pgconn.send_query(b"set debug_parallel_query = on; select pg_sleep(3600)")

    def held_types():
        rows = shadow_source.sql("select pid, backend_type from pg_stat_activity")
        return {kind for pid, kind in rows if pid in controller.capped_pids}

    wanted = {"client backend", "parallel worker", "autovacuum worker"}
    eventually(lambda: held_types() == wanted, timeout=shadow_source.timeout)
    assert len(controller.history) == 1


def test_wal_init_zero_may_be_turned_off_under_the_settings_for_v2(disk_postgres):
    with start_source(disk_postgres) as source:
        charge_each_process(source, SimpleNamespace(version=2))
        assert source.show("debug_io_direct")
        source.sql("alter system set wal_init_zero = off")
        source.reload()
        finish_segments(source, 3)
        assert "PANIC" not in source.log


@pytest.mark.shadow(source={"wal_init_zero": "on"})
def test_filling_a_new_segment_is_charged_to_the_client(shadow_source, at_top_tier):
    client = shadow_source.connect(autocommit=True)
    controller = at_top_tier(interval=None)
    before = charged(controller.cgroup)
    for _ in range(3):  # the WAL writer may get to make one of them
        client.execute("select pg_switch_wal()")
        write_wal(client, 1)
    assert charged(controller.cgroup) - before >= 16 * MB


def test_bad_options_are_refused(disk_postgres, wal_backpressure):
    with start_source(disk_postgres) as source:
        for options, message in [
            ({"thresholds": (5, 5, 6)}, "three rising counts"),
            ({"thresholds": (0, 1, 2)}, "three rising counts"),
            ({"thresholds": (1, 2)}, "three rising counts"),
            ({"thresholds": 100}, "three rising counts"),
            ({"interval": 0}, "positive number of seconds"),
            ({"baseline": 100}, "is 100 B/s"),
            ({"baseline": "fast"}, "with a unit"),
            ({"baseline": None}, "a rate is text"),
            ({"interval": float("inf")}, "interval is a positive number"),
        ]:
            with pytest.raises(SetupError, match=message):
                wal_backpressure(source, **{"baseline": "1MB", **options})


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("postgres: app shop 127.0.0.1(5012) idle", "client backend"),
        ("postgres: main: archiver postgres ::1(40000)", "client backend"),
        ("postgres: walsender postgres [local] streaming 0/3000060", "walsender"),
        ("postgres: archiver archiving 000000010000000000000001", "archiver"),
        ("postgres: 18/main: background writer", "background writer"),
        ("postgres: io worker 2", "io worker"),
        ("/usr/bin/postgres -D /data", "other"),
        ("", "other"),
    ],
)
def test_roles_come_from_titles(title, expected):
    assert role(title) == expected
