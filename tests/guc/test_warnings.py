"""Warnings about extensions, and about what starts and then misbehaves, held to real starts."""

import platform
import re

import psycopg
import pytest

from pytest_walshadow import ServerError, guc
from pytest_walshadow.runtime.waits import poll
from pytest_walshadow.versions.probing import running
from tests.guc.support import checked, codes, thorough
from tests.guc.test_problems import SURPRISES

LOUD = "log_min_messages = warning\n"
LOGGED = ("server-warning", "extension-setting", "extension-value")
STANDBY = {"standby.signal": b""}


def logged_warnings(server):
    return re.findall("WARNING: +(.*)", server.cluster.log())


def predicted(text, major, files=None):
    return [each for each in checked(text, major, files).problems if each.code in LOGGED]


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("track_counts = off\nautovacuum_max_workers = 99", None),
        ("autovacuum_max_workers = 17", None),
        ("autovacuum = off\ntrack_counts = off\narchive_mode = on", STANDBY),
        ("restore_command = 'false'\nautovacuum_max_workers = 16", STANDBY),
    ],
)
def test_what_the_server_warns_of_at_start(postgres, text, files):
    with running(postgres, LOUD + text, files=files) as server:
        assert len(predicted(text, postgres.major, files)) == len(logged_warnings(server))


@pytest.mark.parametrize(
    ("text", "logged"),
    [
        ("", "archiving is not configured"),
        ("archive_command = 'true'\narchive_library = 'basic_archive'", "both .*archive_command"),
    ],
)
def test_an_archiver_that_cannot_work(one_postgres, text, logged):
    text = f"archive_mode = on\n{text}"
    assert len(predicted(text, one_postgres.major)) == 1
    with running(one_postgres, LOUD + text) as server:
        server.session.execute("create table t (); select pg_switch_wal()")
        assert poll(lambda: re.search(logged, server.cluster.log()), 30), server.cluster.log()


def test_extension_settings_are_judged_as_their_libraries_judge_them(postgres):
    text = """
        shared_preload_libraries = 'pg_stat_statements, $libdir/auto_explain, plpgsql'
        pg_stat_statements.trak = all
        pg_stat_statements.track = everything
        pg_stat_statements.max = 5
        PG_STAT_STATEMENTS.SAVE = of
        auto_explain.log_min_duration = 1.5
        auto_explain.log_level = debug
        auto_explain.sample_rate = '1ms'
        plpgsql.extra_warnings = 'Shadowed_Variables, too_many_rows'
        plpgsql.extra_errors = 'too_many'
        app.mine = kept
    """
    result = checked(text, postgres.major)
    names = [entry.name for entry in result.entries if "." in entry.name]
    with running(postgres, LOUD + text) as server:
        log = "\n".join(logged_warnings(server))
        query = "select current_setting(%s, true)"
        shown = {name: server.session.execute(query, [name]).fetchone()[0] for name in names}
    warned = [each.name for each in result.warnings if each.code in LOGGED]
    assert warned == [name for name in names if f'"{name}"' in log]
    assert len(warned) == 5
    assert {name: result.show(name) for name in names} == shown


def test_a_server_starts_with_every_kind_of_warning(postgres):
    """A library that only sessions load is left out: it would keep this test's session out."""
    lines = [text for text, _, _ in SURPRISES if not text.startswith("session_preload")]
    lines += ["log_destination = csvlog", "archive_mode = on", "pg_stat_statements.trak = all"]
    with running(postgres, "\n".join(lines)) as server:
        assert server.session.execute("select 1").fetchone() == (1,)


@pytest.mark.parametrize(
    "names",
    ['"pg_trgm,auto_explain"', '"$libdir/pg_trgm, $libdir/hstore"', "[pg_trgm]", "pg_trgm;hstore"],
)
def test_a_list_that_is_read_as_one_library_stops_the_server(one_postgres, names):
    text = guc.render({"shared_preload_libraries": names})
    [found] = checked(text, one_postgres.major).diagnostics
    assert found.problem.severity == "error"
    with pytest.raises(ServerError, match="could not access file"), running(one_postgres, text):
        pass
    with running(one_postgres, found.remedy.changes[0].text):
        pass


def test_glibc_has_no_locale_of_windows(one_server):
    name = "English_United States.1252"
    assert not guc.check_value("lc_time", name, version=18, traits=guc.Traits(glibc=True)).ok
    assert guc.check_value("lc_time", name, version=18).undecided
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs a server that runs on glibc")
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        one_server.execute("select set_config('lc_time', %s, false)", [name])


def test_a_standby_that_is_to_shut_down_at_its_target_runs_until_wal_comes(postgres):
    text = "restore_command = false\nrecovery_target = immediate\nrecovery_target_action = shutdown"
    result = checked(text, postgres.major, STANDBY)
    assert (result.ok, codes(result)) == (True, ["recovery-target"])
    with running(postgres, text, files=STANDBY) as server:
        assert server.session.execute("select pg_is_in_recovery()").fetchone() == (True,)


