import os
import re
import subprocess
import sys

import pytest
import yaml

from pytest_walshadow import guc
from pytest_walshadow.majors import MAJORS
from tests.support import REPO

ALL = list(MAJORS)
FORMATS = ["text", "json", "github", "sarif"]


def test_a_clean_file(cli):
    outcome = cli("check", cli.write("postgresql.conf", "work_mem = 8MB"), "--pg=16,18-19")
    releases = ", ".join(guc.catalog(major).release for major in (16, 18, 19))
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.splitlines() == [
        "Checked postgresql.conf: ok on PostgreSQL 16,18-19",
        f"The rules are those of PostgreSQL {releases}",
    ]


def test_a_problem_in_compiler_style(cli):
    outcome = cli("check", cli.write("a.conf", "\nwork_mem = 4gb  # sorts"), "--pg=16-17")
    assert outcome.status == 1
    lines = outcome.out.splitlines()
    assert lines[0].startswith('a.conf:2:12: error: [invalid-value] work_mem cannot be "4gb"')
    assert lines[2:7] == [
        "  2 | work_mem = 4gb  # sorts",
        "    |            ^^^",
        '    fix: did you mean "4GB"? (--fix does this)',
        "",
        "Checked a.conf: refused on PostgreSQL 16-17",
    ]
    assert lines[-1] == "1 error, 0 warnings; --fix puts 1 right"


def test_every_problem_once_with_its_majors(cli):
    text = (
        "jit = off;\nwrk_mem = 1MB\ndb_user_namespace = off\nmin_wal_size = 2MB\nlock_timeout = 3"
    )
    outcome = cli.json("check", cli.write("a.conf", text), "a.conf")
    assert (outcome.json["format"], outcome.json["ok"]) == (1, False)
    assert outcome.problems("line", "severity", "code", "majors") == [
        (1, "error", "syntax", ALL),
        (2, "error", "unknown-setting", ALL),
        (3, "error", "unknown-setting", ALL[1:]),
        (4, "error", "out-of-range", ALL),
        (5, "warning", "bare-number", ALL),
    ]


def test_warnings_and_facts_of_the_host_do_not_fail(cli):
    outcome = cli.json("check", cli.write("a.conf", "work_mem = 4096\nlc_time = xx_XX"))
    assert outcome.status == 0
    assert outcome.problems("file", "line", "name", section="not_checked") == [
        ("a.conf", 2, "lc_time")
    ]


def test_a_data_directory_brings_its_major_includes_and_auto_conf(cli):
    cli.write("data/PG_VERSION", "17\n")
    cli.write("data/postgresql.conf", "work_mem = 1MB\ninclude_dir 'conf.d'")
    cli.write("data/conf.d/a.conf", "jit = maybe")
    cli.write("data/postgresql.auto.conf", "work_mem = '2MB'")
    assert cli.json("check", "data").problems("file", "code", "majors") == [
        ("data/postgresql.conf", "overridden", [17]),
        ("data/conf.d/a.conf", "invalid-value", [17]),
    ]


@pytest.mark.parametrize(
    "named", [["."], ["ch-config.d/a.toml", "ch-config.toml"], ["ch-config.d"]]
)
def test_a_config_is_checked_whole_and_once(cli, named):
    cli.write("ch-config.toml", '[shadow]\nport = 1\nwork_mem = 4096\nlc_time = "xx"')
    cli.write("ch-config.d/a.toml", '[shadow]\nio_method = "sync"')
    outcome = cli.json("check", *named)
    assert len(outcome.json["inputs"]) == len(outcome.json["not_checked"]) == 1
    assert outcome.problems("line", "code", "majors") == [
        (2, "owned", ALL),
        (3, "bare-number", ALL),
        (2, "unknown-setting", [16, 17]),
    ]


