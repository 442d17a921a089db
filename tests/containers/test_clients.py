"""Other drivers and other processes, as clients of a server in a container."""

import contextlib

import pytest

from pytest_walshadow.shadow.pair import start_source
from tests.plugin.forks import in_a_fork
from tests.support import eventually


def test_a_role_logs_in_with_its_own_password(contained):
    with start_source(contained) as source:
        source.sql("create role visitor login password 'its own'")
        with source.connect(user="visitor", password="its own") as visit:
            assert visit.execute("select current_user").fetchall() == [("visitor",)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_may_query_and_is_refused_the_rest(contained):
    with start_source(contained) as source:
        assert in_a_fork(lambda: source.sql("select 1")) == "[(1,)]"
        assert "does not exist" in in_a_fork(lambda: source.connect(dbname="absent"))
        for call in (source.stop, lambda: source.log, lambda: source.pid):
            assert "a forked process can reach" in in_a_fork(call)
        assert source.sql("select 1") == [(1,)]


@pytest.mark.parametrize(
    ("script", "is_reused"),
    [("cd /", True), ("cd base/4", False), ("exec 7>>base/4/1255; cd /", False)],
    ids=["elsewhere", "working-directory", "open-file"],
)
def test_a_copy_that_a_program_still_holds_is_not_reused(contained, script, is_reused):
    runtime = contained.runtime

    def inode(cluster):
        return runtime.run("sh", ["-c", "ls -i base/4/1255"], timeout=60, cwd=cluster.data_dir)

    with contextlib.ExitStack() as stack:
        with contained.cluster("used") as used:
            before, args = inode(used), ["-c", f"{script}; echo ready; exec sleep 600"]
            holder = runtime.spawn("sh", args, log=used.log_path, cwd=used.data_dir)
            stack.callback(holder.kill_tree)
            eventually(used.log)
        eventually(lambda: not any(".new" in name for name in runtime.list_dir(runtime.root)), 60)
        later = [inode(stack.enter_context(contained.cluster("later"))) for _ in range(3)]
    assert (before in later) == is_reused


def test_a_directory_that_a_test_locked_is_removed(contained):
    with contained.cluster("locked") as cluster:
        contained.runtime.run("sh", ["-c", "chmod 0 pg_wal"], timeout=60, cwd=cluster.data_dir)
    assert cluster.directory.name not in contained.runtime.list_dir(contained.runtime.root)
