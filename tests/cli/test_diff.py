from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from tests.support import eventually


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


def test_an_upgrade_also_lists_what_was_removed_before_the_old_major(cli):
    text = "wal_keep_segments = 64\nlog_statement = mods\nio_method = sync\napp.x = 1"
    outcome = cli.json("diff", 16, 19, cli.write("a.conf", text))
    earlier = [name for kind, name in listed(outcome) if kind == "refused-earlier"]
    assert earlier == ["log_statement", "wal_keep_segments"]
    assert "wal_keep_size" in cli("diff", 16, 19, "a.conf").out


def effects(outcome):
    return outcome.problems("name", "effect", "old", "new", section="changes")


OLD = "shared_buffers = 1GB\nwork_mem = 8MB\nlog_statement = ddl\n"


def test_two_files(cli):
    cli.write("old.conf", OLD)
    cli.write("new.conf", "shared_buffers = '1024 MB'\nSORT_MEM = 16MB\n")
    assert effects(cli.json("diff", "old.conf", "new.conf")) == [
        ("log_statement", "reload", "ddl", "none"),
        ("work_mem", "reload", "8MB", "16MB"),
    ]
    outcome = cli("diff", "old.conf", "new.conf", "--fail-on=restart")
    assert (outcome.status, "a reload is enough" in outcome.out) == (0, True)
    assert "nothing changes" in cli("diff", "old.conf", "old.conf").out


def test_a_restart_fails_only_on_request(cli):
    files = cli.write("old.conf", OLD), cli.write("new.conf", OLD.replace("1GB", "2GB"))
    assert "a restart is needed" in cli("diff", *files).out
    assert [cli("diff", *files, *more).status for more in ((), ["--fail-on=restart"])] == [0, 1]


@pytest.mark.parametrize("line", ["work_mem = 4gb", "wrok_mem = 1", "a = ", "min_wal_size = 2MB"])
def test_a_new_file_that_would_not_start_fails_and_its_repair_does_not(cli, line):
    good, bad = cli.write("good.conf", OLD), cli.write("bad.conf", OLD + line)
    outcome = cli("diff", good, bad)
    assert (outcome.status, "bad.conf:4" in outcome.out) == (1, True)
    assert cli("diff", bad, good).status == 0


def test_a_changed_argument_needs_a_restart_whatever_its_context(cli):
    compose = "services:\n  db:\n    image: postgres:17\n    command: -c work_mem={}\n"
    files = (cli.write(f"{size}.yaml", compose.format(size)) for size in ("8MB", "9MB"))
    outcome = cli.json("diff", *files)
    assert (outcome.json["major"], effects(outcome)) == (
        17,
        [("work_mem", "restart", "8MB", "9MB")],
    )


def test_two_shadow_tables(cli):
    files = (cli.write(f"{n}.toml", f'[shadow]\nwork_mem = "{n}MB"') for n in (8, 9))
    assert effects(cli.json("diff", *files)) == [("work_mem", "reload", "8MB", "9MB")]


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_changed_secret_is_listed_but_not_shown(cli, style):
    files = (cli.write(f"{n}.conf", f"primary_conninfo = 'password=hunter{n}'") for n in (1, 2))
    out = cli("diff", *files, "--format", style).out
    assert ("primary_conninfo" in out, "hunter" in out) == (True, False)


def settings_of(node):
    return dict(node.sql("select name, pg_catalog.current_setting(name) from pg_settings"))


def reload(node):
    [(before,)] = node.sql("select pg_conf_load_time()")
    node.sql("select pg_reload_conf()")
    eventually(lambda: node.sql("select pg_conf_load_time()") != [(before,)])


@pytest.mark.shadow(
    source={
        "work_mem": "8MB",
        "log_statement": "ddl",
        "tcp_keepalives_idle": 77,
        "log_file_mode": "0640",
        "wal_buffers": -1,
        "random_page_cost": "1.23456789",
        "app.note": "it's",
    }
)
def test_a_server_does_what_the_comparison_says(cli, shadow_source):
    node = shadow_source
    same = cli.json("diff", cli.write("same.conf", node.conf), "--server", node.dsn)
    assert (same.status, effects(same)) == (0, [])

    text = node.conf.replace("log_statement", "#") + "work_mem = 9MB\nshared_buffers = 16MB\n"
    said = effects(cli.json("diff", cli.write("new.conf", text), "--server", node.dsn))
    before = settings_of(node)
    Path(node.data_dir, "postgresql.conf").write_text(text)
    for effect, act in (("reload", reload), ("restart", lambda node: node.restart())):
        act(node)
        now = settings_of(node)
        changed = {
            name for name in now if now[name] != before[name] and "shared_memory" not in name
        }
        assert {(name, effect, before[name], now[name]) for name in changed} == {
            change for change in said if change[1] == effect
        }
        before = now


def test_alter_system_outlasts_the_file(cli, shadow_source):
    node = shadow_source
    node.sql("alter system set work_mem = '7MB'")
    node.sql("alter system set temp_buffers = '7MB'")
    reload(node)
    outcome = cli.json(
        "diff", cli.write("a.conf", node.conf + "work_mem=9MB"), "--server", node.dsn
    )
    assert effects(outcome) == [("work_mem", "overridden", "7MB", "9MB")]


def test_what_a_role_cannot_see_is_not_called_unchanged(cli, shadow_source):
    node = shadow_source
    node.sql("create role app login")
    node.sql("alter role app set work_mem = '9MB'")
    cli.write("a.conf", node.conf + "work_mem = 9MB\nshared_preload_libraries = auto_explain")
    dsn = make_conninfo(node.dsn, user="app")
    outcome = cli.json("diff", "a.conf", "--server", dsn, "--fail-on=restart")
    assert outcome.status == 1
    assert ("shared_preload_libraries", "unknown", "?", "auto_explain") in effects(outcome)
    assert ("work_mem", "reload", "?", "9MB") in effects(outcome)
    assert "pg_read_all_settings" in outcome.json["notes"][0]


@pytest.mark.parametrize(
    "dsn",
    ["host={} password=hunter", "password=my hunter", "postgresql://me:a@hunter@%2Fnowhere/db"],
)
def test_a_server_that_cannot_be_reached(cli, tmp_path, dsn):
    outcome = cli("diff", cli.write("a.conf", OLD), "--server", dsn.format(tmp_path))
    assert (outcome.status, "hunter" in outcome.err) == (2, False)