def test_policy_and_unknown_names(cli):
    toml = cli.write("a.toml", "[shadow]\nShared_Buffers = 4096\nfork_size = 1")
    conf = cli.write("a.conf", "fork_size = 1")
    assert cli("check", toml, "--policy=postgres").status == 1
    assert cli("check", toml, "--allow-unknown").status == 1
    outcome = cli.json("check", toml, conf, "--policy=postgres", "--allow-unknown")
    assert outcome.status == 0
    assert outcome.problems("name", section="not_checked") == [("fork_size",)] * 2


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("jit = maybe", "invalid-value"),
        ("[main]\nmax_connections = 100", "syntax"),
        ("\ufeff[shadow]\nport = 1", "owned"),
        ("[Shadow]\njit = true", "table"),
    ],
)
def test_the_kind_of_input_is_told_from_its_content(cli, text, code):
    for arguments in ([], ["-"]):
        assert cli.json("check", *arguments, stdin=text).problems("file", "code") == [
            ("<stdin>", code)
        ]
    assert cli.json("check", cli.write("settings.txt", text)).problems("code") == [(code,)]


def test_type_overrules_the_name(cli):
    assert cli("check", "--type=toml", cli.write("a.conf", "[shadow]")).status == 0


@pytest.mark.parametrize(
    "arguments",
    [[], ["gone.conf"], ["gone.toml"], ["a.conf", "--pg=15"], ["a.conf", "--primary=gone"]],
    ids=str,
)
def test_a_wrong_call(cli, arguments):
    cli.write("a.conf", "")
    outcome = cli("check", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert "walshadow-conf" in outcome.err


@pytest.mark.parametrize("name", ["a.conf", "a.toml"])
def test_past_a_limit_there_is_no_verdict(cli, name):
    os.truncate(cli.write(name, ""), 4 * 2**30)
    outcome = cli("check", name)
    assert outcome.status == 1
    assert "[limit]" in outcome.out
    assert "no verdict" in outcome.out


@pytest.mark.parametrize(
    ("standby", "primary", "names"),
    [
        ("max_connections = 100", "max_connections = 100", []),
        ("", "max_connections = 101\nmax_wal_senders = 11", ["max_connections", "max_wal_senders"]),
        ("max_connections = 0x20\njit = maybe", "max_connections = 33", ["max_connections", "jit"]),
        ("hot_standby = off", "max_connections = 101", []),
        ("", "wal_level = minimal\nmax_wal_senders = 0", ["wal_level"]),
        ("", "max_connections = many", ["max_connections"]),
        ("[shadow]\nreserved_connections = 50", "max_connections = 54", []),
        ("[shadow]\nreserved_connections = 50", "max_connections = 53", ["max_connections"]),
    ],
)
def test_the_floor(cli, standby, primary, names):
    outcome = cli.json("check", cli.write("standby", standby), "--primary", cli.write("p", primary))
    assert outcome.problems("name") == [(name,) for name in names]
    assert outcome.status == bool(names)


@pytest.mark.parametrize("style", FORMATS)
@pytest.mark.parametrize(
    "text",
    [
        "primary_conninfo = 'password=hunter2'\nprimary_conninfo = ''",
        "primary_conninfo = 'host=a password='hunter 2hunter''",
        "primary_conninfo = host=a password=hunter2",
        "primary_conninfo = postgresql://me:hunter2@db/x",
        'primary_conninfo = "postgresql://db/x?password=hunter2"',
        "primary_conninfo = 'host=a\n  password=hunter2'",
        "primary_conninfo = 'password=hunter\\qhunter'",
        "primary_conninf = 'password=''my hunter'''",
        "work_mem = 'password=hunter2'",
        "work_mem = '1 password=''my\\nhunter'''",
        "app.password = hunter two",
        "[shadow]\nprimary_conninfo = \"password='my hunter'\"",
        "[shadow]\napp.dsn = postgresql://me:hunter2@db/x",
        '[shadow]\n"password=hunter2" = 1',
    ],
)
def test_no_password_is_shown(cli, text, style):
    outcome = cli("check", "--format", style, stdin=text)
    assert "********" in outcome.out
    assert "hunter" not in outcome.out + outcome.err


@pytest.mark.parametrize("style", FORMATS)
def test_a_users_text_stays_text(cli, style):
    name = cli.write("a,b\n::stop.conf", b"work_mem = '\x1b[2J\r::error::%0A\xe9\xe2\x80\xae'")
    out = cli("check", name, "--format", style).out
    assert out.replace("\n", "").isprintable()
    assert "<0xE9>" in out
    assert sum(line.startswith("::") for line in out.splitlines()) == (style == "github")


def test_a_report_grows_with_its_input_even_on_one_line(cli):
    def size(keys):
        table = ", ".join(f"a.b.c{number} = 1" for number in range(keys))
        return len(cli.json("check", "--pg=18", stdin=f"shadow = {{{table}}}").out)

    assert size(2000) < 11 * size(200)


def test_a_github_annotation(cli):
    out = cli("check", cli.write("a,b.conf", "jit = '5%'"), "--format=github", "--pg=16,18").out
    properties = (
        "file=a%2Cb.conf,line=1,title=invalid-value (PostgreSQL 16%2C18),col=7,endColumn=11"
    )
    assert out.startswith(f"::error {properties}::jit cannot be")
    assert "%0A| jit = '5%25'%0Afix: " in out


def test_check_imports_nothing_heavy(cli):
    files = [cli.write("a.conf", "wrk_mem = 1"), cli.write("a.toml", "[shadow]\nwrk_mem = 1")]
    script = "import sys; from pytest_walshadow.cli import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "check", *files]
    loaded = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.split()
    assert "tomli" in loaded
    assert not {"yaml", "sqlglot", "rich", "psycopg", "pytest", "hypothesis", "psutil"} & set(
        loaded
    )


def test_a_valid_conf_is_checked_without_the_slow_standard_modules(cli):
    script = "import sys; from pytest_walshadow.cli import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "check", cli.write("postgresql.conf", "jit = off")]
    loaded = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.split()
    assert "pytest_walshadow.check.checker" in loaded
    assert not {"decimal", "difflib", "dataclasses"} & set(loaded)


def test_a_shells_process_substitution_is_read(cli):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write("work_mem = 4gb")
        pipe.close()
        outcome = cli.json("check", f"/dev/fd/{reading}")
    assert outcome.problems("code", "file") == [("invalid-value", f"/dev/fd/{reading}")]


@pytest.mark.parametrize("primary", ["-", "a.toml"])
def test_what_cannot_be_a_primary(cli, primary):
    cli.write("a.toml", "")
    assert cli("check", "--primary", primary, "-", stdin="jit = off").status == 2


def test_closed_streams_and_an_ascii_terminal(cli):
    def run(arguments):
        command = f'"$0" -c "from pytest_walshadow.cli import main; exit(main())" {arguments}'
        return subprocess.run(
            ["sh", "-c", command, sys.executable],
            capture_output=True,
            timeout=60,
            env={**os.environ, "PYTHONIOENCODING": "ascii"},
        )

    cli.write("a.toml", "[shadow]\nwal_buffers = 64")
    assert b"64 x 8kB" in run("check a.toml").stdout
    assert run("render a.toml 2>&-").stdout.startswith(b"# Rewritten")  # not the warning
    closed = run("check a.toml >&-")
    assert (closed.returncode, closed.stderr) == (0, b"")


def test_the_pre_commit_hooks(cli, monkeypatch):
    hook, whole = yaml.safe_load((REPO / ".pre-commit-hooks.yaml").read_text())
    files = {
        "db/postgresql.conf": "include_dir 'conf.d'",
        "db/conf.d/a.conf": "jit = off",
        "y/ch-config.toml": "",
        "x/ch-config.d/a.toml": "",
        "docker-compose.yml": "services: {web: {image: nginx}}",
        "nginx/conf.d/default.conf": "server {\n  listen 80;\n  root /srv;\n}",
        "pg_hba.conf": "",
        "a.toml": "",
    }
    for name, text in files.items():
        cli.write(name, text)
    chosen = [name for name in files if re.search(hook["files"], name)]
    assert chosen == list(files)[:-2]
    monkeypatch.setenv("PRE_COMMIT", "1")
    for names in (chosen, chosen[-2:]):
        assert cli(*hook["entry"].split()[1:], *names).status == 0
    cli.write("db/conf.d/a.conf", "jit = maybe")
    assert cli(*hook["entry"].split()[1:], "db/conf.d/a.conf").status == 1
    assert cli(*whole["entry"].split()[1:]).status == 1
