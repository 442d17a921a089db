"""What problems say. Whether the verdicts are right is for the server: see test_verdicts.py."""

import pytest

from pytest_walshadow import guc


def problems(text, version=18, **keywords):
    return guc.evaluate(text, version=version, **keywords).problems


def test_every_problem_is_found_in_one_pass():
    text = "wrok_mem = 1\nport = 1 2\nwork_mem = 4gb\nwal_level = minimal\ninclude 'b.conf'\n"
    found = problems(text, files={"b.conf": "\nblock_size = 1\nport = 0\ninclude 'c.conf'\n"})
    assert [(p.file, p.line, p.code, p.name) for p in found] == [
        ("postgresql.conf", 1, "unknown-setting", "wrok_mem"),
        ("postgresql.conf", 2, "syntax", "port"),
        ("postgresql.conf", 3, "invalid-value", "work_mem"),
        ("postgresql.conf", 4, "conflict", "wal_level"),
        ("b.conf", 2, "read-only", "block_size"),
        ("b.conf", 3, "out-of-range", "port"),
        ("b.conf", 4, "include", "include"),
    ]
    assert found[2].text == "work_mem = 4gb"
    assert all(p.hint and p.message.endswith("the server would not start") for p in found)


@pytest.mark.parametrize("senders", ["junk", "0;"])
def test_a_refused_line_does_not_cause_a_second_error(senders):
    [problem] = problems(f"wal_level = minimal\nmax_wal_senders = {senders}\n")
    assert problem.line == 2


@pytest.mark.parametrize(
    ("text", "cause", "hint"),
    [
        ("work_mem = 4gb", '"gb" is not one of its units', 'did you mean "4GB"?'),
        ("work_mem = 512Mi", "units", '"512MB"'),
        ("lock_timeout = 5m", "units", '"5min"'),
        ("work_mem = 1", "1kB is outside the range 64kB to", "at least 64kB"),
        ("port = 08", "octal", '"8"'),
        ("log_file_mode = 600", "outside the range", '"0600"'),
        ("wal_level = replika", "not one of the choices", '"replica"'),
        ("fsync = enabled", "not a Boolean", '"on"'),
        ("wrok_mem = 1MB", "has no setting", '"work_mem"'),
        ("wal_keep_segments = 8", "removed in 13", "wal_keep_size"),
        ("old_snapshot_threshold = 1", "removed in 17", "remove the line"),
        ("io_min_workers = 1", "19 is the first", "remove it"),
        ("\ufeffwork_mem = 4MB", "byte order mark", "without a BOM"),
        ("\ufeff# comment", "byte order mark", "without a BOM"),
        ("# a\nport = 1\njit = on\n".encode("utf-16"), "UTF-16", "UTF-8"),
        ("# a\nport = 1\njit = on\n".encode("utf-16-be"), "UTF-16", "UTF-8"),
        ("port = 1\n".encode("utf-32"), "UTF-32", "UTF-8"),
        ("work_mem = ‘4MB’", "curly quotes", '"4MB"'),
        ("log_line_prefix = “%m %p”", "curly quotes", "straight"),
        ("work_mem\xa0= 4MB", "no-break space", "ordinary space"),
        ("work_mem = 4\xa0MB", "no-break space", "ordinary space"),
        ("random_page_cost = 1,1", "decimal comma", "'1.1'"),
        ("random_page_cost = '1,1'", "decimal comma", '"1.1"'),
        ("max_connections = 1,000", "commas", "'1000'"),
        ('work_mem = "4MB"', "double quotes", "work_mem = '4MB'"),
        ("port = $PGPORT", "placeholder", "no variables"),
        ("host all all 0.0.0.0/0 md5", "access rule", "pg_hba.conf"),
        ("work_mem = 4MB;", "semicolon", "remove"),
        ("work_mem = '4MB';", "semicolon", "remove"),
        ("log_directory = /var/log", "unquoted path", "'/var/log'"),
        ("ssl_cert_file = server.crt", "joined by a dot", "'server.crt'"),
        ("work_mem = 1.5GB", "fraction", "'1.5GB'"),
        ("work_mem = 4 gb", "blank before the unit", "'4GB'"),
        ("a.b = 'it's'", "ends it early", "double each inner quote"),
        ("a.b = 'C:\\'", "escapes the closing quote", "double each backslash"),
        ("a.b = 'open", "not closed", "close it"),
        ("a.b = 'x', 'y'", "one string", "whole list"),
        ("a.b =", "no value", "''"),
        ("a.b.c = 1", "more than one dot", "two parts"),
        ("work-mem = 1MB", "hyphen", "work_mem"),
        ("work_mem: 1MB", "colon", "name = 'value'"),
        ("[main]", "sections", "remove"),
        ("; note", "starts with #", "#"),
        ("port = 1\rjit = on\r", "lone CR", "line endings"),
        ("port = 1\x1a", "control character", "remove"),
        ("port = ${PORT}", "placeholder", "variables"),
        ("synchronous_standby_names = 'a, first'", "keywords", 'a, "first"'),
        ("recovery_target_time = '2024-01-02T03:04:05Z'", "abbreviations", "+00"),
    ],
)
def test_an_error_names_its_cause_and_its_fix(text, cause, hint):
    [problem] = problems(text)
    assert problem.severity == "error"
    assert cause in problem.message
    assert hint in problem.hint


