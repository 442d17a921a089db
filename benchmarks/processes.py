"""Whole runs of pytest and of walshadow-conf. Each function returns our seconds and the peer's."""

import shutil

from benchmarks.model import sample_conf
from benchmarks.sandbox import MAJOR, Sandbox, medians, race

PAIRS = 30

_ONE_MAJOR = f"--walshadow-pg={MAJOR}"
_OUR_PAIR = f"""
    import pytest

    @pytest.mark.parametrize("n", range({PAIRS}))
    def test_pair(shadow, n):
        shadow.source.sql("create table t as select 1 as n")
        shadow.catch_up()
        assert shadow.sql("select n from t") == [(1,)]
"""
_TESTGRES_PAIR = f"""
    import pytest, testgres

    @pytest.mark.parametrize("n", range({PAIRS}))
    def test_pair(n):
        with testgres.get_new_node().init(allow_streaming=True).start() as primary:
            with primary.replicate().start() as replica:
                primary.execute("create table t as select 1 as n")
                replica.catchup()
                assert replica.execute("select n from t") == [(1,)]
"""


def pair(sandbox: Sandbox) -> tuple[float, float]:
    sandbox.write("test_our_pair.py", _OUR_PAIR)
    sandbox.write("test_peer_pair.py", _TESTGRES_PAIR)
    our_seconds, peer_seconds = _against_testgres(sandbox, _ONE_MAJOR, "test_our_pair.py")
    return our_seconds / PAIRS, peer_seconds / PAIRS


def one_test(sandbox: Sandbox) -> tuple[float, float]:
    sandbox.write(
        "test_our_one.py",
        "def test_one(shadow_source): assert shadow_source.sql('select 1') == [(1,)]",
    )
    sandbox.write(
        "test_peer_one.py",
        "def test_one(postgresql): assert postgresql.execute('select 1').fetchall() == [(1,)]",
    )
    pg_ctl = f"--postgresql-exec={sandbox.bindir / 'pg_ctl'}"
    return race(
        sandbox.command("walshadow", "pytest", _ONE_MAJOR, "test_our_one.py"),
        sandbox.command("pytest-postgresql", "pytest", pg_ctl, "test_peer_one.py"),
        rounds=15,
    )


def unrelated(sandbox: Sandbox, without: str) -> tuple[float, float]:
    sandbox.write("test_unrelated.py", "def test_unrelated(): assert 1 + 1 == 2")
    return race(
        sandbox.command("walshadow", "pytest", "test_unrelated.py"),
        sandbox.command(without, "pytest", "test_unrelated.py"),
        rounds=61,
    )


def check(sandbox: Sandbox) -> tuple[float, float]:
    shutil.copy(sample_conf(), sandbox.home / "postgresql.conf")
    return race(
        sandbox.command("walshadow", "walshadow-conf", "check", "--pg=all", "postgresql.conf"),
        sandbox.command("walshadow", "python", "-c", "pass"),
        rounds=31,
    )


def conformance(sandbox: Sandbox) -> tuple[float, float]:
    """Against 25 of testgres's pairs."""
    sandbox.write("suite/pytest.ini", "[pytest]")
    flags = ("--walshadow-conformance", "--walshadow-pg=all", "-n2", "suite")
    sandbox.write("test_peer_pair.py", _TESTGRES_PAIR.replace(f"range({PAIRS})", "range(25)"))
    return _against_testgres(sandbox, *flags)


def _against_testgres(sandbox: Sandbox, *our_args: str) -> tuple[float, float]:
    """One long run of the peer between two of ours, after short ones to warm the caches."""
    sides = [("walshadow", "pytest", *our_args), ("testgres", "pytest", "test_peer_pair.py")]
    for side in sides:
        sandbox.command(*side, "-k", "24 or test_standby")()
    ours, peer = (sandbox.command(*side) for side in sides)
    before, peer_seconds, after = medians([ours, peer, ours], rounds=1)
    return (before + after) / 2, peer_seconds
