"""The rarer things that PostgreSQL's own recovery tests do to a node, with public names only."""

import psycopg
import pytest

from pytest_walshadow import ServerError
from tests.nodes.support import any_major, rows, write

pytestmark = [any_major, pytest.mark.shadow(initdb=["--wal-segsize=1"])]
SEGMENT = "select file_name, file_offset from pg_walfile_name_offset(%s::pg_lsn)"


@pytest.mark.shadow(archive=True)
def test_a_standby_that_only_reads_an_archive(shadow_source, node_factory):
    settings = {
        "restore_command": f"cp {shadow_source.archive_dir}/%f %p",
        "recovery_end_command": "touch recovered",
        "wal_retrieve_retry_interval": "100ms",
    }
    with node_factory(settings, backup=shadow_source.backup(), start=False) as standby:
        standby.write_file("standby.signal", "")
        standby.start()
        write(shadow_source, 1)
        end = shadow_source.lsn()
        shadow_source.sql("select pg_switch_wal()")
        standby.catch_up(lsn=end)
        standby.promote()
        assert rows(standby) == [1]
        assert "recovered" in standby.list_dir()


def test_a_backup_by_hand(shadow_source, node_factory):
    with node_factory(start=False) as copy, shadow_source.connect(autocommit=True) as session:
        session.execute("select pg_backup_start('by hand', true)")
        address = copy.conf
        copy.run("sh", "-c", 'rm -r ./* && cp -R "$0"/* . && rm *.pid', shadow_source.data_dir)
        write(shadow_source, 1)
        [(label,)] = session.execute("select labelfile from pg_backup_stop(false)")
        copy.run("sh", "-c", 'cp "$0"/pg_wal/0* pg_wal', shadow_source.data_dir)
        copy.write_file("backup_label", label)
        copy.write_file("postgresql.conf", address)
        copy.start()
        assert rows(copy) == [1]


def test_damaged_and_missing_wal(shadow_source):
    node = shadow_source
    write(node, 1)
    [(segment, offset)] = node.sql(SEGMENT, [node.lsn("insert")])
    write(node, 2)
    node.kill()
    node.run("sh", "-c", f"dd of=pg_wal/{segment} bs=1 seek={offset} conv=notrunc", input=bytes(64))
    node.start()
    assert rows(node) == [1]
    node.kill()
    node.run("sh", "-c", "rm pg_wal/0*")
    with pytest.raises(ServerError, match="could not locate a valid checkpoint record"):
        node.start()


def test_the_crash_of_one_backend(shadow_source):
    write(shadow_source, 1)
    victim = shadow_source.connect()
    victim.execute("insert into t values (2)")
    shadow_source.run("pg_ctl", "kill", "KILL", victim.info.backend_pid)
    shadow_source.wait_for_log("all server processes terminated; reinitializing")
    shadow_source.poll_query_until("select n from t", 1)
    with pytest.raises(psycopg.OperationalError):
        victim.commit()


@pytest.mark.shadow(source={"max_prepared_transactions": 1})
def test_a_prepared_transaction_outlives_a_failover(shadow_source):
    write(shadow_source)
    standby = shadow_source.standby()
    shadow_source.sql("begin; insert into t values (1); prepare transaction 'p'")
    standby.catch_up()
    shadow_source.kill()
    standby.promote()
    standby.sql("commit prepared 'p'")
    assert rows(standby) == [1]


def test_a_recovery_conflict(shadow_source):
    write(shadow_source, 1)
    standby = shadow_source.standby({"max_standby_streaming_delay": 0})
    reader = standby.connect()
    reader.execute("table t")
    shadow_source.sql("drop table t")
    standby.catch_up()
    with pytest.raises(psycopg.Error, match=r"conflict with recovery|closed the connection"):
        reader.execute("select 1")
    assert "User was holding a relation lock for too long" in standby.log
