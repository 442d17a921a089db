"""What every node offers. Everything in this directory runs on both back ends."""

import signal

import psycopg
import pytest

from pytest_walshadow import LSN, ServerError, SettingsError, SetupError, WaitTimeout
from pytest_walshadow.nodes.server import cluster_of
from tests.nodes.support import any_major


@pytest.mark.shadow({"shared_buffers": "64MB", "app.note": "it's C:\\temp"})
def test_a_shadow_streams_from_its_source(shadow, shadow_source, shadow_version):
    assert shadow.source is shadow_source
    assert shadow_source.sql("select state from pg_stat_replication") == [("streaming",)]
    shadow.source.sql("create table t as select 1 as n")
    shadow.catch_up()
    assert shadow.sql("select n, pg_is_in_recovery() from t") == [(1, True)]
    assert shadow.show("app.note") == "it's C:\\temp"
    assert shadow.show("shared_buffers") == "64MB"
    assert int(shadow.show("server_version_num")) // 10000 == shadow_version
    assert "app.note = 'it''s C:\\\\temp'\n" in shadow.conf
    assert "listen_addresses = ''\n" in shadow.conf
    assert "entering standby mode" in shadow.log
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        shadow.sql("insert into t values (2)")
    with psycopg.connect(shadow.dsn) as connection:
        assert connection.execute("select n from t").fetchall() == [(1,)]


@any_major
def test_sql_takes_parameters_and_several_statements(shadow_source):
    assert shadow_source.sql("create table t (s text); select '100%'") == [("100%",)]
    assert shadow_source.sql("insert into t values (%s)", ["'; drop table t; --"]) == []
    assert shadow_source.sql("select s from t") == [("'; drop table t; --",)]
    shadow_source.sql("begin; insert into t values ('unfinished')")
    assert shadow_source.sql("select count(*) from t") == [(2,)]
    assert shadow_source.sql("create database other") == []
    with shadow_source.connect(dbname="other") as connection:
        assert connection.execute("select to_regclass('t')").fetchall() == [(None,)]
    with pytest.raises(psycopg.errors.UndefinedObject):
        shadow_source.show("port; select 1")


@any_major
def test_pairs_share_nothing(shadow_factory):
    with shadow_factory({"work_mem": "5MB"}) as first, shadow_factory() as second:
        first.source.sql("create table t (); create role visitor")
        first.source.sql("alter system set work_mem = '6MB'")
        assert second.source.sql("select to_regclass('t'), to_regrole('visitor')") == [(None, None)]
        assert (first.show("work_mem"), second.show("work_mem")) == ("5MB", "4MB")
        assert second.show("shared_buffers") == "256MB"
    assert first.pid is None
    with pytest.raises(ServerError, match="was removed"):
        first.sql("select 1")
    with pytest.raises(ServerError, match="was removed"):
        first.source.start()
    with shadow_factory() as third:
        assert third.source.sql("select to_regclass('t'), to_regrole('visitor')") == [(None, None)]
        assert third.source.show("work_mem") == "4MB"


@any_major
def test_stop_start_and_restart(shadow):
    for node in (shadow, shadow.source):
        first_pid = node.pid
        node.start()
        assert node.pid == first_pid
        node.stop()
        node.stop()
        assert node.pid is None
        with pytest.raises(psycopg.OperationalError, match=r"not running(.|\n)*is shut down"):
            node.sql("select 1")
        node.start()
        node.restart()
        assert node.pid not in (None, first_pid)
    shadow.source.sql("create table t as select 1 as n")
    shadow.catch_up()
    assert shadow.sql("table t") == [(1,)]


@any_major
def test_start_does_not_adopt_a_dying_server(shadow):
    cluster_of(shadow).signal(signal.SIGKILL)
    shadow.start()
    assert shadow.sql("select 1") == [(1,)]


@any_major
def test_a_blocked_query_ends_with_a_diagnosis(shadow_source):
    shadow_source.sql("create table t ()")
    shadow_source.connect().execute("lock table t")
    with pytest.raises(WaitTimeout, match=r"waited 0.2 s for the source .* 'table t'"):
        shadow_source.sql("table t", timeout=0.2)


