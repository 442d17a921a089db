"""Backups, archives and point-in-time recovery."""

import pytest

from pytest_walshadow import ServerError, SetupError
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.harness.factory import NodeFactory
from pytest_walshadow.harness.run import Run
from tests.nodes.support import any_major, replayed, rows, write

PROMOTE = {"recovery_target_action": "promote"}


@pytest.fixture(scope="session")
def migrated(node_factory):
    with node_factory({"app.schema": "v1"}) as node:
        write(node, 1)
        return node.backup()


@any_major
@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.shadow(backup="migrated", tcp=True)
def test_each_test_gets_the_migrated_schema_to_itself(shadow, n):
    assert rows(shadow) == [1]
    write(shadow.source, n)
    assert replayed(shadow) == [1, n]
    assert shadow.source.show("app.schema") == "v1"


@any_major
@pytest.mark.parametrize("cold", [False, True], ids=["hot", "cold"])
def test_backups_of_a_primary_and_of_a_standby(shadow, node_factory, cold):
    write(shadow.source, 1)
    of_primary = shadow.source.backup(cold=cold)
    write(shadow.source, 2)
    shadow.catch_up()
    of_standby = shadow.backup(cold=cold)
    write(shadow.source, 3)
    assert replayed(shadow) == [1, 2, 3]
    for backup, kept in [(of_primary, [1]), (of_standby, [1, 2])]:
        with node_factory(backup=backup) as node:
            write(node, 9)
            assert replayed(node.standby()) == [*kept, 9]
    if not cold:
        assert "successfully verified" in shadow.run("pg_verifybackup", of_primary.path).stdout


@any_major
def test_a_backup_that_is_not_started_can_become_a_standby(shadow_source, node_factory):
    backup = shadow_source.backup()
    write(shadow_source, 1)
    with node_factory(backup=backup, start=False) as node:
        assert node.pid is None
        node.follow(shadow_source)
        assert replayed(node) == [1]


@any_major
@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
def test_recovery_to_a_name_a_time_a_position_and_a_transaction(shadow_source, node_factory):
    source = shadow_source
    write(source, 1)
    backup = source.backup()
    write(source, 2)
    source.sql("select pg_create_restore_point('two')")
    write(source, 3)
    [(time,)] = source.sql("select clock_timestamp()")
    write(source, 4)
    position = source.lsn()
    [(xid,)] = source.sql("insert into t values (5) returning pg_current_xact_id()::text")
    write(source, 6)
    targets = {"name": "two", "time": time, "lsn": position, "xid": xid}
    for last, (kind, target) in enumerate(targets.items(), 2):
        settings = {f"recovery_target_{kind}": target, **PROMOTE}
        with node_factory(settings, backup=backup, restore_from=source) as node:
            write(node, 0)
            assert rows(node) == [*range(last + 1)]
    assert source.list_dir(source.archive_dir)


@any_major
@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
def test_every_way_for_a_recovery_to_end(shadow_source, node_factory):
    def recovered(settings):
        return node_factory(settings, backup=backup, restore_from=shadow_source)

    backup = shadow_source.backup()
    write(shadow_source, 1)
    shadow_source.sql("select pg_create_restore_point('one')")
    write(shadow_source, 2)
    shadow_source.kill()  # with its last segment not archived
    with recovered({}) as node:
        assert (rows(node), node.is_standby) == ([1, 2], False)
    with recovered({"recovery_target_name": "one"}) as node:
        assert (rows(node), node.is_standby) == ([1], True)
        assert replayed(node.standby()) == [1]
        node.promote()
        write(node, 3)
        assert replayed(node.standby()) == [1, 3]
    with recovered({"recovery_target_name": "one", "recovery_target_action": "shutdown"}) as node:
        assert node.pid is None
    missed = pytest.raises(ServerError, match="before configured recovery target")
    with missed, recovered({"recovery_target_name": "absent"}):
        pass


@any_major
@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
def test_recovery_along_either_timeline(shadow_source, node_factory):
    backup, standby = shadow_source.backup(), shadow_source.standby()
    write(shadow_source, 1)
    standby.catch_up()
    standby.promote()
    write(shadow_source, 10)
    write(standby, 20)
    shadow_source.sql("select pg_switch_wal()")
    shadow_source.stop()
    for timeline, kept in [("latest", [1, 20]), ("current", [1, 10])]:
        settings = {"recovery_target_timeline": timeline}
        with node_factory(settings, backup=backup, restore_from=standby) as node:
            assert rows(node) == kept


