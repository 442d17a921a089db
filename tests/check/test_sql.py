"""The reader of scripts, held to a real server and to psql."""

import shutil
import subprocess

import psycopg
import pytest

from pytest_walshadow import guc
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
SET search_path TO NULL
SET search_path = null, a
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
            if script.notes_on(major) or any(each.code != "quoted-list" for each in result.errors):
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


SET = "ALTER SYSTEM SET work_mem = '8MB';"
BAD = "ALTER SYSTEM SET work_mem = '8mb';"
SCRIPTS = [
    f"select 1; \\c postgres\n{SET}",
    f"create temp table t (s text);\n\\copy t from stdin\nO'Brien\n\\.\n{SET}",
    f"create temp table t (s text);\n  COPY t FROM stdin;\r\nO'Brien\r\n\\.\r\n{BAD}",
    "DO $$ BEGIN RAISE NOTICE 'now run\nALTER SYSTEM SET jit = on'; END $$;",
    "DO $$ BEGIN EXECUTE format('ALTER SYSTEM SET jit = %s', 'on'); END $$;",
    f"DO $$ BEGIN {SET} EXCEPTION WHEN others THEN NULL; END $$;",
    f"\\echo x \\\\ {BAD}",
    f"\\echo 'x \\\\ ALTER SYSTEM SET jit = x;'\n{SET}",
    f"\\if false\n{BAD}\n\\elif true\n{SET}\n\\else\n{BAD}\n\\endif",
    f"select true as is_set \\gset\n\\if :is_set\n{BAD}\n\\endif",
    "select current_setting('server_version_num')::int >= 180000 as is_new \\gset\n"
    "\\if :is_new\nALTER SYSTEM SET io_method = sync;\n\\endif",
    f"\\q\n{BAD}",
    f"\\set AUTOCOMMIT off\n{SET}",
    f"\\set AUTOCOMMIT off\nselect 1;\n{SET}",
    f"\\set AUTOCOMMIT off\nselect 1; commit;\n{SET}",
    f"begin; commit and chain; {SET}",
    f"begin; savepoint a; rollback to a; {SET}",
    f"begin; \\c postgres\n{SET}",
    f"select 1 \\; {SET}",
    f"select 1 as a$$, E'\\'', '\\', (1, 'it''s;'); /* /* ' */ */ {BAD}",
    f"create temp table t (a$$ text); insert into t(a$$) values (E'\\';'), ('\\'), ($$;'$$); {BAD}",
    f"create temp table t (a int); insert into t values (-1) -- it's\n, (abs(2)) /* ' */; {SET}",
    f"create temp table t (a int); insert into t values (1)\n{SET}",
    "SET work_mem = '8mb';",
    "SET LOCAL statement_timeout = 5s;",
    "SET SESSION work_mem TO DEFAULT; SET TIME ZONE 'UTC'; SET NAMES 'UTF8'; SET ROLE NONE;",
    "SET SESSION AUTHORIZATION DEFAULT; SET CONSTRAINTS ALL DEFERRED; SET SCHEMA 'a';",
    "SET max_connections TO DEFAULT;",
    "SET no_such_setting = 1;",
    "SET app.a.b = 1; create temp table t (jit text); update t\nset jit = 'x';",
    "ALTER ROLE ALL IN DATABASE postgres SET work_mem = '8mb';",
    "ALTER USER CURRENT_USER SET work_mem FROM CURRENT;",
    "ALTER DATABASE template1 SET wal_level = logical;",
    "ALTER DATABASE template1 SET search_path = app, public;",
    "create function pg_temp.f() returns int set work_mem = '8MB' return 1;",
]


def test_a_script_fails_as_it_does_in_psql(cli, shadow_source):
    if not (psql := shutil.which("psql")):
        pytest.skip("psql is not installed")
    differences = []
    for script in SCRIPTS:
        command = [psql, "-X", "-v", "ON_ERROR_STOP=1", "-f", cli.write("a.sql", script)]
        done = subprocess.run([*command, shadow_source.dsn], capture_output=True, timeout=60)
        if check_paths("a.sql", pg=shadow_source.version).ok != (done.returncode == 0):
            differences.append((script, done.stderr))
    assert differences == []


@pytest.mark.parametrize("verb", ["SET", "ALTER ROLE ALL SET", "ALTER DATABASE template1 SET"])
def test_each_setting_can_be_set_where_the_server_says(cli, shadow_source, verb):
    """Each is set to the value that it has, in a transaction that is rolled back."""
    known, lines, refused = guc.catalog(shadow_source.version), [], set()
    with shadow_source.connect(autocommit=True) as connection:
        rows = connection.execute("select name, quote_literal(setting) from pg_settings").fetchall()
        for name, value in rows:
            if not known.find(name) or name == "transaction_deferrable":  # too late, after a query
                continue
            lines.append(f"{verb} {name} = {value};\n")
            try:
                with connection.transaction(force_rollback=True):
                    connection.execute(lines[-1].encode())
            except psycopg.Error:
                refused.add(name.lower())
    report = check_paths(cli.write("a.sql", "".join(lines)), pg=shadow_source.version)
    assert {each.name for each in report.problems if each.severity == "error"} == refused


@pytest.mark.parametrize(
    ("between", "codes"), [("", ["overridden"]), ("select pg_reload_conf();", [])]
)
def test_a_value_may_serve_until_the_next_one(cli, between, codes):
    script = f"{SET} {between} {SET.replace('8', '9')}"
    assert [each.code for each in check_paths(cli.write("a.sql", script)).problems] == codes


def test_16_may_not_know_an_extensions_setting_yet(cli):
    path = cli.write("a.sql", "ALTER SYSTEM SET pg_stat_statements.track = 'all';")
    assert [each.majors for each in check_paths(path).not_checked] == [(16,)]


@pytest.mark.parametrize(
    "value",
    ["shared_preload_libraries = 'auto_explain,pg_prewarm'", "unix_socket_directories = '/a, /b'"],
)
def test_a_list_in_one_string_stops_the_next_start(cli, value):
    (problem,) = check_paths(cli.write("a.sql", f"ALTER SYSTEM SET {value};")).problems
    assert (problem.code, problem.severity) == ("quoted-list", "error")


def test_a_setting_after_many_inserts_is_reached(cli):
    row = f"INSERT INTO public.t VALUES ({'-1, now(), ' * 50}'it''s');\n"
    path = cli.write("dump.sql", row * 2000 + BAD)
    assert [(each.code, each.line) for each in check_paths(path).problems] == [
        ("invalid-value", 2001)
    ]
