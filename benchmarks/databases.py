"""One more test on `shadow_db`, beside pytest-postgresql and beside a plain copy of a template."""

import argparse
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.sandbox import MAJOR, Sandbox

_WRITES = "; ".join(f"insert into t{n} (name) values ('x')" for n in range(3))
CASES = {  # the tables, the rows in the first of them, and the test
    "rows": (200, 0, _WRITES),
    "schema": (200, 0, "alter table t0 add column n int"),
    "rows-20": (20, 0, _WRITES),
    "rows-2000": (2000, 0, _WRITES),
    "seeded-insert": (200, 100_000, _WRITES),
    "seeded-update": (200, 100_000, "update t0 set name = 'x' where id = 50000"),
    "bulk": (200, 0, "insert into t0 (name) select generate_series(1, 10000)"),
}
_COMMON = """
import psycopg, pytest

def migrate(*url, **address):
    with psycopg.connect(*url, **address | {{"autocommit": True}}) as connection:
        for n in range({tables}):
            columns = "id bigserial primary key, name text unique, made timestamptz"
            connection.execute(f"create table t{{n}} ({{columns}})")
        connection.execute("insert into t0 (name) select generate_series(1, {rows})")

@pytest.mark.parametrize("n", range({repeats} + 4))
def test_it(postgresql, n):
    postgresql.execute({test!r})
    postgresql.commit()
"""
# Each way gives the test the same fixture: an open connection to a database of its own.
_WAYS = {
    "shadow_db": """
@pytest.fixture(scope="session")
def migrated(node_factory):
    with node_factory() as node:
        migrate(node.url())
        return node.backup()

pytestmark = pytest.mark.shadow(backup="migrated")

@pytest.fixture
def postgresql(shadow_db):
    with shadow_db.connect() as connection:
        yield connection
""",
    "a plain copy": """
@pytest.fixture(scope="session")
def server(node_factory):
    with node_factory() as node:
        migrate(node.url())
        yield node, node.connect(dbname="template1", autocommit=True)

@pytest.fixture
def postgresql(server):
    node, control = server
    control.execute("create database test template postgres strategy file_copy")
    with node.connect(dbname="test") as connection:
        yield connection
    control.execute("drop database test (force)")
""",
    "pytest-postgresql": """
from pytest_postgresql import factories

server = factories.postgresql_proc(load=[migrate])
postgresql = factories.postgresql("server")
""",
}
# The mean time from one test's start to the next's, once all is warm.
_TIMING = """
import pathlib, time

starts = []

def pytest_runtest_logstart():
    starts.append(time.perf_counter())

def pytest_sessionfinish():
    pathlib.Path("seconds").write_text(str((starts[-1] - starts[3]) / (len(starts) - 4)))
"""


def measure(sandbox: Sandbox, case: str, rounds: int, repeats: int) -> dict[str, float]:
    """Each way's median seconds. They take turns, so that a busy spell hits them alike."""
    tables, rows, test = CASES[case]
    common = _COMMON.format(tables=tables, rows=rows, test=test, repeats=repeats)
    sandbox.write("databases/conftest.py", _TIMING)

    def seconds(way: str) -> float:
        file = f"databases/test_{[*_WAYS].index(way)}.py"
        sandbox.write(file, common + _WAYS[way])
        if way == "pytest-postgresql":
            sandbox.command(way, "pytest", f"--postgresql-exec={sandbox.bindir / 'pg_ctl'}", file)()
        else:
            sandbox.command("walshadow", "pytest", f"--walshadow-pg={MAJOR}", file)()
        return float((sandbox.home / "seconds").read_text())

    taken = [{way: seconds(way) for way in _WAYS} for _ in range(rounds)]
    return {way: statistics.median(each[way] for each in taken) for way in _WAYS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.databases", description=__doc__)
    parser.add_argument("chosen", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=40, help="the tests in each round")
    args = parser.parse_args()
    if unknown := set(args.chosen) - set(CASES):
        parser.error(f"no case is named {min(unknown)}; choose from {', '.join(CASES)}")
    with (
        tempfile.TemporaryDirectory(prefix="walshadow-bench-") as directory,
        closing(Sandbox(Path(directory))) as sandbox,
    ):
        for case in args.chosen or CASES:
            found = measure(sandbox, case, args.rounds, args.repeats)
            ours = found.pop("shadow_db")
            peers = (f"{way} {s * 1e3:.1f} ms ({s / ours:.2f}x)" for way, s in found.items())
            print(f"{case:<14}{ours * 1e3:7.1f} ms   {'   '.join(peers)}", flush=True)


if __name__ == "__main__":
    main()
