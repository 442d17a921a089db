"""The reader of ALTER SYSTEM scripts, held to a real server."""

import psycopg
import pytest

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.discovery import find_configurations

STATEMENTS = r"""
SET work_mem = '8MB'
set Work_Mem to 8192
SET "work_mem" = "8MB"
SET work_mem = 8MB
SET work_mem = 8 MB
SET work_mem '8MB'
SET work_mem = '8MB', '9MB'
SET work_mem = 010000
SET work_mem = 0x400
SET work_mem = 1_024
SET work_mem = +1024
SET work_mem = 1e3
SET work_mem =
SET work_mem = DEFAULT
SET work_mem = 'default'
SET wrk_mem = DEFAULT
SET log_temp_files = - 1
SET log_file_mode = 0640
SET log_file_mode = '0640'
SET random_page_cost = .5
SET random_page_cost = 1.10
SET jit = ON
SET jit = TRUE
SET jit = null
SET jit = ('on')
SET log_statement = all
SET log_statement = 'all'
SET log_statement = none
SET log_statement = DDL
SET default_transaction_isolation = read committed
SET application_name = 'C:\'
SET application_name = 'it''s; -- /* not */ a comment'
SET application_name = E'a\'b\\\101\x42\u0043\q'
SET application_name = $x$a'$$;b$x$
SET application_name = U&'d\0061t\+000061'
SET application_name = 'a' 'b'
SET application_name = 'a'<LF>'b'
SET application_name = E'a\nb'
SET application_name = "Mixed ""Case"" x"
SET application_name = a.b
SET application_name = 99999999999
SET /* a /* nested */ comment */ application_name -- more<LF> = x
SET search_path = 'a, b'
SET search_path = "$user", Public, 'X y', 1
SET search_path = ''
SET search_path = a,
SET search_path = 'select', 'time', 'name'
SET shared_preload_libraries = 'auto_explain,pg_prewarm'
SET shared_preload_libraries = auto_explain, 'pg_prewarm'
SET unix_socket_directories = '/tmp', '/run'
SET listen_addresses = 'localhost', '127.0.0.1'
SET listen_addresses = *
SET datestyle = iso, dmy
SET log_destination = 'stderr', 'csvlog'
SET timezone = 'UTC'
SET TIME ZONE 'UTC'
SET data_directory = '/a'
SET block_size = 8192
SET plpgsql.extra_errors = 'none', 'all'
RESET work_mem
RESET wrk_mem
RESET work_mem = 1
RESET ALL
UNSET work_mem
""".strip().splitlines()
STORED = "select lower(name), setting from pg_file_settings where sourcefile like '%auto.conf'"


def _is_old(word):
    """Newer keywords are quoted on some majors only, which does not change what a list means."""
    return not word.startswith(("json", "merge_action", "graph_table"))


def test_the_reader_agrees_with_the_server(cli, shadow_source):
    """The server only stores the values: it is not reloaded."""
    major, differences = shadow_source.version, []
    with shadow_source.connect(autocommit=True) as connection:
        words = [word for (word,) in connection.execute("select word from pg_get_keywords()")]
        listed = "SET search_path = " + ", ".join(f"'{word}'" for word in words if _is_old(word))
        bare = [f"SET application_name = {word}" for word in words]
        for tail in [*STATEMENTS, listed, *bare]:
            statement = f"ALTER SYSTEM {tail.replace('<LF>', chr(10))};"
            try:
                connection.execute(statement.encode())
                theirs = dict(connection.execute(STORED.encode()).fetchall())
                if tail not in bare:
                    connection.execute("alter system reset all")
            except psycopg.Error:
                theirs = "fails"
            (script,) = find_configurations([cli.write("a.sql", statement)])
            result = script.evaluate(major)
            ours = {entry.name.lower(): entry.value for entry in result.entries}
            if script.notes or not result.ok:
                ours = "fails"
            if ours != theirs:
                differences.append((tail[:80], ours, theirs))
        connection.execute("alter system reset all")
    assert differences == []


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("\\echo it's time\n\\set x 1\nALTER SYSTEM SET jit = x;", [("invalid-value", 3, 24)]),
        ("COPY t FROM stdin;\nit's\n\\.\nALTER SYSTEM SET jit = x", [("invalid-value", 4, 24)]),
        ("\ufeffselect 1;\r\nALTER SYSTEM\r\n  SET jit = x;\r\n", [("invalid-value", 3, 13)]),
        ("ALTER SYSTEM SET jit = on \\g\nALTER SYSTEM SET jt = on;", [("unknown-setting", 2, 18)]),
        ("BEGIN;\nALTER SYSTEM SET jit = on;\nCOMMIT;", [("alter-system", 2, 24)]),
        ("BEGIN; select 1; COMMIT; ALTER SYSTEM SET jit = on;", []),
        ("ALTER SYSTEM SET jit = on\nALTER SYSTEM SET fsync = on;", [("alter-system", 1, 18)]),
        ("# tuning\nALTER SYSTEM SET jit = on;", [("alter-system", 2, None)]),
        ("select 'a;\nALTER SYSTEM SET jit = on;", [("sql", 1, 8)]),
        ("ALTER SYSTEM SET jit = on; select 'a", []),
        ("DO $$ BEGIN\nALTER SYSTEM SET jit = on;\nEND $$;", [("alter-system", 1, None)]),
        ("ALTER SYSTEM SET wal_level = minimal;", [("conflict", 1, 30)]),
        ("ALTER SYSTEM SET wal_level = minimal; ALTER SYSTEM RESET wal_level;", []),
        ("ALTER SYSTEM SET jit = x; -- walshadow: ignore[invalid-value]", []),
    ],
)
def test_scripts(cli, script, expected):
    problems = check_paths(cli.write("a.sql", script), pg=18).problems
    assert [(each.code, each.line, each.column) for each in problems] == expected


@pytest.mark.parametrize("value", [":size", ":'size'", "'${SIZE}'", "{{ size }}", "$SIZE"])
def test_a_variable_is_not_checked(cli, value):
    report = check_paths(cli.write("a.sql", f"ALTER SYSTEM SET work_mem = {value};"))
    assert (report.problems, [each.name for each in report.not_checked]) == ([], ["work_mem"])
