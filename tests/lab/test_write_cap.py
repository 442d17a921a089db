import time

import pytest

from pytest_walshadow import SetupError
from pytest_walshadow.lab import WriteCap
from pytest_walshadow.shadow.pair import start_source
from tests.lab.support import MB, charged, is_in, limits, write_wal
from tests.support import eventually, finish


def whole_family_is_in(cgroup, node):
    others = node.sql("select pid from pg_stat_activity where backend_type ~ 'writer|checkpointer'")
    return len(others) == 3 and all(is_in(cgroup, pid) for (pid,) in [(node.pid,), *others])


def test_a_capped_shadow_cannot_catch_up_faster_than_its_cap(shadow, write_cap):
    cap = write_cap(shadow, "4MB/s")
    assert limits(cap.cgroup) == {"wbps": 4 * MB}
    assert not is_in(cap.cgroup, shadow.source.pid)
    started = time.monotonic()
    write_wal(shadow.source.connect(), 4 * MB)
    shadow.catch_up()
    assert time.monotonic() - started > 0.7  # a second, less the kernel's allowance for a burst


def test_all_of_a_shadows_wal_is_charged_to_its_cap(shadow, write_cap):
    session = shadow.connect()
    cap = write_cap(shadow, "100MB/s")
    before = charged(cap.cgroup)
    write_wal(shadow.source.connect(), 4 * MB)
    shadow.catch_up()
    print(f"{(charged(cap.cgroup) - before) / MB:.1f} of 4 MB were charged")
    assert charged(cap.cgroup) - before >= 4 * MB
    assert session.execute("select 1").fetchone() == (1,)  # the cap did not restart it


def test_files_from_before_the_cap_are_charged_to_it(disk_postgres, throttler):
    with start_source(disk_postgres, {"shared_buffers": "32MB"}) as source:
        source.sql("create table t with (fillfactor = 10) as select generate_series(1, 11300) n")
        source.sql("checkpoint")
        cap = WriteCap(source, "100MB/s", throttler)
        source.sql("update t set n = -n")
        # A bulk insert leaves empty pages at the end, which the update does not dirty.
        [(size,)] = source.sql("select count(distinct (ctid::text::point)[0]) * 8192 from t")
        before = charged(cap.cgroup)
        source.sql("checkpoint")
        print(f"{(charged(cap.cgroup) - before) / MB:.1f} of {size / MB:.1f} MB were charged")
        assert charged(cap.cgroup) - before >= size > 3 * MB


def test_a_cap_slows_a_source_survives_a_restart_and_goes_with_it(disk_postgres, throttler):
    with start_source(disk_postgres, {"wal_init_zero": "off"}) as source:
        cap = WriteCap(source, 100 * MB, throttler)
        eventually(lambda: whole_family_is_in(cap.cgroup, source))
        source.restart()
        eventually(lambda: whole_family_is_in(cap.cgroup, source))

        cap.set("4MB")
        started = time.monotonic()
        write_wal(source.connect(), 4 * MB)
        assert time.monotonic() - started > 0.7

        cap.lift()
        assert (cap.rate, limits(cap.cgroup)) == (None, {})
        with pytest.raises(SetupError, match=r"has a write cap .* already"):
            WriteCap(source, "1MB", throttler)
    assert not cap.cgroup.exists()


def test_a_node_in_memory_is_refused(one_postgres, write_cap, throttler):
    with start_source(one_postgres) as source:
        if throttler.can_limit(source.data_dir):
            pytest.skip("every node is on the disk here")
        with pytest.raises(SetupError, match="on a real disk"):
            write_cap(source, "1MB")


def test_nothing_outlives_a_killed_run(disk_project, throttler, major):
    disk_project.write(
        "test_it.py",
        """
        import os, pathlib, threading, time

        def test_it(write_cap, shadow_source):
            cap = write_cap(shadow_source, "1MB/s")
            pathlib.Path("cgroup").symlink_to(cap.cgroup)
            query = "select pg_logical_emit_message(true, 'x', repeat('x', 4000000))"
            threading.Thread(target=shadow_source.sql, args=[query]).start()
            time.sleep(0.3)
            os.kill(os.getpid(), 9)
        """,
    )
    assert finish(disk_project.start_pytest(f"--walshadow-pg={major}")).ret == -9
    cgroup = (disk_project.path / "cgroup").readlink()
    disk_project.await_clean_up()
    assert not cgroup.exists()


def test_without_a_cgroup_tests_skip_with_the_reason(disk_project, major):
    disk_project.write(
        "test_it.py",
        """
        def test_cap(shadow, write_cap): assert False
        def test_backpressure(wal_backpressure, shadow_source): assert False
        """,
    )
    env = {"WALSHADOW_CGROUP": str(disk_project.path)}
    result = disk_project.pytest(f"--walshadow-pg={major}", env=env)
    result.assert_outcomes(skipped=2)
    result.stdout.re_match_lines([r"SKIPPED.*(is not a cgroup|has no block device)"])


def test_a_run_without_faults_never_imports_the_lab(project):
    project.write(
        "test_it.py",
        """
        import sys

        def test_it():
            assert "pytest_walshadow.harness.io_faults" in sys.modules
            assert "pytest_walshadow.lab" not in sys.modules
        """,
    )
    project.pytest().assert_outcomes(passed=1)
