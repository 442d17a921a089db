"""The grammars nested in owned values, put to work on real servers."""

import psycopg
import pytest

from pytest_walshadow import Bridge, Layout, SettingsError, materialize
from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.settings import write_shadow_files
from tests.settings.helpers import load

AWKWARD = """ it's "a" \\n %p %% $HOME `x` é;# """


@pytest.fixture
def cluster(postgres):
    if postgres.runtime.kind != "local":
        pytest.skip("these tests reach the server by a socket of their own choosing")
    with postgres.cluster("layout") as cluster:
        yield cluster


def shell(cluster, script, *args):
    arguments = ["-c", script, "sh", *map(str, args)]
    run_checked(cluster.runtime, "sh", arguments, timeout=cluster.timeout)


def ask(directory, query):
    with psycopg.connect(
        host=str(directory), port=5432, user="postgres", dbname="postgres"
    ) as link:
        return link.execute(query).fetchone()


@pytest.mark.parametrize("segments", [f"{AWKWARD},:\n", "-n", "~"])
def test_awkward_directorys_work(cluster, segments):
    sockets = cluster.endpoint.socket_dir / AWKWARD
    # With its WAL moved away, the shadow can start only if restore_command works.
    move = 'cd "$1" && mkdir -- "$2" "$3" && mv -- pg_wal/0* "$3"'
    shell(cluster, move, cluster.data_dir, sockets, segments)
    write_shadow_files(cluster.data_dir, load({}), Layout(sockets, 5432, segments))
    cluster.start()
    assert ask(sockets, "select pg_is_in_recovery()") == (True,)
    assert "restored log file" in cluster.log()


def test_the_default_layout_starts_and_an_awkward_library_directory_loads(cluster):
    write_shadow_files(cluster.data_dir, load({}))
    cluster.start()
    (own_libraries,) = ask(
        cluster.data_dir, "select setting from pg_config where name = 'PKGLIBDIR'"
    )
    cluster.stop()

    libraries = cluster.directory / f"{AWKWARD},"
    stand_in = 'mkdir "$2" && for f in "$1"/plpgsql.*; do ln -s "$f" "$2/walshadow.${f##*.}"; done'
    shell(cluster, stand_in, own_libraries, libraries)
    write_shadow_files(
        cluster.data_dir, load({}), Layout(bridge=Bridge("s", library_dir=libraries))
    )
    cluster.start()
    assert ask(cluster.data_dir, "show plpgsql.variable_conflict") == ("error",)


def test_a_floor_is_refused_exactly_where_the_server_refuses_it(postgres):
    conf = materialize(load({"reserved_connections": 96}, version=postgres.major))
    with postgres.cluster("floor") as cluster:

        def starts(text):
            postgres.runtime.write(cluster.data_dir, {"postgresql.conf": text.encode()})
            args = ["-D", str(cluster.data_dir), "-C", "shared_memory_size"]
            return postgres.runtime.run("postgres", args, timeout=cluster.timeout).status == 0

        assert starts(conf)
        assert not starts(conf.replace("'96'", "'97'"))
    with pytest.raises(SettingsError):
        materialize(load({"reserved_connections": 97}, version=postgres.major))
