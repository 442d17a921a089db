"""Many pairs leave no growth. WALSHADOW_SOAK_PAIRS=500 is the full-length run."""

import os

PAIRS = int(os.environ.get("WALSHADOW_SOAK_PAIRS", "24"))

SOAK = f"""
    import os, pathlib, threading
    import psutil, pytest

    READINGS = []

    @pytest.fixture
    def gauge():
        yield
        me = psutil.Process()
        files = sum(len(names) for _, _, names in os.walk(os.environ["TMPDIR"]))
        READINGS.append((len(me.children(True)), me.num_fds(), threading.active_count(), files))

    @pytest.mark.parametrize("n", range({PAIRS}))
    def test_pair(gauge, shadow, n):
        shadow.source.sql(f"create table t as select {{n}}")
        shadow.catch_up()
        assert shadow.sql("table t") == [(n,)]

    def test_no_growth(shadow_version):
        assert len(READINGS) == {PAIRS}
        early, late = READINGS[: {PAIRS} // 2], READINGS[{PAIRS} // 2 :]
        for before, after in zip(zip(*early), zip(*late)):
            assert min(after) <= max(before)
"""


def test_pairs_in_a_row(project, pg):
    project.write("test_it.py", SOAK)
    project.pytest(*pg, "-q").assert_outcomes(passed=PAIRS + 1)
    assert not project.workspaces()


def test_more_workers_than_cores(project, pg):
    project.write("test_it.py", SOAK)
    project.pytest(*pg, "-q", "-n8", "-k", "test_pair").assert_outcomes(passed=PAIRS)
    assert not project.workspaces()
