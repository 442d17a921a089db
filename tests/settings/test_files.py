"""ch-config.toml and its fragments, as people save them."""

import os
from pathlib import Path

import pytest

from pytest_walshadow.settings import toml_files, toml_outline
from tests.settings.helpers import faults, load, refusal

CLEAN = '[shadow]\nwork_mem = "8MB"\n"app.note" = """café\nau lait"""\n'


def test_fragments_merge_per_key_in_byte_order(config):
    names = ["10.toml", "9.toml", "B.toml", "a.toml"]
    fragments = {
        name: f'[shadow]\napp.last = "{name}"\napp.n{n} = 1' for n, name in enumerate(names)
    }
    settings = load(config('[other]\nx = [1]\n[shadow]\napp.last = ""\njit = false', fragments))
    assert settings == {"app.last": "a.toml", "jit": "off", **{f"app.n{n}": "1" for n in range(4)}}
    assert settings.origin("app.last") == "ch-config.d/a.toml:2"
    assert settings.origin("jit") == "ch-config.toml:5"
    assert not settings.warnings


@pytest.mark.parametrize("later", ["work_mem", "WORK_MEM", "sort_mem"])
def test_a_fragment_replaces_an_entry_in_any_spelling(config, later):
    path = config('[shadow]\nWork_Mem = "1MB"', {"a.toml": f'[shadow]\n{later} = "2MB"'})
    assert dict(load(path, policy="postgres")) == {"work_mem": "2MB"}


def test_a_bad_value_that_a_fragment_replaces_is_a_warning(config):
    settings = load(config('[shadow]\nwork_mem = "1gb"', {"a.toml": '[shadow]\nwork_mem = "2GB"'}))
    [warning] = settings.warnings
    assert (warning.code, warning.file, warning.line) == ("overridden", "ch-config.toml", 2)


@pytest.mark.parametrize("named", ["ch-config.toml", "ch-config.d", "ch-config.d/", ".", Path(".")])
def test_the_base_file_may_be_absent(config, named):
    config(None, {"a.toml": "[shadow]\njit = true"})
    assert load(named) == {"jit": "on"}


@pytest.mark.parametrize("named", ["ch-config.tml", "ch-config", "other.toml", "no/ch-config.toml"])
def test_a_wrong_path_never_passes(config, named):
    config(CLEAN, {"a.toml": CLEAN})
    assert f"{named}: there is no such file" in str(refusal(named))


def test_files_that_only_look_like_fragments_are_reported(config):
    bad = "[shadow]\nport = 1"
    settings = load(config(CLEAN, {".a.toml": bad, "b.TOML": bad, "c.toml.bak": bad}))
    assert [os.path.basename(each.file) for each in settings.warnings] == [".a.toml", "b.TOML"]


@pytest.mark.parametrize(
    "text",
    [
        "[shadow]\nauto_explain.log_analyze = true",
        '[shadow]\n"auto_explain.log_analyze" = true',
        "[shadow.auto_explain]\nlog_analyze = true",
        "\nshadow = { auto_explain = { log_analyze = true } }",
        "[ 'shadow' ] # [x]\n'auto_explain' . \"log_\\u0061nalyze\" = true",
        "\nshadow.auto_explain.log_analyze = true\n[shadow.empty]",
    ],
)
def test_every_toml_form_names_the_same_setting_and_line(config, text):
    settings = load(config(text))
    assert settings == {"auto_explain.log_analyze": "on"}
    assert settings.origin("auto_explain.log_analyze") == "ch-config.toml:2"


def test_lines_are_not_confused_by_strings_and_arrays(config):
    text = (
        'a = """\n[shadow]\njit = 1\n"""\nb = [\n  [1], # ]\n  {jit = "]"},\n]\n[shadow]\njit = 0'
    )
    assert load(config(text)).origin("jit") == "ch-config.toml:10"


def test_all_faults_of_all_files_come_at_once(config):
    base = '[shadow]\nwork_mem = "4gb"\nport = 1\ntemp_buffers = "8"\napp.day = 2024-01-02'
    error = refusal(config(base, {"a.toml": "[shadow]\nwork_memm = 1", "b.toml": "[shadow"}))
    assert [(each.file, each.line, each.code) for each in error.problems] == [
        ("ch-config.toml", 2, "invalid-value"),
        ("ch-config.toml", 3, "owned"),
        ("ch-config.toml", 4, "out-of-range"),
        ("ch-config.toml", 5, "value-type"),
        ("ch-config.d/a.toml", 2, "unknown-setting"),
        ("ch-config.d/b.toml", 1, "toml"),
    ]
    assert 'ch-config.toml:2: work_mem cannot be "4gb"' in str(error)
    assert 'would not start\n    fix: did you mean "4GB"?' in str(error)


