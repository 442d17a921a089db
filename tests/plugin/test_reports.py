import re
import subprocess
from xml.etree import ElementTree

import psycopg
import pytest

from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime import installs

BOTH_WAYS = pytest.mark.parametrize("workers", ["-n0", "-n2"])
FAILING = """
    import pytest

    SECRET = "hunter" + "2"

    @pytest.mark.shadow({"app.dsn": f"host=x password={SECRET}"})
    def test_fails(shadow):
        shadow.source.sql("create table t as select 42 as n")
        shadow.catch_up()
        assert shadow.show("app.dsn") == ""

    def test_fails_in_a_factory(shadow_factory):
        with shadow_factory({"app.made_by": "factory"}) as shadow:
            shadow.stop()
            shadow.catch_up()

    @pytest.fixture
    def own_pair(shadow_factory):
        with shadow_factory({"app.dsn": "password=hunter2", "app.made_by": "fixture"}) as shadow:
            yield shadow
            shadow.source.sql("create table torn_down ()")

    def test_fails_with_a_pair_from_a_fixture(own_pair):
        password = "other"
        assert not dict(password=password, dsn="password=hunter2")

    def test_passes(shadow_source):
        assert shadow_source.pid
"""


@BOTH_WAYS
def test_a_report_has_servers_confs_logs_and_totals(project, pg, one_postgres, workers):
    project.write("test_it.py", FAILING)
    result = project.pytest(*pg, workers, "--junitxml=out.xml")
    result.assert_outcomes(passed=1, failed=3)
    name, version = f"REL_{one_postgres.major}", one_postgres.version
    result.stdout.fnmatch_lines(
        [
            f"walshadow {name}: {version}, local (*bin)",
            "*= FAILURES =*",
            "*- topology -*",
            "source: primary, flushed 0/* on timeline 1",
            "shadow: standby of source, received 0/*, replayed 0/*, WAL receiver streaming",
            "*- shadow postgresql.conf -*",
            "app.dsn = *",
            "*- logs (tails, in time order) -*",
            "source | *ready to accept connections",
            "shadow | *started streaming WAL*",
            "*walshadow: results by major*",
            f"{name} *{version} local * 1 * 3 * 0 * 0",
        ]
    )
    result.stdout.fnmatch_lines(["*>*shadow.catch_up()", "app.made_by = 'factory'"])
    result.stdout.fnmatch_lines(["> *dict(password=password, dsn=*", "app.made_by = 'fixture'"])
    junit = (project.path / "out.xml").read_text()
    assert "hunter2" not in result.stdout.str() + junit
    assert "shadow/shadow.py" not in result.stdout.str()
    found = ElementTree.fromstring(junit).findall(".//property[@name='postgresql_version']")
    assert [element.get("value") for element in found] == [version] * 4
    assert not project.workspaces()


def test_kept_servers_answer_until_the_printed_command_removes_them(project, pg):
    project.write("test_it.py", FAILING)
    result = project.pytest(*pg, "--walshadow-keep")
    output = result.stdout.str()
    removals = re.findall(r"remove: +(.*)", output)
    try:
        result.assert_outcomes(passed=1, failed=3)
        assert len(removals) == 6
        project.pytest(*pg, "-k", "passes").assert_outcomes(passed=1)
        for dsn in re.findall(r"connect: psql '(.*)'", output)[:2]:
            with psycopg.connect(dsn) as connection:
                assert connection.execute("table t").fetchall() == [(42,)]
    finally:
        for command in removals:
            subprocess.run(command, shell=True, check=True, timeout=30)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(dsn)
    project.pytest(*pg, "-k", "passes").assert_outcomes(passed=1)
    project.await_clean_up()


@pytest.fixture
def bare_machine(project, reachable_dir):
    """Only the majors that the system itself has installed are available. Gives the others."""
    project.env = {k: v for k, v in project.env.items() if not k.startswith("WALSHADOW_PG")}
    project.env["WALSHADOW_CACHE_DIR"] = str(reachable_dir / "cache")
    project.write("pytest.ini", "[pytest]\nwalshadow_no_download = true\nwalshadow_backend = local")
    project.write("test_it.py", "def test_it(shadow_version): assert shadow_version")
    return [major for major in MAJORS if not installs.installed(major)]


@BOTH_WAYS
def test_a_missing_major_is_skipped_unless_it_was_asked_for(
    project, bare_machine, one_postgres, workers
):
    missing = [major for major in bare_machine if major != one_postgres.major]
    if not missing:
        pytest.skip("every major is installed on this machine")
    bindir = installs.find_install(one_postgres.major, download=True).bindir
    project.env[f"WALSHADOW_PG{one_postgres.major}_BINDIR"] = str(bindir)
    result = project.pytest(workers)
    result.assert_outcomes(passed=len(MAJORS) - len(missing), skipped=len(missing))
    for major in missing:
        result.stdout.fnmatch_lines(
            [f"SKIPPED*PostgreSQL {major} is not installed*install --pg {major}*"]
        )

    result = project.pytest(workers, f"--walshadow-pg={one_postgres.major},{missing[0]}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.stdout.str().count(f"PostgreSQL {missing[0]} is not installed") == 1
    assert "Traceback" not in result.stdout.str()


def test_tests_that_will_not_run_need_no_server(project, bare_machine):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.skipif(True, reason="not today")
        def test_skipped(shadow): raise AssertionError

        def test_plain(): assert True
        """,
    )
    project.pytest().assert_outcomes(passed=1, skipped=len(MAJORS))
    project.write("test_it.py", "def test_it(shadow): raise AssertionError")
    assert project.pytest("--fixtures").ret == pytest.ExitCode.OK


def test_a_run_with_no_server_at_all_is_an_error(project, bare_machine):
    if len(bare_machine) < len(MAJORS):
        pytest.skip("this machine has a supported PostgreSQL installed")
    result = project.pytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*no PostgreSQL server*", "*walshadow-conf install*"])


def test_a_report_covers_every_node_and_little_of_a_huge_log(project, pg):
    project.write(
        "test_it.py",
        r"""
        import os, tracemalloc

        def test_fails(node_factory):
            with node_factory() as primary, node_factory({"log_statement": "all"}) as other:
                link = primary.link()
                primary.standby(name="far", via=link).standby(name="below").kill()
                link.cut()
                os.truncate(other.data_dir.parent / "server.log", 2**28)
                other.sql("select 1")
                other.sql("create role r password 'hunter" + "2'")
                other.sql("select '\x1b[2J'")
                tracemalloc.start()
                assert False

        def test_little_memory_was_used():
            assert tracemalloc.get_traced_memory()[1] < 2**26
        """,
    )
    result = project.pytest(*pg, "--tb=short")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "node1: primary, flushed *",
            "node2: primary, flushed *",
            "far: standby of node1 via a link (cut), received *",
            "below: standby of far, crashed, last checkpoint at *",
            "node1 | *ready to accept connections",
            "below | *started streaming WAL*",
            "node2 | *create role r password *",
            "node2 | *select '<U+001B>?2J'",
        ]
    )
    assert "hunter2" not in result.stdout.str()
