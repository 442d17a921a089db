"""Whole runs of pytest. Each function returns our seconds and the peer's."""

import statistics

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
_OUR_CASCADE = """
    def test_it(shadow_source, n):
        middle = shadow_source.standby()
        last = middle.standby()
        shadow_source.sql("create table t as select 1 as n")
        last.catch_up()
        shadow_source.stop("immediate")
        middle.promote()
        middle.sql("insert into t values (2)")
        last.catch_up()
        assert last.sql("select n from t") == [(1,), (2,)]
"""
# testgres cannot catch up with an upstream that is a standby, so it polls for the rows.
_TESTGRES_CASCADE = """
    import testgres

    def test_it(n):
        def await_rows(count):
            query = f"select count(*) = {count} from t"
            last.poll_query_until(query, sleep_time=0.01, suppress={Exception})

        with (
            testgres.get_new_node().init(allow_streaming=True).start() as primary,
            primary.replicate().start() as middle,
            middle.replicate().start() as last,
        ):
            primary.execute("create table t as select 1 as n")
            await_rows(1)
            primary.stop(["-m", "immediate"])
            middle.promote()
            middle.execute("insert into t values (2)")
            await_rows(2)
            assert last.execute("select n from t") == [(1,), (2,)]
"""
_SCHEMA = """
    SCHEMA = "".join(
        f"create table t{n} (id bigserial primary key, name text unique, made timestamptz);"
        for n in range(60)
    )
"""
_OUR_MIGRATED = f"""{_SCHEMA}
    import pytest

    @pytest.fixture(scope="session")
    def migrated(node_factory):
        with node_factory() as node:
            node.sql(SCHEMA)
            return node.backup()

    pytestmark = pytest.mark.shadow(backup="migrated")
"""
_PEER_MIGRATED = f"""{_SCHEMA}
    import psycopg
    from pytest_postgresql import factories

    def migrate(**address):
        with psycopg.connect(**address) as connection:
            connection.execute(SCHEMA)

    server = factories.postgresql_proc(load=[migrate])
    postgresql = factories.postgresql("server")
"""
_OUR_QUERY = """
    def test_it(shadow_source, n):
        assert shadow_source.sql("{}") == [(1,)]
"""
_PEER_QUERY = """
    def test_it(postgresql, n):
        assert postgresql.execute("{}").fetchall() == [(1,)]
"""
_INSERT = "insert into t59 (name) values ('x') returning id"
_PAIR_BODY = """
    def test_it(shadow, n):
        shadow.source.sql("create table t as select 1 as n")
        shadow.catch_up()
        assert shadow.sql("select n from t") == [(1,)]
"""
# Repeats the test, and records the mean time from one's start to the next's once all is warm.
_TIMING_PLUGIN = """
    import pathlib, time

    starts = []

    def pytest_generate_tests(metafunc):
        metafunc.parametrize("n", range({repeats} + 4))

    def pytest_runtest_logstart():
        starts.append(time.perf_counter())

    def pytest_sessionfinish():
        pathlib.Path("seconds").write_text(str((starts[-1] - starts[3]) / {repeats}))
"""
# The servers are the supervisor's children, so the kernel adds their CPU time to its count.
_CPU_PLUGIN = """
    import pathlib, psutil, time

    readings = []

    def pytest_generate_tests(metafunc):
        metafunc.parametrize("n", range(40))

    def pytest_runtest_logstart():
        times = [child.cpu_times() for child in psutil.Process().children()]
        cpu = sum(each.children_user + each.children_system for each in times)
        readings.append((time.perf_counter(), cpu / psutil.cpu_count()))

    def pytest_sessionfinish():
        spans = (last - first for first, last in zip(readings[5], readings[-1]))
        pathlib.Path("seconds").write_text(" ".join(str(span / 34) for span in spans))
"""
LIMITED = {"pair": _PAIR_BODY, "primary": _OUR_QUERY.format("select 1"), "cascade": _OUR_CASCADE}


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


def one_more_primary(sandbox: Sandbox) -> tuple[float, float]:
    """A whole primary for each test, against a database for each test."""
    ours, theirs = (template.format("select 1") for template in (_OUR_QUERY, _PEER_QUERY))
    return _one_more_test(sandbox, ours, "pytest-postgresql", theirs)


def migrated(sandbox: Sandbox) -> tuple[float, float]:
    """A primary from a backup with 60 tables, against a database from a template."""
    ours = _OUR_MIGRATED + _OUR_QUERY.format(_INSERT)
    theirs = _PEER_MIGRATED + _PEER_QUERY.format(_INSERT)
    return _one_more_test(sandbox, ours, "pytest-postgresql", theirs)


def pair_from_backup(sandbox: Sandbox) -> tuple[float, float]:
    """A pair with 60 tables, against a bare pair."""
    return _one_more_test(sandbox, _OUR_MIGRATED + _PAIR_BODY, "walshadow", _PAIR_BODY)


def cascade(sandbox: Sandbox) -> tuple[float, float]:
    """Three nodes in a row, and a failover to the second."""
    return _one_more_test(sandbox, _OUR_CASCADE, "testgres", _TESTGRES_CASCADE, repeats=8)


def _one_more_test(
    sandbox: Sandbox, ours: str, peer: str, theirs: str, repeats: int = 40
) -> tuple[float, float]:
    """What a test adds to a run that is under way: the medians of three interleaved rounds."""
    flags = {
        "walshadow": [_ONE_MAJOR],
        "pytest-postgresql": [f"--postgresql-exec={sandbox.bindir / 'pg_ctl'}"],
    }
    sandbox.write("repeated/conftest.py", _TIMING_PLUGIN.format(repeats=repeats))

    def seconds(environment: str, file: str, test: str) -> float:
        sandbox.write(file, test)
        sandbox.command(environment, "pytest", *flags.get(environment, ()), file)()
        return float((sandbox.home / "seconds").read_text())

    sides = [("walshadow", "repeated/test_ours.py", ours), (peer, "repeated/test_peer.py", theirs)]
    rounds = [[seconds(*side) for side in sides] for _ in range(3)]
    our_seconds, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
    return our_seconds, peer_seconds


def limit(sandbox: Sandbox, work: str) -> tuple[float, float]:
    """One more test, against its servers' own CPU time spread evenly over the cores."""
    sandbox.write("limit/conftest.py", _CPU_PLUGIN)
    sandbox.write("limit/test_it.py", LIMITED[work])
    sandbox.command("walshadow", "pytest", _ONE_MAJOR, "limit")()
    seconds, least = map(float, (sandbox.home / "seconds").read_text().split())
    return seconds, least


def unrelated(sandbox: Sandbox, without: str) -> tuple[float, float]:
    sandbox.write("test_unrelated.py", "def test_unrelated(): assert 1 + 1 == 2")
    return race(
        sandbox.command("walshadow", "pytest", "test_unrelated.py"),
        sandbox.command(without, "pytest", "test_unrelated.py"),
        rounds=61,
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