def test_a_recovery_target_promotes_a_standby(one_postgres):
    text = (
        "restore_command = 'false'\nrecovery_target = immediate\nrecovery_target_action = promote"
    )
    assert codes(checked(text, one_postgres.major)) == []
    [problem] = checked(text, one_postgres.major, STANDBY).problems
    assert (problem.code, problem.line) == ("recovery-target", 2)
    assert "promotes itself" in problem.message


@pytest.mark.parametrize("zone", ["+09:00", "-03:30", "UTC+9", "GMT-3", "9", "+9", "<+09>-09"])
def test_an_offset_is_warned_of_exactly_when_the_server_inverts_it(one_postgres, one_server, zone):
    def is_east(value):
        one_server.execute("select set_config('timezone', %s, false)", [value])
        return one_server.execute("select extract(timezone from now()) > 0").fetchone()[0]

    looks_east = "-" not in zone.partition(">")[0]
    found = checked(f"timezone = '{zone}'", one_postgres.major).diagnostics
    assert bool(found) == (is_east(zone) != looks_east)
    assert all(is_east(each.remedy.changes[0].value) == looks_east for each in found)


@pytest.fixture(scope="module")
def one_server(one_postgres):
    with running(one_postgres) as server:
        yield server.session


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("auto_explain.log_min_duration = '1s'", ["not-preloaded"]),
        ("auto_explain.log_analyze = on\nsession_preload_libraries = auto_explain", []),
        ("auto_explain.log_analyze = on\ninclude 'elsewhere.conf'", []),
        ("cron.database_name = a", ["not-preloaded"]),
        ("pg_trgm.similarity_threshold = 0.5\nhnsw.ef_search = 80\npostgis.backend = geos", []),
        ("hnsw.ef_search = 0", ["extension-value"]),
        ("archive_library = basic_archive\nbasic_archive.archive_directory = a", []),
        ("pg_cron.database_name = a\npg_stat_statement.max = 200", ["extension-setting"] * 2),
        ("shared_preload_libraries = pg_cron\ncron.database = a", ["extension-setting"]),
        ("shared_preload_libraries = pgaudit\npgaudit.log = 'ALL, -misc'", []),
        ("shared_preload_libraries = pgaudit\npgaudit.log = 'ddl, wrte'", ["extension-value"]),
        ("shared_preload_libraries = timescaledb\ntimescaledb.telemetry_level = off", []),
        ("shared_preload_libraries = timescaledb\ntimescaledb.license = timescale", []),
        ("shared_preload_libraries = 'pg_stat_statement, timescale'", ["library-name"] * 2),
        ("shared_preload_libraries = 'citus, pg_stat_kcache, vectors.so, pg_bigm'", []),
        ("local_preload_libraries = pg_stat_statements", ["library-name"]),
        ("local_preload_libraries = auto_explain", ["library-name"]),
        ("log_destination = 'stderr, CSVLOG'", ["no-collector"]),
        ("log_destination = jsonlog\nlogging_collector = on", []),
        ("timezone = 'europe/kyiv'\nlog_timezone = 'US/Eastern'", []),
        ("log_timezone = '+9'", ["time-zone"]),
    ],
)
def test_warnings(text, expected):
    assert codes(checked(text)) == expected


def test_the_released_call_leaves_an_extensions_values_undecided():
    text = "shared_preload_libraries = auto_explain\nauto_explain.log_analyze = yes"
    assert "auto_explain.log_analyze" in guc.evaluate(text, version=18).undecided
    assert checked(text).show("auto_explain.log_analyze") == "on"


@thorough
def test_no_single_setting_makes_the_server_warn_unforeseen(postgres):
    """Every Boolean, enum member and end of a small range, each in a start of its own."""
    own = ("log_min_messages", "port", "pre_auth_delay", "post_auth_delay", "logging_collector")
    missed, started = {}, 0
    for key, setting in guc.catalog(postgres.major).settings.items():
        bounds = [bound for bound in (setting.min, setting.max) if bound is not None]
        values = ["on", "off"] if setting.type == "bool" else [*setting.values, *bounds]
        for value in values if key not in own else ():
            text = guc.render({key: value})
            result = guc.evaluate(text, version=postgres.major)
            if not result.ok or result.undecided or str(value) == setting.default:
                continue
            if isinstance(value, int) and value > 100_000 and setting.context == "postmaster":
                continue  # it would take the host's memory
            try:
                with running(postgres, LOUD + text) as server:
                    warnings = logged_warnings(server)
            except ServerError:
                continue  # such as a timeout too short to connect in
            started += 1
            if warnings and not predicted(text, postgres.major):
                missed[text] = warnings
    assert (missed, started > 200) == ({}, True)
