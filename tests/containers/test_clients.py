"""Other drivers and other processes, as clients of a server in a container."""

import psycopg
import pytest

from pytest_walshadow.shadow.pair import start_source
from tests.plugin.forks import in_a_fork
from tests.runtime.test_spares import check_that_a_straggler_cannot_reach_the_next_test


def test_the_password_is_stretched_as_strict_drivers_demand(contained):
    with start_source(contained) as source, psycopg.connect(source.dsn) as connection:
        [(secret,)] = connection.execute("select rolpassword from pg_authid where oid = 10")
        assert secret.startswith("SCRAM-SHA-256$4096:")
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


def test_a_copy_in_which_a_program_still_works_is_not_reused(contained):
    check_that_a_straggler_cannot_reach_the_next_test(contained)


def test_a_folder_that_a_test_locked_is_removed(contained):
    with contained.cluster("locked") as cluster:
        contained.runtime.run("sh", ["-c", "chmod 0 pg_wal"], timeout=60, cwd=cluster.data_dir)
    assert cluster.directory.name not in contained.runtime.list_dir(contained.runtime.root)
