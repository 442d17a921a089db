"""The images of versions/build-images are laid out, and start, as the official ones."""

import psycopg
import pytest

from pytest_walshadow.majors import MAJORS, label
from pytest_walshadow.runtime.container.images import built_image
from tests.support import REPO, eventually, finish


def test_images_that_exist_are_left_alone(engine, project):
    before = [engine.find(built_image(major)).id for major in MAJORS]
    result = finish(project.start(REPO / "versions" / "build-images"))
    assert (result.ret, result.outlines) == (0, [f"{built_image(one)} exists" for one in MAJORS])
    assert [engine.find(built_image(major)).id for major in MAJORS] == before


@pytest.mark.parametrize(
    ("major", "volume", "data_dir"),
    [
        (17, "/var/lib/postgresql/data", "/var/lib/postgresql/data"),
        (19, "/var/lib/postgresql", "/var/lib/postgresql/19/docker"),
    ],
    ids=[label(17), label(19)],
)
def test_the_entry_point_makes_and_serves_a_cluster(engine, major, volume, data_dir):
    names = {"user": "some one", "password": "it's $ecret", "dbname": 'the "db"'}
    seed = "echo 'create table t as select 1' >/docker-entrypoint-initdb.d/t.sql"
    container = engine.docker.containers.run(
        built_image(major),
        ["sh", "-c", f'{seed} && exec docker-entrypoint.sh -c "cluster_name=it\'s" -F'],
        environment={
            "POSTGRES_USER": names["user"],
            "POSTGRES_PASSWORD": names["password"],
            "POSTGRES_DB": names["dbname"],
            "POSTGRES_INITDB_ARGS": "--no-sync --wal-segsize '1'",
        },
        ports={"5432/tcp": ("127.0.0.1", None)},
        detach=True,
    )
    try:
        eventually(lambda: container.logs().count(b"ready to accept connections") == 2, timeout=60)
        container.reload()
        address = {"host": "127.0.0.1", "port": container.ports["5432/tcp"][0]["HostPort"]}
        settings = ["data_directory", "cluster_name", "lc_time", "wal_segment_size"]
        with psycopg.connect(**address, **names) as connection:
            assert connection.execute("table t").fetchall() == [(1,)]
            assert ("UTC",) in connection.execute("select name from pg_timezone_names").fetchall()
            shown = [connection.execute(f"show {name}").fetchone()[0] for name in settings]
        assert shown == [data_dir, "it's", "en_US.utf8", "1MB"]
        assert [mount["Destination"] for mount in container.attrs["Mounts"]] == [volume]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(**address, **names | {"password": "wrong"})
    finally:
        engine.remove(container.id)


def test_the_entry_point_wants_a_password(engine):
    container = engine.docker.containers.run(built_image(16), network_mode="none", detach=True)
    try:
        assert container.wait(timeout=60)["StatusCode"] == 1
        assert b"needs POSTGRES_PASSWORD" in container.logs()
    finally:
        engine.remove(container.id)