@any_major
def test_a_failed_start_carries_the_log(shadow_factory):
    with (
        pytest.raises(ServerError, match=r"the shadow .* did not start(.|\n)*no_SUCH"),
        shadow_factory({"lc_time": "no_SUCH"}),
    ):
        pass


@any_major
def test_a_surprising_setting_is_a_warning(shadow_factory):
    with pytest.warns(pytest.PytestWarning, match="4MB"), shadow_factory({"work_mem": 4096}):
        pass


@any_major
def test_bad_settings_start_nothing(shadow_factory):
    with pytest.raises(SettingsError, match="4GB"), shadow_factory({"shared_buffers": "4gb"}):
        pass
    with pytest.raises(SetupError, match="port cannot be set"), shadow_factory(source={"PORT": 1}):
        pass


HOSTILE = {
    "default_transaction_isolation": "serializable",
    "statement_timeout": "1ms",
    "idle_session_timeout": "1ms",
    "logging_collector": True,
}


@pytest.mark.filterwarnings("ignore:shadow settings")
@pytest.mark.shadow(HOSTILE, source={"synchronous_standby_names": "nobody"})
def test_the_conf_under_test_cannot_disable_our_own_queries(shadow):
    shadow.source.sql("set synchronous_commit = off; create table t ()")
    shadow.catch_up()
    assert shadow.apply(dict.fromkeys(HOSTILE.keys() - {"logging_collector"})) == "reload"
    assert shadow.sql("select count(*) from t") == [(0,)]
    assert "ready to accept read-only connections" in shadow.log


@any_major
def test_files_the_log_and_polling(shadow_source):
    node = shadow_source
    node.write_file("conf.d/extra.conf", "work_mem = '5MB'  # é\n")
    node.write_file("postgresql.conf", node.conf + "include_dir = 'conf.d'\n")
    node.write_file(node.shared_dir / "raw", b"\xff\0")
    assert node.read_file("conf.d/extra.conf").endswith("é\n")
    assert node.read_file(node.shared_dir / "raw").encode(errors="surrogateescape") == b"\xff\0"
    node.reload()
    offset = node.wait_for_log('"work_mem" changed to "5MB"$')
    assert node.log[:offset].endswith('"5MB"')
    with pytest.raises(WaitTimeout, match=r"to log 'changed' after offset(.|\n)*changed to"):
        node.wait_for_log("changed", offset, timeout=0)
    with pytest.raises(WaitTimeout, match=r"with '6MB'\nit gave \[\('5MB',\)\]"):
        node.poll_query_until("show work_mem", "6MB", timeout=0)
    with pytest.raises(WaitTimeout, match='it failed: relation "absent" does not exist'):
        node.poll_query_until("table absent", timeout=0)
    with pytest.raises(SetupError, match="has no file"):
        node.read_file("absent")
    node.restart("immediate")
    node.wait_for_log("automatic recovery in progress", offset)
    assert node.standby().show("work_mem") == "5MB"
    node.write_file("conf.d/extra.conf", "no_such_setting = 1\n")
    with pytest.raises(ServerError, match=r"extra.conf:1: no_such_setting: unrecognized"):
        node.reload()


@any_major
def test_apply_on_any_node(shadow_source):
    node = shadow_source
    node.sql("alter system set work_mem = '5MB'")
    assert node.apply({"SORT_MEM": "6MB", "app.note": "it's\n"}) == "reload"
    assert node.apply({"shared_buffers": "32MB", "app.note": None}) == "restart"
    conf = node.conf
    for refused in ({"work_mem": "4gb"}, {"no_such_setting": 1}, {"shared_buffers": "1kB"}):
        with pytest.raises(ServerError, match="previous settings are back"):
            node.apply(refused)
        assert (node.conf, node.show("work_mem")) == (conf, "6MB")
    assert "app.note" not in conf


@any_major
def test_the_plugin_leaves_no_session_behind(shadow):
    shadow.catch_up()
    for node in (shadow, shadow.source):
        others = "backend_type = 'client backend' and pid <> pg_backend_pid()"
        node.poll_query_until(f"select count(*) from pg_stat_activity where {others}", 0)