@any_major
def test_restores_that_cannot_work_say_why(shadow_source, node_factory):
    backup = shadow_source.backup()
    with node_factory(archive=True) as unrelated:
        refusals = {
            "give it archive=True": {"backup": backup, "restore_from": shadow_source},
            "system identifiers differ": {"backup": backup, "restore_from": unrelated},
            "on a backup= of it": {"restore_from": unrelated},
            "not made by initdb": {"backup": backup, "initdb": ["--wal-segsize=1"]},
            "would ignore recovery_target_name": {
                "backup": backup,
                "settings": {"recovery_target_name": "x"},
            },
            "initdb is a list": {"initdb": "--wal-segsize=1"},
            r"what a node's backup\(\) returned": {"backup": "migrated"},
        }
        for reason, arguments in refusals.items():
            with pytest.raises(SetupError, match=reason), node_factory(**arguments):
                pass
    shadow_source.stop()
    with pytest.raises(ServerError, match=r"not running.*cold=True"):
        shadow_source.backup()


@any_major
def test_a_backup_of_another_major_is_refused(migrated, pytestconfig, shadow_version):
    run, other = Run.of(pytestconfig), 17 if shadow_version == 18 else 18
    try:
        other_major = NodeFactory(run, run.pool.get(other))
    except UnavailableError as error:
        pytest.skip(str(error))
    with pytest.raises(SetupError, match=f"cannot start on {other}"), other_major(backup=migrated):
        pass


@any_major
def test_a_restore_has_the_writes_of_each_node_since_the_backup(node_factory):
    with node_factory(archive=True, initdb=["--wal-segsize=1"]) as origin:
        write(origin, 1)
        first = origin.backup()
        write(origin, 2)
        second = origin.backup()
        write(origin, -1)
        too_late = origin.backup()
        with node_factory(backup=second, archive=True) as node:
            node.apply({"max_connections": 150})
            write(node, 3)
            for backup in (first, second):
                with node_factory(backup=backup, restore_from=node) as restored:
                    assert (rows(restored), restored.is_standby) == ([1, 2, 3], False)
            refusals = [
                ("never had", node_factory(backup=too_late, restore_from=node)),
                ("apply", node_factory({"max_connections": 99}, backup=second, restore_from=node)),
            ]
            for reason, making in refusals:
                with pytest.raises((SetupError, ServerError), match=reason), making:
                    pass
            origin.close()
            gap = pytest.raises(ServerError, match=r"has no segment .* must still be open")
            with gap, node_factory(backup=first, restore_from=node):
                pass


@any_major
@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
def test_a_restore_from_a_lagging_standby_ends_where_that_does(shadow_source, node_factory):
    backup, link = shadow_source.backup(), shadow_source.link()
    standby = shadow_source.standby(via=link)
    write(shadow_source, 1)
    standby.catch_up()
    link.cut()
    write(shadow_source, 2)
    shadow_source.sql("select pg_switch_wal()")
    shadow_source.stop()
    with node_factory(backup=backup, restore_from=standby) as restored:
        assert rows(restored) == [1]


@any_major
@pytest.mark.shadow(archive=True, initdb=["--wal-segsize=1"])
def test_a_restore_reaches_the_last_position_unless_wal_is_damaged(shadow_source, node_factory):
    source, backup = shadow_source, shadow_source.backup()
    write(source, 1)
    target = {"recovery_target_lsn": source.lsn(), **PROMOTE}
    with node_factory(target, backup=backup, restore_from=source) as node:
        assert rows(node) == [1]
    [(segment,)] = source.sql("select pg_walfile_name(pg_switch_wal())")
    write(source, 2)
    source.run("sh", "-c", f"dd of=pg_wal/{segment} bs=1 seek=8192 conv=notrunc", input=bytes(64))
    making = node_factory(backup=backup, restore_from=source)
    with pytest.raises(ServerError, match=f"{segment} is damaged"), making:
        pass


@any_major
@pytest.mark.shadow(initdb=["--wal-segsize=1"])
def test_a_cold_backup_of_a_standby_that_crashed_on_a_new_timeline(shadow_source, node_factory):
    new = shadow_source.standby()
    below = new.standby({"bgwriter_lru_maxpages": 0})
    write(shadow_source, 1)
    new.catch_up()
    new.promote()
    write(new, 2)
    below.catch_up()
    below.kill()
    with node_factory(backup=below.backup(cold=True)) as node:
        assert rows(node) == [1, 2]
