"""No test can harm another. WALSHADOW_SOAK_PAIRS=2000 is the full-length run."""

import os
import sys

import pytest

from tests.support import REPO

PAIRS = int(os.environ.get("WALSHADOW_SOAK_PAIRS", "14"))
SEED = int(os.environ.get("WALSHADOW_SOAK_SEED", "1"))

HOSTILE = f"""
    import os, psutil, pytest
    from tests.plugin import hostile

    READINGS = []

    @pytest.fixture
    def gauge():
        yield
        if len(hostile.IDENTIFIERS) % {max(PAIRS // 20, 1)} == 0:
            me = psutil.Process()
            files = sum(len(names) for _, _, names in os.walk(os.environ["TMPDIR"]))
            READINGS.append((len(me.children(True)), me.num_fds() - len(hostile.LEAKED), files))

    # monkeypatch comes before shadow, so its mocks are still in force when the pair is torn down.
    @pytest.mark.parametrize("plan", list(hostile.plans({SEED}, {PAIRS})))
    def test_pair(gauge, monkeypatch, shadow, plan):
        hostile.require_fresh(shadow)
        hostile.misbehave(shadow, plan, monkeypatch)

    def test_the_last_pair_is_fresh_and_nothing_has_grown(shadow):
        hostile.require_fresh(shadow)
        half = len(READINGS) // 2
        for early, late in zip(zip(*READINGS[:half]), zip(*READINGS[half:])):
            assert min(late) <= max(early)
"""


def run_hostile_tests(project, *flags):
    project.write("test_it.py", HOSTILE)
    project.write("conftest.py", "import pytest; pytest.register_assert_rewrite('tests.plugin')")
    run = project.start_pytest(*flags, "-q", "-x", env={"PYTHONPATH": str(REPO)})
    try:
        output, _ = run.communicate(timeout=300 + 5 * PAIRS)
    finally:
        run.kill()
    print(output)
    assert f"{PAIRS + 1} passed" in output.splitlines()[-1]
    assert run.returncode == 0
    assert not project.workspaces()


@pytest.mark.skipif(sys.platform != "linux", reason="the hostile tests use GNU find")
def test_each_pair_is_fresh_whatever_came_before(project, pg):
    run_hostile_tests(project, *pg)


def test_mocks_clocks_and_forks_meet_nothing_of_the_plugin(project, pg):
    for module in ("freezegun", "pyfakefs"):
        pytest.importorskip(module)
    project.write(
        "test_it.py",
        """
        import contextlib, os, signal, threading, time
        from unittest import mock
        import freezegun, psutil, pytest
        from pytest_walshadow import ServerError, WaitTimeout

        def replay_a_row(shadow):
            shadow.source.sql("create table t as select 1")
            shadow.catch_up()
            assert shadow.sql("table t") == [(1,)]

        def test_the_first_pair_of_a_run_on_a_fake_file_system(fs, shadow):
            shadow.apply({"auto_explain.log_analyze": True})
            shadow.source.standby(via=shadow.source.link())
            replay_a_row(shadow)

        def test_first(shadow):
            replay_a_row(shadow)

        def test_no_thread_calls_a_plain_tests_mocks():
            assert threading.active_count() == 1
            with mock.patch("os.unlink") as unlink:
                time.sleep(0.05)
            unlink.assert_not_called()

        def test_a_fake_file_system(fs, shadow):
            shadow.restart()
            replay_a_row(shadow)
            assert "ready to accept" in shadow.log

        def test_a_frozen_clock_stops_no_time_limit(shadow):
            shadow.pause()
            shadow.source.sql("create table t ()")
            with freezegun.freeze_time("2001-01-01"), mock.patch("time.sleep") as sleep:
                with pytest.raises(WaitTimeout):
                    shadow.catch_up(timeout=0.1)
            sleep.assert_not_called()

        @pytest.mark.parametrize("name", ["threading.Thread", "psycopg.connect", "socket.socket"])
        def test_a_mock_stops_no_query_and_no_time_limit(shadow, name):
            with mock.patch(name, side_effect=AssertionError):
                replay_a_row(shadow)
                with pytest.raises(WaitTimeout):
                    shadow.sql("select pg_sleep(600)", timeout=0.1)

        def test_fails_with_a_mock_that_breaks_the_report(shadow, monkeypatch):
            monkeypatch.setattr("psycopg.Connection.execute", mock.Mock(side_effect=TypeError))
            raise AssertionError

        def test_a_fork_that_runs_the_teardown(shadow, request):
            if not (child := os.fork()):
                with contextlib.suppress(BaseException):
                    request.session._setupstate.teardown_exact(None)
                    request.config._ensure_unconfigure()
                os._exit(0)
            os.waitpid(child, 0)
            replay_a_row(shadow)

        def test_kills_every_process_that_it_finds(shadow_source):
            doomed = psutil.Process().children(recursive=True)
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(doomed[:1], timeout=60)

        test_last = test_first
        """,
    )
    project.pytest(*pg).assert_outcomes(passed=11, failed=1)
    assert not project.workspaces()


def test_a_worker_has_no_thread_and_no_server_starts_before_its_test(project, pg):
    project.write(
        "test_it.py",
        """
        import datetime, threading, pytest

        @pytest.fixture
        def began():
            return datetime.datetime.now(datetime.timezone.utc)

        @pytest.mark.parametrize("n", range(3))
        def test_it(began, shadow_source, n):
            assert shadow_source.sql("select pg_postmaster_start_time() > %s", [began]) == [(True,)]
            assert threading.active_count() == 1
        """,
    )
    project.pytest(*pg, "-n1").assert_outcomes(passed=3)