@pytest.mark.parametrize("second", ["a.b = 2", '"a.b" = 2', "A.B = 2"])
def test_one_file_may_name_a_setting_once(config, second):
    [problem] = refusal(config(f"[shadow]\na.b = 1\n{second}"), policy="postgres").problems
    assert (problem.code, problem.line) == ("duplicate", 3)


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.rstrip(), CLEAN.replace(" = ", "\t=")],
)
def test_harmless_differences_load_as_the_clean_file(config, content):
    assert load(config(content)) == {"work_mem": "8MB", "app.note": "café\nau lait"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "ch-config.toml:1: the file is not UTF-8 text: byte 1 "),
        (CLEAN.encode("utf-16-be"), "is not UTF-8 text"),
        (CLEAN.encode("utf-32"), "is not UTF-8 text"),
        (CLEAN.encode("latin-1"), ":3: the file is not UTF-8 text: byte 20 of this line is 0xE9"),
        ("[shadow]\n".encode("utf-16-le"), ":1: the file is not UTF-8 text: byte 2 "),
        (CLEAN.replace("\n", "\r"), "carriage return"),
        (f"```toml\n{CLEAN}```", ":1: this is not valid TOML: Invalid statement, at column 1"),
        ("[shadow]\nwork_mem = “8MB”", "curly quotes"),
        ('[shadow]\nwork_mem = "8MB”', "curly quotes"),
        ("[shadow]\njit\xa0= true", "no-break"),
        ("[shadow]\nrandom_page_cost = 1,5", "no decimal comma"),
        ("[shadow]\nwork_mem = 1,5GB", "no decimal comma"),
        ("[shadow]\nwork_mem = 1,024", "thousands separator"),
        ("[shadow]\nwork_mem = 4GB # big", 'put it in quotes: "4GB"'),
        ("[shadow]\njit = off", 'put it in quotes: "off"'),
        ("[shadow]\nlog_file_mode = 0600", 'put it in quotes: "0600"'),
        ('[shadow]\nwork_mem = "4GB";', "column 17"),
        ("[shadow]\nwork_mem: 4", "Expected '=' after a key"),
        ("[shadow]\njit =", "Invalid value, at column 6"),
        ('[shadow]\napp.dir = "C:\\data"', "backslash"),
        ("[shadow]\n" + "a comment without its mark " * 9, "Expected '=' after a key"),
    ],
)
def test_a_refused_form_is_named(config, content, cause):
    assert cause in str(refusal(config(content)))


def test_a_windows_path_that_toml_mangles_is_a_warning(config):
    [warning] = load(config('[shadow]\napp.dir = "C:\\temp"')).warnings
    assert warning.code == "escape"


@pytest.mark.parametrize(
    "header",
    [
        "[Shadow]",
        "[SHADOW.app]",
        "[shadwo]",
        "[shaddow]",
        "[shado]",
        '["shadow "]',
        "[[shadow]]",
        "",
    ],
)
def test_a_misspelt_or_missing_header_is_refused(config, header):
    [problem] = refusal(config(CLEAN, {"a.toml": f"{header}\njit = true"})).problems
    assert problem.code == "table"


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("", ["no-table"]),
        ('[clickhouse]\nhost = "a"', ["no-table"]),
        ('[shadow]\n[standby]\nwork_mem = "8MB"', ["table"]),
        ('work_mem = "8MB"\n[shadow]', ["table"]),
        ('port = 1\n[shadow]\n[source]\nport = 1\n[shard]\n[shadow_sync]\nx = "y"', []),
    ],
)
def test_settings_that_would_go_unread_are_a_warning(config, text, codes):
    assert [warning.code for warning in load(config(text)).warnings] == codes


def test_an_empty_directory_of_fragments_is_no_silent_pass(tmp_path):
    (tmp_path / "ch-config.d").mkdir()
    assert [warning.code for warning in load(tmp_path / "ch-config.toml").warnings] == ["no-table"]


def test_a_value_that_quoting_takes_past_the_limit_is_refused_by_name():
    [problem] = refusal({"a.b": "'" * 2**21}).problems
    assert (problem.code, problem.name) == ("limit", "a.b")


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000,
        "a = " + "{a = " * 5000,
        "a." * 5000 + "a = 1",
        "[" + "a." * 5000 + "a]",
        "a = " + "9" * 5000,
        'a = "' + "\\" * 1_000_000 + '"',
    ],
    ids=["arrays", "tables", "dotted key", "header", "number", "escapes"],
)
def test_limits_on_one_file(config, text):
    assert faults(config(text)) == [("limit", None)]


def test_limit_on_tokens(config, monkeypatch):
    monkeypatch.setattr(toml_outline, "MAX_TOKENS", 100)
    assert faults(config("a = [" + "1," * 50 + "]")) == [("limit", None)]


def test_limit_on_size_counts_the_fragments(config):
    half = "[shadow]" + " " * (toml_files.MAX_BYTES // 2)
    assert load(config(half)) == {}
    assert faults(config(half, {"a.toml": half})) == [("limit", None)]


def test_a_huge_file_is_not_read(config):
    os.truncate(config(""), 4 * 2**30)
    assert "limit of 4 MB" in str(refusal("ch-config.toml"))


def test_limit_on_fragments(config):
    path = config("[shadow]", {f"{n}.toml": "" for n in range(toml_files.MAX_FRAGMENTS)})
    assert load(path) == {}
    assert faults(config(None, {"last.toml": ""})) == [("limit", None)]


def test_pipes_devices_and_dangling_links_are_refused_unopened(config):
    path = config(CLEAN, {"a.toml": CLEAN})
    os.mkfifo("ch-config.d/b.toml")
    os.symlink("/dev/zero", "ch-config.d/c.toml")
    os.symlink("gone", "ch-config.d/d.toml")
    assert faults(path) == [("file", None)] * 3


@pytest.mark.parametrize(
    "text",
    [
        "[shadow]\nprimary_conninfo = \"password='hunter 2'\"",
        "[shadow]\napp.password = hunter2",
        "[clickhouse]\npass = hunter3",
    ],
)
def test_a_refusal_shows_no_password(config, text):
    error = refusal(config(text))
    assert len(error.problems) == 1
    assert "hunter" not in f"{error} {error!r} {error.problems}"


def test_toml_1_1_is_read_as_walshadow_reads_it(config):
    text = 'shadow = {\n  work_mem = "8MB",\n  "app.note" = "\\x41\\e",\n}\n'
    assert load(config(text))["app.note"] == "A\x1b"


def test_a_refused_line_of_another_table_does_not_show_its_value(config):
    (problem,) = refusal(config("[shadow]\n[clickhouse]\nlogin = correct horse\n")).problems
    assert (problem.line, "horse" in repr(problem)) == (3, False)
