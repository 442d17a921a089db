"""Other drivers and other processes, as clients of a server in a container."""

import pytest

from pytest_walshadow.shadow.pair import start_source
from tests.plugin.forks import in_a_fork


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


def test_a_directory_that_a_test_locked_is_removed(contained):
    with contained.cluster("locked") as cluster:
        contained.runtime.run("sh", ["-c", "chmod 0 pg_wal"], timeout=60, cwd=cluster.data_dir)
    assert cluster.directory.name not in contained.runtime.list_dir(contained.runtime.root)
