from contextlib import closing

import pytest

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.servers.oracle import Oracle, disagreements
from pytest_walshadow.servers.oracle.startup import StartupProbe


@pytest.mark.parametrize(
    ("text", "code", "line", "name", "words"),
    [
        ("\nwork_mem = 8 MB\n", "syntax", 2, None, 'near token "MB"'),
        ("work_mem = 8MB\nnonesuch = 1\n", "unknown-setting", 2, "nonesuch", "unrecognized"),
        ("a.b = 1\nWork_Mem = 4gb\n", "invalid-value", 2, "Work_Mem", "4gb"),
        ("port = 0\n", "out-of-range", 1, "port", "valid range"),
        ("block_size = 8192\n", "read-only", 1, "block_size", "cannot be changed"),
        ("\ninclude 'gone.conf'\n", "include", 2, None, '"gone.conf"'),
        ("a.b = 1\nmin_wal_size = 2\n", "start", 2, "min_wal_size", "twice"),
        ("a.b = 1\nmax_connections = 3\n", "start", 2, "max_connections", "must be less"),
        ("timezone = 'interval ''junk'''\n", "start", 1, "timezone", "junk"),
    ],
)
def test_a_refusal_names_its_line(oracle, start, text, code, line, name, words):
    answer = oracle.evaluate(text, start=start)
    (problem,) = answer.problems
    assert problem[:5] == (code, "error", "postgresql.conf", line, name)
    assert words in problem.message
    assert problem.text == text.split("\n")[line - 1]
    assert not answer.ok
    assert answer.show("work_mem") is None


def test_a_start_lists_every_syntax_error(oracle):
    answer = oracle.evaluate("a b c\nwork_mem = 8MB\n[x]\n", start=True)
    assert [problem.line for problem in answer.problems] == [1, 3]


# On each of these, pg_file_settings or SET alone would mislead.
MISLEADING = """
default_tablespace = nonesuch
default_table_access_method = nonesuch
default_text_search_config = english
default_text_search_config = 'a.b.c.d'
temp_tablespaces = nonesuch
transaction_isolation = serializable; transaction_deferrable = on; transaction_read_only = on
role = postgres
session_authorization = postgres
log_parser_stats = on; log_statement_stats = on
recovery_target_time = '2024-01-02T03:04:05Z'
datestyle = 'iso, dmy'; recovery_target_time = '13/01/2024'
DateStyle = 'sql, dmy'; datestyle = iso
TimeZone = 'gmt'; timezone = '5'
plpgsql.nonesuch = 1; plpgsql.variable_conflict = junk
plpgsql.nonesuch = 1; work_mem = junk
wal_level = minimal; max_wal_senders = 0; archive_mode = on
client_encoding = mule_internal
ssl = on
""".strip().splitlines()


@pytest.mark.parametrize("lines", MISLEADING)
def test_quick_paths_agree_with_a_start(oracle, lines):
    def observe(answer):
        names = [entry.name for entry in answer.entries]
        return answer.ok, [(answer.setting(name), answer.show(name)) for name in names]

    text = lines.replace("; ", "\n")
    assert observe(oracle.evaluate(text)) == observe(oracle.evaluate(text, start=True))


def test_a_sum_that_passes_only_in_file_order(guc_oracle):
    text = "max_wal_senders = 0\nmax_worker_processes = 0\nmax_connections = 262124\n"
    answer = guc_oracle.evaluate(text)
    assert answer.ok
    assert answer.undecided == {"shared_memory_size"}


@pytest.mark.parametrize(("line", "shown"), [("use_column", "use_column"), ("junk", "error")])
def test_the_settings_of_the_built_in_language(oracle, start, line, shown):
    text = f"shared_preload_libraries = plpgsql\nplpgsql.variable_conflict = {line}\n"
    assert oracle.evaluate(text, start=start).show("plpgsql.variable_conflict") == shown


def test_answers_outlive_later_questions(oracle):
    names = ("work_mem", "wal_keep_size", "shared_buffers")
    confs = ["".join(f"{name} = {size}MB\n" for name in names) for size in (32, 64)]
    answers = [oracle.evaluate(conf) for conf in confs]
    oracle.evaluate("include 'a'\n", files={"a": "junk", "postgresql.auto.conf": "work_mem = 1MB"})
    assert [[answer.show(name) for name in (*names, "wal_buffers")] for answer in answers] == [
        ["32MB", "32MB", "32MB", "1MB"],
        ["64MB", "64MB", "64MB", "2MB"],
    ]
    assert oracle.evaluate("").show("work_mem") == "4MB"


def test_common_questions_start_no_process(oracle, monkeypatch):
    monkeypatch.delattr(StartupProbe, "judge")
    monkeypatch.delattr(StartupProbe, "printed")
    answer = oracle.evaluate("sort_mem = 1024\ncheckpoint_timeout = 120\na.b = c\n")
    assert [answer.show(entry.name) for entry in answer.entries] == ["1MB", "2min", "c"]
    assert not oracle.evaluate("shared_buffers = 4gb\n").ok
    assert all(map(oracle.is_quick, ("sort_mem", "checkpoint_timeout", "a.b")))
    assert not any(map(oracle.is_quick, ("shared_buffers", "archive_command", "min_wal_size")))