SURPRISES = [
    ("shared_buffers = 4096", "bare-number", "4096 × 8kB = 32MB"),
    ("lock_timeout = 5000", "bare-number", "5000ms = 5s"),
    ("max_stack_depth = 4096", "bare-number", "4MB"),
    ("work_mem = 0100MB", "octal", "64MB"),
    ("log_file_mode = 400", "octal", "0620"),
    ("statement_timeout = 500us", "rounded-to-zero", "rounded to 0"),
    ("a.b = 'C:\\temp'", "escape", "\\t becomes a tab"),
    ("log_directory = 'logs\\new'", "escape", "a newline"),
    ("a.b = 'x\\dy'", "escape", "dropped"),
    ("a.b = 'x\\0y'", "truncated", "NUL"),
    (f"cluster_name = {'a' * 64}", "truncated", "63 bytes"),
    ("work_mem = 1MB\nSORT_MEM = 2MB", "overridden", "line 2"),
    ("# note\rwork_mem = 1MB\r", "one-long-comment", "the whole file"),
    ("# note\\nwork_mem = 1MB\\n\n", "one-long-comment", "the whole file"),
    ("jit = on # note\u2028port = 1\n\n", "one-long-comment", "the rest of the line"),
    ("\ufeffa.b = 1", "stray-character", "byte order mark"),
    ("cluster_name = “main”", "stray-character", "curly quotes"),
    ("session_preload_libraries = '\"a,b\"'", "quoted-list", "one library"),
    ("transaction_read_only = on", "no-effect", "no effect"),
    ("DATA_DIRECTORY = x", "no-effect", "lower case only"),
    ("shared_preload_libraries = 'a,,b'", "no-effect", "no library is loaded"),
]


@pytest.mark.parametrize(("text", "code", "words"), SURPRISES)
def test_a_surprise_is_a_warning(text, code, words):
    result = guc.evaluate(text, version=18)
    [problem] = result.problems
    assert result.ok
    assert (problem.severity, problem.code) == ("warning", code)
    assert words in problem.message
    assert problem.hint


def test_plain_lines_draw_no_warning():
    text = "lock_timeout = 0\ntemp_file_limit = -1\nlog_file_mode = 0600\r\nport = 5432 # x\r\n"
    text += guc.render({"a.b": "it's C:\\temp\nand “more”"})
    assert problems(text) == ()


def test_a_hint_does_not_repeat_a_conninfo():
    [problem] = problems("primary_conninfo = host=a password=hunter2")
    assert "hunter2" not in problem.message + problem.hint


def test_messages_stay_short_and_on_one_line():
    [problem] = problems(f"work_mem = '\\n\x1b[2J{'x' * 10_000}'")[:1]
    assert str(problem).isprintable()
    assert len(str(problem)) < 700


def test_each_undecided_name_has_a_reason_and_no_value():
    text = "lc_time = 'de_DE'\nwal_compression = lz4\nhba_file = a\ninclude 'a.conf'\nport = 1\n"
    result = guc.evaluate(text, version=18)
    assert result.ok
    assert result.undecided == {"lc_time", "wal_compression", "hba_file", "include"}
    assert all(result.reasons[name] and result.show(name) is None for name in result.undecided)
    assert result.show("port") == "1"


def test_traits_decide_what_was_undecided():
    text = "wal_compression = LZ4\n"
    having, lacking = (guc.Traits(lz4=lz4) for lz4 in (True, False))
    assert guc.evaluate(text, version=16, traits=having).show("wal_compression") == "lz4"
    assert not guc.evaluate(text, version=19, traits=lacking).ok


def test_entries_are_kept_even_when_the_server_would_not_start():
    result = guc.evaluate("sort_mem = a\nWork_Mem = 'b''c'\n", version=18)
    assert [entry.value for entry in result.entries] == ["a", "b'c"]
    assert result.entry("sort_mem")[:4] == ("Work_Mem", "b'c", "postgresql.conf", 2)
    assert result.setting("port") is None


def test_one_value_is_judged_without_the_rules_between_settings():
    assert guc.check_value("work_mem", "1.5MB", version=18) == (True, None, "1536", "1536kB", ())
    assert guc.check_value("wal_level", "minimal", version=18).ok
    assert guc.check_value("wal_consistency_checking", "junk", version=18).undecided
    assert "locale" in guc.check_value("lc_time", "xx", version=18).undecided
    for name, value, code in [("a.b.c", "1", "invalid-name"), ("a.b", "\0", "unwritable")]:
        verdict = guc.check_value(name, value, version=18)
        assert (verdict.ok, verdict.problems[0].code) == (False, code)


def test_a_diagnostic_has_the_facts_that_its_message_rests_on():
    files = {"d/": ""}
    missing, directory = guc.evaluate("include x\ninclude d", version=18, files=files).diagnostics
    assert (missing.is_missing, directory.is_missing) == (True, False)
    assert missing.problem.message.removesuffix(missing.consequence).endswith("or directory")
