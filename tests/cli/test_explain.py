import pytest

from pytest_walshadow import guc
from pytest_walshadow.check.explanation import explain
from pytest_walshadow.cli.explain import print_explanation
from pytest_walshadow.majors import MAJORS


def test_explain_a_value(cli):
    outcome = cli("explain", "shared_buffers=4096")
    assert outcome.status == 0
    assert outcome.out.count("on PostgreSQL") == 1
    for fact in ("integer", "8kB", "128kB to ", "after a restart", "32MB"):
        assert fact in outcome.out


def test_explain_tells_majors_apart(cli):
    outcome = cli.json("explain", "log_connections=t", "--pg=17-18")
    assert outcome.status == 1
    assert [
        (facts["major"], facts["setting"]["type"], facts["verdict"]["show"])
        for facts in outcome.json["majors"]
    ] == [(17, "bool", "on"), (18, "string", None)]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["SORT_MEM"], 0, "old name of  work_mem"),
        (["work_mem = '1.5 MB'"], 0, "1536kB"),
        (["work_mem=4gb"], 1, 'did you mean "4GB"?'),
        (["work_mem="], 1, "not a number"),
        (["wrk_mem"], 1, 'did you mean "work_mem"?'),
        (["io_method"], 0, "on PostgreSQL 16-17"),
        (["io_method", "--pg=16"], 1, "no setting"),
        (["lc_time=xx"], 0, "not checked"),
        (["app.x=1"], 0, "custom"),
        (["a.b.c"], 1, "syntax error"),
        (["port"], 0, "in [shadow]  refused"),
        (["log_file_mode"], 0, "0000 to 0777"),
        (["min_wal_size=16MB"], 1, "two WAL segments"),
        (["wal_level=minimal"], 0, "by itself, wal_level = minimal needs max_wal_senders = 0"),
        (["wal_buffers=-1"], 0, "the server chooses: 4MB"),
        (["=1"], 2, ""),
        (["pg_stat_statements.track=al"], 1, "all"),
        (["bare-number"], 0, "bare-number: "),
    ],
    ids=str,
)
def test_explain(cli, arguments, status, said):
    outcome = cli("explain", *arguments)
    assert outcome.status == status
    assert said in outcome.out


@pytest.mark.parametrize("style", ["text", "json"])
@pytest.mark.parametrize("name", ["primary_conninfo", "work_mem", "app.password", "nothing"])
def test_explain_shows_no_password(cli, name, style):
    assert "hunter" not in cli("explain", f"{name}=password='my hunter'", "--format", style).out


def test_every_setting_can_be_explained(capsys):
    names = {name for major in MAJORS for name in guc.catalog(major).settings}
    for name in names:
        print_explanation(explain(name, [m for m in MAJORS if guc.catalog(m).find(name)]), "text")
    assert capsys.readouterr().out.count("takes effect") >= len(names)
