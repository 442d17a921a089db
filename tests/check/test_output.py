import json
import re
import sys
import tracemalloc

import pytest

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.codes import CODES
from pytest_walshadow.check.formats import WIDTH, format_report
from tests.check.test_yaml import CNPG, COMPOSE
from tests.support import REPO

SECRETS = [
    ("a.conf", "app.db_password 'hunter2'\napp.db_password = 'x'"),
    ("a.conf", "archive_comman = 'AWS_SECRET_ACCESS_KEY=hunter2 wal-g wal-push %p'"),
    ("a.conf", 'archive_command = "tool --password hunter2"'),
    ("a.conf", "primary_conninfo = host=a password=hunter2"),
    ("a.conf", "work_mem = 4gb # the password is hunter2"),
    ("a.conf", "primaryConninfo = 'postgresql://u:12345/hunter2@db/x'"),
    ("a.toml", "[clickhouse]\npassword = correct hunter2"),
    ("a.yaml", CNPG % "primary_conninfo: host=a password=hunter2"),
    ("a.yaml", CNPG % "app.api_key: 4444333322"),
    ("a.yaml", CNPG % "work_mem: >\n        PGPASSWORD=hunter2 psql"),
    ("a.yaml", CNPG % "{app.key: hunter2, work_mem: 4gb, app.token: hunter2}"),
    ("a.yaml", CNPG % "app.secret: [hunter2"),
    ("a.yaml", COMPOSE % "command: -c archive_command=tool hunter2 --key hunter2"),
    ("a.yaml", COMPOSE % "command: -c app.key=hunter2 -c work_mem=4gb -c app.key=hunter2"),
    ("a.yaml", COMPOSE % "command:\n      - -c app.secret=hunter2"),
    ("a.yaml", COMPOSE % "command: -c work_mem=4gb -c app.a=${KEY:-hunter2}"),
    ("a.yaml", COMPOSE % "environment: [POSTGRES_INITDB_ARGS=-c app.key=hunter2 -c app.key=a]"),
    ("a.yaml", "pg_parameters:\n- name: primary_conninf\n  value: password=hunter2"),
    ("a.yaml", "extendedConfiguration: |\n  primary_conninfo = password=hunter2 host=a"),
    ("a.sql", "alter role a set primary_conninfo = 'password=hunter2';"),
    ("a.sql", "alter role a set app.secret = 'hunter2', 'hunter2';"),
    ("a.sql", "create role a password 'hunter2'; alter system set work_mem = 4GB;"),
    ("a.sql", "alter system set app.secret = hunter2 hunter2;"),
    ("a.sql", "alter system set primaryconninfo = 'password=hunter2';"),
]


@pytest.mark.parametrize(("name", "text"), SECRETS)
def test_no_output_shows_a_secret(cli, name, text):
    cli.write(name, text)
    styles = [f"--format={style}" for style in ("text", "json", "github", "sarif")]
    for options in [*([style] for style in styles), ["--diff"], ["--diff", styles[1]], ["--fix"]]:
        outcome = cli("check", name, "--pg=18", "--show-unchecked", *options)
        assert outcome.out + outcome.err
        assert not re.search("hunter|4444", outcome.out + outcome.err), options


@pytest.mark.parametrize(
    "line",
    ["\twork_mem\t=\t4gb", f"work_mem ={' ' * 300}4gb # {'x' * 300}", "work_mem = 4gb # 漢字"],
    ids=["tabs", "long", "wide"],
)
def test_the_caret_stands_under_the_fault(cli, line):
    lines = cli("check", cli.write("a.conf", line)).out.splitlines()
    source, carets = (each for each in lines if each[3:5] == " |")
    assert source[carets.index("^") : len(carets)] == "4gb"
    assert max(map(len, lines)) <= WIDTH


def test_what_was_not_checked_takes_one_line(cli):
    path = cli.write("a.conf", "lc_time = xx\nlc_numeric = xx")
    out = cli("check", path).out
    assert ("lc_time" in out, out.splitlines()[-1]) == (
        False,
        "2 not checked (see --show-unchecked)",
    )
    assert cli("check", path, "--show-unchecked").out.startswith(
        "a.conf:1:11: not checked: lc_time"
    )


def test_colour_is_for_terminals(cli, monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)
    path = cli.write("a.conf", "jit = x")
    plain = cli("check", path).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    coloured = cli("check", path).out
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == plain != coloured
    monkeypatch.setenv("NO_COLOR", "1")
    assert cli("check", path).out == plain


def test_a_fix_in_json_and_sarif(cli):
    path = cli.write("my db/a.conf", "\nwork_mem = 4gb")
    edit = {"file": path, "line": 2, "column": 12, "end_column": 15, "text": "'4GB'"}
    assert cli.json("check", path).problems("column", "fix") == [
        (12, {"certain": True, "edits": [edit]})
    ]
    log = json.loads(cli("check", path, "--format=sarif").out)
    (run,) = log["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    place = result["locations"][0]["physicalLocation"]
    assert (log["version"], place["artifactLocation"]) == ("2.1.0", {"uri": "my%20db/a.conf"})
    assert place["region"] == {"startLine": 2, "startColumn": 12, "endColumn": 15}
    (replacement,) = result["fixes"][0]["artifactChanges"][0]["replacements"]
    assert replacement["insertedContent"] == {"text": "'4GB'"}


def test_every_code_in_the_source_is_explained():
    calls = r"(?:Fault|Problem|\.error|\.warning|_warning|problem_at|\.note)"
    pattern = rf'{calls}\(\s*(?:[\w.]+,\s*)?"([a-z]+(?:-[a-z]+)*)",'
    packages = [REPO / "pytest_walshadow" / name for name in ("guc", "settings", "check")]
    sources = [path.read_text() for package in packages for path in package.rglob("*.py")]
    used = {code for source in sources for code in re.findall(pattern, source)}
    assert len(used) > 25
    assert used - {"error", "warning"} <= CODES.keys()


@pytest.mark.parametrize("style", ["text", "json", "github", "sarif"])
def test_a_report_is_never_whole_in_memory(cli, style):
    report = check_paths(cli.write("a.conf", "jit = off\n" * 1000), pg=18)
    length = sum(map(len, format_report(report, style)))
    tracemalloc.start()
    try:
        assert sum(map(len, format_report(report, style))) == length
        assert tracemalloc.get_traced_memory()[1] < length / 3
    finally:
        tracemalloc.stop()
