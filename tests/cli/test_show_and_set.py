import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_walshadow.check.values import ProblemsError, change_settings
from pytest_walshadow.majors import Version

MAIN = "# tuned\nwork_mem = 8MB  # why\ninclude_dir 'conf.d'\nlog_statement = all\n"


@pytest.fixture
def conf(cli):
    cli.write("conf.d/a.conf", "shared_buffers = 4096\nlog_statement = ddl\napp.api_key = hunter\n")
    cli.write("postgresql.auto.conf", "max_connections = 50\n")
    return cli.write("postgresql.conf", MAIN)


def listed(outcome):
    return outcome.problems("name", "value", "file", "line", section="settings")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*.conf")}


def test_show(cli, conf):
    assert listed(cli.json("show", conf)) == [
        ("app.api_key", "********", "conf.d/a.conf", 3),
        ("log_statement", "all", "postgresql.conf", 4),
        ("max_connections", "50", "postgresql.auto.conf", 1),
        ("shared_buffers", "32MB", "conf.d/a.conf", 1),
        ("work_mem", "8MB", "postgresql.conf", 2),
    ]
    assert cli("show", conf, "SORT_MEM", "fsync").out.split("\n")[:2] == [
        "work_mem = 8MB  # postgresql.conf:2",
        "fsync = on      # default",
    ]


def test_show_refuses_an_unknown_name(cli, conf):
    outcome = cli("show", conf, "wrok_mem")
    assert (outcome.status, '"work_mem"' in outcome.err) == (1, True)


def test_show_says_that_a_file_would_not_start(cli):
    outcome = cli("show", cli.write("a.conf", "work_mem = 4gb\njit = off"))
    assert (outcome.status, "jit = off" in outcome.out, "a.conf:1" in outcome.err) == (
        1,
        True,
        True,
    )


def test_set_and_unset(cli, conf):
    os.chmod(conf, 0o640)
    outcome = cli("set", conf, "work_mem=16MB", "max_connections=60", "app.note=it's C:\\temp")
    assert (outcome.status, "a restart is needed" in outcome.out) == (0, True)
    assert Path(conf).read_text().startswith("# tuned\nwork_mem = '16MB'  # why\n")
    assert os.stat(conf).st_mode & 0o777 == 0o640
    assert cli("unset", conf, "log_statement").status == 0
    names = ("work_mem", "max_connections", "app.note", "log_statement")
    values = [value for _, value, *_ in listed(cli.json("show", conf, *names))]
    assert values == ["16MB", "60", "it's C:\\temp", "none"]
    assert "nothing changes" in cli("unset", conf, "log_statement").out


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["set", "postgresql.conf", "jit=off", "work_mem=4gb"], 1, '"4GB"'),
        (["set", "postgresql.conf", "wrok_mem=1MB"], 1, '"work_mem"'),
        (["set", "postgresql.conf", "wal_level=minimal"], 1, "max_wal_senders"),
        (["set", "postgresql.conf", "io_method=sync", "--pg=16"], 1, "io_method"),
        (["set", "postgresql.conf", "a.b.c=1"], 1, "a.b.c"),
        (["set", "postgresql.conf", "work_mem=1MB", "sort_mem=2MB"], 1, "twice"),
        (["set", "conf.d/a.conf", "log_statement=mod"], 1, "postgresql.conf:4"),
        (["unset", "conf.d/a.conf", "work_mem"], 1, "postgresql.conf:2"),
        (["unset", "postgresql.conf", "wrok_mem"], 1, '"work_mem"'),
        (["set", "postgresql.conf", "work_mem", "1MB"], 2, "NAME=VALUE"),
        (["unset", "postgresql.conf", "work_mem=1MB"], 2, "no value"),
        (["set", "gone.conf", "work_mem=1MB"], 2, "gone.conf"),
    ],
    ids=str,
)
def test_a_refused_edit_changes_nothing(cli, conf, arguments, status, said):
    before = contents()
    outcome = cli(*arguments)
    assert (outcome.status, said in outcome.err) == (status, True), outcome.err
    assert contents() == before


def test_a_broken_line_can_be_put_right(cli):
    path = cli.write("a.conf", "work_mem = 4gb\nwal_keep_segments = 4\njit = maybe\n")
    assert cli("set", path, "work_mem=4GB").status == 0
    assert cli("unset", path, "wal_keep_segments", "jit").status == 0
    assert cli("check", path).status == 0


def test_only_a_conf_is_edited(cli):
    assert cli("set", cli.write("ch-config.toml", "[shadow]"), "jit=off").status == 2


def test_set_prints_no_secret(cli, conf):
    for name in ("app.api_key", "work_mem", "archive_comand"):
        outcome = cli("set", conf, f"{name}=TOKEN=hunter2")
        assert "hunter" not in outcome.out + outcome.err


def test_set_gives_the_note_of_the_new_value_only(cli):
    conf = cli.write("postgresql.conf", "listen_addresses = '192.0.2.1'\n")
    assert cli.json("set", conf, "listen_addresses=*").json["changes"][0]["note"] is None
    [change] = cli.json("set", conf, "listen_addresses=192.0.2.2").json["changes"]
    assert "must have" in change["note"]


def test_of_two_sets_at_once_that_conflict_one_is_refused(cli):
    conf = cli.write("postgresql.conf", "# line\n" * 900)

    def succeeds(values):
        with suppress(ProblemsError):
            return bool(change_settings(conf, values, [], Version(18)))
        return False

    with ThreadPoolExecutor() as pool:
        done = pool.map(succeeds, [{"max_connections": "10"}, {"reserved_connections": "20"}])
    assert sorted(done) == [False, True]
    assert cli("show", conf).status == 0
