"""What each remedy does, and that a real server takes the result."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from pytest_walshadow import strategies
from tests.guc.support import checked, codes

CERTAIN = {
    "  work_mem = 4gb  # sorts": "  work_mem = '4GB'  # sorts",
    "work_mem = 512Mi": "work_mem = '512MB'",
    "lock_timeout = 5mins": "lock_timeout = '5min'",
    "work_mem = ‘4MB’": "work_mem = '4MB'",
    "max_connections = 1,000": "max_connections = '1000'",
    "random_page_cost = 1,1": "random_page_cost = '1.1'",
    "fsync = enabled": "fsync = 'on'",
    "log_file_mode = 640": "log_file_mode = '0640'",
    "workMem = 8MB": "work_mem = 8MB",
    "work-mem = 8MB": "work_mem = 8MB",
    "work_mem: 8MB": "work_mem = 8MB",
    "work_mem\xa0= 8MB": "work_mem= 8MB",
    "\ufeffwork_mem = 8MB": "work_mem = 8MB",
    "\ufeff# note": "# note",
    "\ufeffa.b = 1": "a.b = 1",
    "; note": "# note",
    'work_mem = "4MB" # x': "work_mem = '4MB' # x",
    "work_mem = 4MB;": "work_mem = 4MB",
    "work_mem = 1.5GB": "work_mem = '1.5GB'",
    "work_mem = 4 gb": "work_mem = '4GB'",
    "log_line_prefix = %m [%p]  # x": "log_line_prefix = '%m [%p]'  # x",
    "pg_stat_statements_track = all": "pg_stat_statements.track = all",
    "wal_keep_segments = 64": "wal_keep_size = '1024MB'",
    "force_parallel_mode = off": "debug_parallel_query = off",
    "stats_temp_directory = 'x'": "#stats_temp_directory = 'x'",
    "pg_stat_statements-track = all": "pg_stat_statements.track = all",
    "log_destination = 'stderr', 'syslog'": "log_destination = 'stderr, syslog'",
    "session_preload_libraries = '[pg_trgm, auto_explain]'": (
        "session_preload_libraries = 'pg_trgm,auto_explain'"
    ),
    "block_size = 8192": "#block_size = 8192",
    "jit = off\njit = off": "#jit = off\njit = off",
    "synchronous_standby_names = '1 (a-b, c)'": "synchronous_standby_names = '1 (\"a-b\", c)'",
    "shared_preload_libraries = 'pg_trgm auto_explain'": (
        "shared_preload_libraries = 'pg_trgm,auto_explain'"
    ),
    "shared_preload_libraries = auto_explain\nshared_preload_libraries = pg_trgm": (
        "#shared_preload_libraries = auto_explain\n"
        "shared_preload_libraries = 'auto_explain,pg_trgm'"
    ),
}
GUESSED = {
    "shared_bufers = 1GB": "shared_buffers = 1GB",
    "workMem = 8MB\nwork_mem = 4MB": "work_mem = 8MB\nwork_mem = 4MB",
    "log_statement = 'mods'": "log_statement = 'mod'",
    "password_encryption = on": "password_encryption = 'scram-sha-256'",
    "work_mem = '1,500MB'": "work_mem = '1500MB'",
    "work_mem = 0100MB": "work_mem = '100MB'",
    "log_file_mode = 400": "log_file_mode = '0400'",
    "statement_timeout = 30": "statement_timeout = '30s'",
    "checkpoint_segments = 10": "max_wal_size = '480MB'",
    "promote_trigger_file = 'x'": "#promote_trigger_file = 'x'",
    "log_file_mode = 666": "log_file_mode = '0666'",
    "jit = on\njit = off": "#jit = on\njit = off",
    "cluster_name = a -- note": "cluster_name = 'a -- note'",
    "cluster_name = a b#c": "cluster_name = 'a b'#c",
    "timezone = 'Europe/Berln'": "timezone = 'Europe/Berlin'",
    "timezone = 'America/New York'": "timezone = 'America/New_York'",
    "timezone = 'Tokyo'": "timezone = 'Asia/Tokyo'",
    "timezone = '+09:00'": "timezone = '<+09>-09'",
    "a.b = 'C:\\temp'": "a.b = 'C:\\\\temp'",
    "shared_preload_libraries = pgvector": "shared_preload_libraries = 'vector'",
    "shared_preload_libraries = timescaledb\nshared_preload_libraries = pg_trgm": (
        "#shared_preload_libraries = timescaledb\nshared_preload_libraries = 'timescaledb,pg_trgm'"
    ),
}


def first_remedy(text):
    [found] = checked(text).diagnostics
    lines = text.split("\n")
    for change in found.remedy.changes:
        lines[change.entry.line - 1] = change.text
    return "\n".join(lines), found.remedy.certain


@pytest.mark.parametrize("text", [*CERTAIN, *GUESSED])
def test_remedy(text):
    assert first_remedy(text) == ({**CERTAIN, **GUESSED}[text], text in CERTAIN)


@st.composite
def damaged_lines(draw):
    line = draw(st.sampled_from([*CERTAIN, *GUESSED]))
    at = draw(st.integers(0, len(line)))
    return (
        line[:at]
        + draw(st.sampled_from([*" \t\r\0#;:=-.,'\"\\\xa0‘é\udcff", ""]))
        + line[at + draw(st.integers(0, 1)) :]
    )


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(damaged_lines() | strategies.conf_files(version=18))
def test_a_certain_remedy_ends_its_problem_and_changes_no_other_line(text):
    before = checked(text)
    for found in before.diagnostics:
        if found.remedy and found.remedy.certain:
            lines = text.split("\n")
            for change in found.remedy.changes:
                lines[change.entry.line - 1] = change.text
            after = checked("\n".join(lines))
            assert found.problem not in after.problems
            changed = {change.entry.line for change in found.remedy.changes}
            assert not [p for p in after.errors if p.line in changed and p.code == "syntax"]
            assert [each for each in after.entries if each.line not in changed] == [
                each for each in before.entries if each.line not in changed
            ]
            assert after.ok or not before.ok


def test_the_server_takes_what_the_remedies_write(guc_oracle):
    fixed = [first_remedy(text)[0] for text in (*CERTAIN, *GUESSED)]
    assert [text for text in fixed if not guc_oracle.read(text).ok] == []
    lines = (line for text in fixed for line in text.split("\n"))
    pairs = [entry[:2] for line in lines for entry in guc_oracle.read(line).entries]
    plain = [(name, value) for name, value in pairs if not name.endswith("_libraries")]
    assert [errors for errors in guc_oracle.check_values(plain) if errors] == []


@pytest.mark.parametrize(
    "text",
    [
        "port = ${PORT}",
        "port = 1 2",
        "port = junk",
        "log_file_mode = 999",
        "log_file_mode = 612",
        "work_mem = 25%",
        "a.b = 'open",
        "some words here",
    ],
)
def test_no_remedy_is_made_up(text):
    [found] = checked(text).diagnostics
    assert found.remedy is None


@pytest.mark.parametrize("mode", ["log_file_mode = 416", "unix_socket_permissions = 511"])
def test_a_usual_mode_in_decimal_is_taken_as_meant(mode):
    assert codes(checked(mode)) == []


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("statement_timeout = 30", "30s"),
        ("idle_in_transaction_session_timeout = 600", "600s"),
        ("lock_timeout = 5", "5s"),
        ("max_standby_streaming_delay = 300", "300s"),
        ("checkpoint_timeout = 30", "30min"),
        ("archive_timeout = 60000", "60000ms"),
        ("log_rotation_age = 86400", "86400s"),
        ("shared_buffers = 4096", "4096MB"),
        ("shared_buffers = 134217728", "134217728B"),
        ("work_mem = 64", "64MB"),
        ("maintenance_work_mem = 2048", "2048MB"),
        ("max_wal_size = 64", "64GB"),
        ("log_min_duration_statement = 1000", None),
        ("log_min_duration_statement = 50", None),
        ("statement_timeout = 30000", None),
        ("lock_timeout = 500", None),
        ("archive_timeout = 3600", None),
        ("checkpoint_timeout = 900", None),
        ("tcp_keepalives_idle = 60", None),
        ("log_rotation_age = 1440", None),
        ("log_temp_files = 1024", None),
        ("track_activity_query_size = 4096", None),
        ("autovacuum_vacuum_cost_delay = 10", None),
        ("shared_buffers = 16384", None),
        ("work_mem = 65536", None),
        ("max_wal_size = 4096", None),
    ],
)
def test_a_bare_number_is_warned_of_only_if_it_is_likely_a_mistake(line, meant):
    found = [each.remedy.changes[0].value for each in checked(line).diagnostics]
    assert found == ([meant] if meant else [])