@any_major
@pytest.mark.shadow(disk=True, initdb=["--encoding=LATIN1"])
def test_nodes_on_a_disk_with_their_own_initdb(shadow):
    for node in (shadow.source, shadow, shadow.standby()):
        assert node.show("server_encoding") == "LATIN1"
        assert "tmpfs" not in node.run("sh", "-c", "df .").stdout
        assert not node.data_dir.is_relative_to("/dev/shm")


def test_positions_compare_as_numbers():
    assert LSN("0/FF") < "0/100" <= LSN("0/00000100") < LSN("1/0")
    assert max(LSN("A/0"), LSN("10/0")) == "10/0"
    assert LSN("1/10") - "0/FFFFFFFF" == 17
    assert LSN("0/0100") == "0/100"


def test_a_node_has_the_settings_of_plain_initdb_but_for_those_in_the_manual(shadow_source):
    settings = "select name, setting from pg_settings"
    plain = shadow_source.shared_dir / "plain"
    shadow_source.run("initdb", "-NkUpostgres", "-EUTF8", "--locale=C", "-D", plain)
    script = f"copy ({settings}) to '{plain}/settings' with (null '')"
    shadow_source.run("postgres", "--single", "-F", "-D", plain, "postgres", input=script)
    shadow_source.stop()
    ours = script.replace(f"{plain}/settings", f"{shadow_source.data_dir}/settings")
    shadow_source.run("postgres", "--single", "postgres", input=ours)
    lines = [
        shadow_source.read_file(name).splitlines() for name in (plain / "settings", "settings")
    ]
    differing = {line.split("\t")[0] for line in {*lines[0]} ^ {*lines[1]}}
    places = {"port", "listen_addresses", "unix_socket_directories", "data_directory"}
    listed = {"wal_keep_size", "max_wal_size"}
    listed |= {"wal_writer_flush_after"} if shadow_source.version == 16 else set()
    assert len(lines[0]) > 300
    assert {name for name in differing - places if not name.endswith("_file")} == listed


@any_major
def test_a_reload_says_which_file_it_refuses(shadow_source):
    for name, broken in [("pg_hba.conf", "local all\n"), ("pg_ident.conf", "map only\n")]:
        sound = shadow_source.read_file(name)
        shadow_source.write_file(name, broken + sound)
        with pytest.raises(ServerError, match=f"{name}:1: "):
            shadow_source.reload()
        shadow_source.write_file(
            name, sound + "hostssl all all 127.0.0.1/32 reject\n" * ("hba" in name)
        )
        shadow_source.reload()


@any_major
def test_the_log_is_followed_to_any_destination_and_through_rotations(node_factory):
    settings = {"logging_collector": True, "log_destination": "jsonlog", "log_filename": "a.log"}
    with node_factory(settings) as node:
        node.wait_for_log("ready to accept connections")
        for name in "bc":
            node.sql(f"alter system set log_filename = '{name}.log'")
            node.sql("select pg_reload_conf()")
            node.poll_query_until("select pg_current_logfile()", f"log/{name}.json")
            node.sql(f"do $$ begin raise log 'in {name}'; end $$")
        node.wait_for_log('"in b"(.|\n)*"in c"')


@any_major
def test_a_twin_equals_a_base_backup(shadow_source):
    shadow_source.sql("create table t as select 1 as n; create unlogged table u as table t")
    shadow_source.write_file("pg_ident.conf", "map a b\n")
    twin = shadow_source.standby()
    shadow_source.write_file("own", "")
    plain = shadow_source.standby()
    assert ["backup_label.old" in node.list_dir() for node in (twin, plain)] == [False, True]
    seen = []
    for node in (twin, plain):
        node.catch_up()
        node.promote()
        dump = node.run("pg_dumpall").stdout.splitlines()
        settings = node.sql("select name, setting from pg_settings where setting !~ '/|^5\\d{3}$'")
        kept = [line for line in dump if "restrict" not in line]
        seen.append((kept, settings, node.read_file("pg_ident.conf")))
    assert seen[0] == seen[1]
