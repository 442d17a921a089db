"""The next test's source starts early, and no test can tell."""

import pytest

TESTS = """
    import psutil, pytest

    EARLY = set()

    @pytest.fixture(autouse=True)
    def note_who_runs_after_a_test():
        yield
        EARLY.clear()
        EARLY.update(child.pid for child in psutil.Process().children())

    @pytest.fixture
    def patched(monkeypatch):
        monkeypatch.setenv("APP_MARK", "patched")

    def mark_of(source):
        return source.sql(
            "create temp table t (s text); copy t from program 'echo ${APP_MARK-none}'; table t"
        )[0][0]

    def test_first(shadow_source):
        shadow_source.sql("create table mine ()")

    def test_is_early_and_new(shadow_source):
        assert shadow_source.pid in EARLY
        assert shadow_source.sql("select to_regclass('mine')") == [(None,)]

    def test_gets_its_own_environment(patched, shadow_source):
        assert mark_of(shadow_source) == "patched"

    def test_does_not_get_the_last_tests(shadow_source):
        assert mark_of(shadow_source) == "none"

    @pytest.mark.shadow(source={"work_mem": "5MB"})
    def test_gets_its_own_settings(shadow_source):
        assert shadow_source.show("work_mem") == "5MB"

    @pytest.mark.skipif("True", reason="only known at its set-up")
    def test_never_takes_its_source(shadow_source):
        pass
"""


def test_an_early_source_is_like_any_other(project, pg):
    project.write("test_it.py", TESTS)
    project.pytest(*pg, "-Werror").assert_outcomes(passed=5, skipped=1)
    assert not project.workspaces()


def test_one_that_nobody_takes_is_not_told_to_quit_while_it_starts(one_postgres):
    """That can leave a shared memory segment which the postmaster does not yet know of."""
    if one_postgres.backend.kind != "local":
        pytest.skip("only local sources start early")
    one_postgres.expect_source()
    with open(one_postgres._head_start._source._cluster._log_path) as log:
        one_postgres.close()
        assert "ready to accept connections" in log.read()
