import contextlib
import os
import stat
from pathlib import Path

import pytest

from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.workspace import remove
from pytest_walshadow.shadow.pair import start_source
from tests.plugin.forks import in_a_fork


def snapshot(top):
    paths = Path(top).rglob("*")
    return {
        str(path.relative_to(top)): (
            stat.filemode(path.lstat().st_mode),
            path.lstat().st_uid,
            path.is_file() and path.read_bytes(),
        )
        for path in paths
    }


def test_a_reused_cluster_is_byte_for_byte_a_fresh_one(one_postgres, reachable_dir):
    if one_postgres.runtime.kind != "local":
        pytest.skip("only the local back end reuses clusters")
    with (
        one_postgres.cluster("a") as first,
        one_postgres.cluster("b"),
        one_postgres.cluster("c") as new,
    ):
        fresh = snapshot(new.data_dir)
        assert snapshot(first.data_dir) == fresh

    outside = reachable_dir / "precious"
    outside.write_text("must survive")
    with one_postgres.cluster("other"), start_source(one_postgres) as source:  # leaves room for it
        data = Path(source.data_dir)
        inode = data.stat().st_ino
        source.sql("create table t as select 1; create role visitor")
        source.sql("alter database template1 is_template false")
        for statement in ("drop database template1", "vacuum full pg_class", "checkpoint"):
            source.sql(statement)
        source.kill()
        (data / "base" / "5" / "PG_VERSION").write_text("00\n")  # the same size
        (data / "pg_ident.conf").chmod(0o644)
        (data / "pg_twophase").rmdir()
        os.symlink(reachable_dir, data / "pg_twophase")

    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(one_postgres.cluster(role)) for role in "abcd"]
        [reused] = [c.data_dir for c in clusters if os.stat(c.data_dir).st_ino == inode]
        assert snapshot(reused) == fresh
    assert outside.read_text() == "must survive"


def check_that_a_straggler_cannot_reach_the_next_test(postgres):
    backend = postgres.runtime
    with postgres.cluster("a") as used:
        script = "while :; do true >late; sleep 0.01; done"
        log = used.folder / "straggler.log"
        straggler = backend.spawn("sh", ["-c", script], log=log, cwd=used.data_dir)
    try:
        with contextlib.ExitStack() as stack:
            clusters = [stack.enter_context(postgres.cluster(role)) for role in "abcd"]
            backend.run("sh", ["-c", "sleep 0.05"], timeout=60)
            assert not any("late" in backend.list_dir(each.data_dir) for each in clusters)
    finally:
        straggler.kill_tree()


def test_a_copy_in_which_a_program_still_works_is_not_reused(one_postgres):
    check_that_a_straggler_cannot_reach_the_next_test(one_postgres)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_ordinary_user_removes_folders_that_a_test_locked(reachable_dir):
    account = server_account()
    account.give(reachable_dir)

    def lock_and_remove():
        os.setuid(account.uid)
        inner = reachable_dir / "data" / "pg_wal" / "archive_status"
        inner.mkdir(parents=True)
        (inner / "outside").symlink_to(reachable_dir)
        inner.chmod(0o500)
        inner.parent.chmod(0)
        remove(reachable_dir / "data")
        return os.listdir(reachable_dir), oct(stat.S_IMODE(reachable_dir.stat().st_mode))

    assert in_a_fork(lock_and_remove) == "([], '0o755')"
