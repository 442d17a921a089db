import pytest

from pytest_walshadow import guc
from pytest_walshadow.cli.explanation import explain, print_explanation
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


def listed(outcome):
    return outcome.problems("kind", "name", section="changes")


def test_diff(cli):
    changes = listed(cli.json("diff", 16, "REL_19"))
    for change in [
        ("added", "io_method"),
        ("removed", "db_user_namespace"),
        ("renamed", "ssl_ecdh_curve"),
        ("retyped", "log_connections"),
        ("default", "jit"),
        ("range", "maintenance_work_mem"),
        ("context", "autovacuum_max_workers"),
    ]:
        assert change in changes
    assert not {"server_version", "wal_compression", "work_mem"} & {name for _, name in changes}
    assert ("removed", "io_method") in listed(cli.json("diff", 19, 16))
    assert listed(cli.json("diff", 18, 18)) == []


@pytest.mark.parametrize("header", ["", "[shadow]"])
def test_diff_with_a_file(cli, header):
    text = f"{header}\ndb_user_namespace = false\nJIT = true\nstandard_conforming_strings = false"
    outcome = cli.json("diff", 16, 19, cli.write("file", text))
    changes = listed(outcome)
    assert [change for change in changes if change[0] != "default"] == [
        ("refused", "standard_conforming_strings"),
        ("removed", "db_user_namespace"),
    ]
    assert ("default", "log_lock_waits") in changes
    assert ("default", "jit") not in changes
    assert (("default", "max_locks_per_transaction") in changes) == (not header)
    assert "(file:2)" in cli("diff", 16, 19, "file").out


def test_diff_refuses_a_file_that_it_cannot_read_in_full(cli):
    outcome = cli("diff", 16, 19, cli.write("a.conf", "db_user_namespace = off;"))
    assert outcome.status == 1
    assert "a.conf:1" in outcome.err


@pytest.mark.parametrize("arguments", [[15, 19], ["16-17", 19], [16], [16, 19, "gone"]], ids=str)
def test_a_wrong_diff(cli, arguments):
    assert cli("diff", *arguments).status == 2