def test_no_verdict_comes_from_the_model(one_postgres, monkeypatch):
    from pytest_walshadow.guc import catalogs, reader

    monkeypatch.delattr(catalogs, "_load")
    monkeypatch.delattr(reader.Config, "read_tree")
    with closing(Oracle(one_postgres)) as oracle:
        answer = oracle.evaluate("include 'a'", files={"a": "vacuum_mem = 2048\nwal_buffers = 1"})
        assert (answer.show("maintenance_work_mem"), answer.setting("wal_buffers")) == ("2MB", "4")


def test_reading_takes_any_bytes_and_judges_nothing(oracle):
    reading = oracle.read(b"Sort_Mem = junk\nnonesuch 1\n\xe9.x = '\\377\r'\nwork_mem = 2\n")
    assert reading.ok
    assert [entry[:4:3] for entry in reading.entries] == [
        ("Sort_Mem", 1),
        ("nonesuch", 2),
        ("\udce9.x", 3),
        ("work_mem", 4),
    ]
    assert reading.values == {"work_mem": "2", "nonesuch": "1", "\udce9.x": "\udcff\r"}
    assert oracle.read("timezone = 'interval ''junk'''").values == {"timezone": "interval 'junk'"}
    assert not oracle.read("a.b.c = 1").ok


def test_a_batch_judges_each_value_alone(oracle):
    expected = {
        ("work_mem", "1MB"): [],
        ("work_mem", "1mb"): ["invalid-value"],
        ("max_connections", "1"): [],
        ("nonesuch", "1"): ["unknown-setting"],
        ("timezone", "interval 'junk'"): ["start"],
        ("port", "0"): ["out-of-range"],
        ("role", "postgres"): ["invalid-value"],
        ("a.b", "it's\n"): [],
        ("a.b", "\0"): ["unwritable"],
        ("a b", "1"): ["unwritable"],
        ("include", "x"): ["unwritable"],
    }
    verdicts = oracle.check_values(expected)
    assert [[problem.code for problem in each] for each in verdicts] == list(expected.values())


def test_a_shared_start_shows_what_each_line_does_alone(guc_oracle):
    sharing = {
        "archive_mode": "yes",
        "cluster_name": "é",
        "default_tablespace": "nonesuch",
        "tcp_keepalives_idle": "5min",
        "transaction_read_only": "on",
        "unix_socket_permissions": "504",
    }
    # These are of archive_mode's family, held back, and quick anyway.
    left_out = {"wal_buffers": "-1", "log_destination": "syslog", "work_mem": "8MB"}
    found = guc_oracle.start_together((sharing | left_out).items())
    alone = {pair: guc_oracle.evaluate(guc.render(dict([pair]))) for pair in sharing.items()}
    assert found == {
        pair: (answer.setting(pair[0]), answer.show(pair[0])) for pair, answer in alone.items()
    }
    assert guc_oracle.start_together((sharing | {"hot_standby": "junk"}).items()) == {}


def test_files_are_looked_for_where_the_server_would(oracle):
    assert any(oracle.has_file(f"$libdir/plpgsql{suffix}") for suffix in (".so", ".dylib"))
    assert not any(map(oracle.has_file, ("$libdir", "$libdir/nonesuch.so", "/nonesuch", "\0")))


def test_traits_are_the_builds_own(guc_oracle):
    assert guc_oracle.traits.lz4 == guc_oracle.evaluate("wal_compression = lz4").ok
    assert guc_oracle.traits.binary_prefix == guc_oracle.evaluate("work_mem = '0b1000000'").ok
    assert guc_oracle.traits.windows is False
    assert "UTC" in guc_oracle.traits.time_zones


def test_a_report_shows_no_password(oracle):
    text = "primary_conninfo = 'password=hunter2'\nport = 'password=hunter2'\n"
    shown = f"{oracle.evaluate(text)} {oracle.read(text)}"
    assert "password" in shown
    assert "hunter2" not in shown


def test_a_closed_oracle_says_so(one_postgres):
    with closing(Oracle(one_postgres)) as oracle:
        answer = oracle.evaluate("work_mem = 8MB\n")
    with pytest.raises(SetupError, match="closed"):
        answer.show("work_mem")


@pytest.mark.parametrize(
    ("models", "servers", "words"),
    [
        ("work_mem = 8MB", "work_mem = 8mb", "the model accepts"),
        ("lc_time = xx\nwork_mem = 8MB", "work_mem = 8mb", "the model accepts"),
        ("work_mem = 8mb", "work_mem = 8MB", "the server starts"),
        ("port = 0", "port = 1", "the server starts"),
        ("a.b = 1", "\na.b = 1", "the model reads"),
        ("work_mem = 8MB", "work_mem = 9MB", "setting and SHOW"),
    ],
)
def test_the_comparison_notices(oracle, models, servers, words):
    found = disagreements(guc.evaluate(models, version=oracle.version), oracle.evaluate(servers))
    assert any(words in each for each in found)


@pytest.mark.parametrize(
    "text",
    [
        "lc_time = xx",
        "listen_addresses = 'a b'",
        "a.b = '\0'",
        "min_dynamic_shared_memory = 2147483647",
    ],
)
def test_the_comparison_skips_what_one_side_cannot_judge(oracle, text):
    assert disagreements(guc.evaluate(text, version=oracle.version), oracle.evaluate(text)) == []
