"""Calls in an odd order, from an odd place or with odd arguments. One major is enough for them."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pytest_walshadow import ServerError, SetupError, WaitTimeout
from pytest_walshadow.harness.factory import ShadowFactory
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.shadow.pair import start_source
from tests.plugin.forks import in_a_fork
from tests.support import eventually


@pytest.fixture
def factory(_walshadow_run, one_postgres):
    return ShadowFactory(_walshadow_run, one_postgres)


def test_a_raised_floor_spoils_neither_a_requested_pause_nor_a_promotion(factory):
    with factory() as shadow:
        shadow.source.sql("alter system set max_connections = 150")
        shadow.source.restart()
        shadow.source.sql("create table t as select 1 as n")
        [(end,)] = shadow.source.sql("select pg_current_wal_flush_lsn()::text")
        state = "select pg_get_wal_replay_pause_state(), pg_last_wal_receive_lsn() >= %s::pg_lsn"
        eventually(lambda: shadow.sql(state, [end]) == [("paused", True)])

        shadow.pause()
        pid = shadow.pid
        with pytest.raises(WaitTimeout, match="paused on request"):
            shadow.catch_up(timeout=0)
        assert shadow.pid == pid

        shadow.promote()
        assert shadow.sql("select pg_is_in_recovery(), n from t") == [(False, 1)]
        for call in (shadow.pause, shadow.resume):
            with pytest.raises(ServerError, match="was promoted"):
                call()


def test_a_blocked_replay_is_named_and_a_dying_server_is_replaced(factory):
    with factory() as shadow:
        shadow.source.sql("create table t ()")
        shadow.catch_up()
        shadow.connect().execute("table t")
        shadow.source.sql("drop table t")
        eventually(lambda: shadow.sql("select from pg_locks where not granted"))
        with pytest.raises(WaitTimeout, match="a transaction that is open on the shadow"):
            shadow.catch_up(timeout=0)

        cluster_of(shadow).signal(signal.SIGKILL)
        assert shadow.apply({"work_mem": "9MB"}) == "restart"


def test_threads_ship_segments_at_once(factory):
    with factory(walsender=False) as shadow, ThreadPoolExecutor(3) as threads:
        shadow.source.sql("create table t as select 1")
        list(threads.map(shadow.catch_up, [None] * 3))
        assert shadow.sql("table t") == [(1,)]


def test_bad_calls_say_what_is_wrong(factory):
    with factory() as shadow:
        for timeout in ("3", -1, float("nan"), float("inf")):
            with pytest.raises(SetupError, match="timeout is a finite number"):
                shadow.sql("select 1", timeout=timeout)
            with pytest.raises(SetupError, match="timeout is a finite number"):
                shadow.catch_up(timeout)
        with pytest.raises(SetupError, match="smart, fast, immediate"):
            shadow.stop("quick")
        with pytest.raises(psycopg.errors.UndefinedObject):
            shadow.show("all")
        assert "@/" not in shadow.dsn  # the URL standard forbids a user before an empty host
    calls = [shadow.catch_up, shadow.restart, shadow.pause, shadow.promote]
    for call in [*calls, lambda: shadow.apply({}), lambda: shadow.log, lambda: shadow.conf]:
        with pytest.raises(ServerError, match="was removed when its test"):
            call()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_gets_the_truth_or_a_refusal(factory, one_postgres):
    with start_source(one_postgres) as source:
        assert in_a_fork(lambda: source.sql("select 1")) == "[(1,)]"
        is_local = one_postgres.runtime.kind == "local"
        assert (str(source.pid) if is_local else "a forked process") in in_a_fork(
            lambda: source.pid
        )
        assert "a forked process cannot make a node" in in_a_fork(lambda: factory().__enter__())


def test_a_faulty_test_is_told_so_briefly(project, pg):
    project.write(
        "test_it.py",
        """\
        import pytest

        @pytest.mark.shadow({"shared_buffers": "4gb"})
        def test_bad_table(shadow): pass

        @pytest.mark.parametrize("shadow_source", [{"work_mem": "7MB"}], indirect=True)
        def test_indirect(shadow_source): pass

        @pytest.mark.shadow(walsender="no")
        def test_text_for_a_switch(shadow): pass

        def test_bad_sql(shadow_source):
            shadow_source.sql("table absent")
        """,
    )
    result = project.pytest(*pg)
    result.assert_outcomes(errors=3, failed=1)
    result.stdout.fnmatch_lines(
        [
            "SettingsError: test_it.py:3: shared_buffers cannot be*",
            "SetupError: shadow_source takes no indirect parameter*",
            "SetupError: *walsender is True or False*",
            '>*shadow_source.sql("table absent")',
            "E*UndefinedTable*",
        ]
    )
    output = result.stdout.str()
    assert output.count("logs (tails, in time order)") == 1
    assert "psycopg/" not in output


def test_a_config_that_does_not_exist_is_one_usage_error(project, pg):
    project.write("test_it.py", "def test_it(shadow): pass")
    result = project.pytest(*pg, "--walshadow-config=absent.toml")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["ERROR: *--walshadow-config*no file *absent.toml*"])


def test_a_factory_without_with_is_told_of(project, pg):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.parametrize("kind", ["node", "shadow", "database"])
        def test_dropped(request, shadow_version, kind):
            request.getfixturevalue(f"{kind}_factory")()

        @pytest.fixture
        def daemon(daemon_factory):
            return daemon_factory(["true"])

        def test_from_a_fixture(daemon): pass

        def test_entered_later(daemon):
            with daemon as running:
                assert running.wait() == 0

        def test_used(node_factory):
            node_factory().sql("select 1")

        def test_is_not_blamed(node_factory): pass
        """,
    )
    result = project.pytest(*pg)
    result.assert_outcomes(failed=1, passed=6, warnings=4)
    for kind in ("node", "shadow", "database", "daemon"):
        result.stdout.fnmatch_lines([f"*PytestWarning: *write `with {kind}_factory(...) as*"])
    result.stdout.fnmatch_lines(["E*AttributeError: no 'sql': *write `with node_factory(*"])
    assert "pluggy" not in result.stdout.str().partition("= FAILURES =")[2]


def test_our_frames_are_hidden_unless_the_full_trace_is_asked_for(project):
    project.write(
        "test_it.py",
        """
        def test_it(daemon_factory):
            with daemon_factory(["no-such-program"]): pass
        """,
    )
    brief, full = (project.pytest(*flags).stdout.str() for flags in ([], ["--full-trace"]))
    assert "test_it.py:3: SetupError" in brief
    for file in ("nodes/daemons.py", "contextlib.py"):
        assert (file in brief, file in full) == (False, True)
