"""No entry of the cache, however damaged, fails a later run."""

import os
import shutil

import pytest

from pytest_walshadow.runtime.installs import find_install
from pytest_walshadow.runtime.pool import ServerPool
from tests.support import open_directory, sampled


def start_and_stop(major):
    with ServerPool("local") as pool, pool.get(major).cluster("node") as cluster:
        sockets = {"listen_addresses": "", "unix_socket_directories": cluster.endpoint.socket_dir}
        cluster.start(sockets)
        return cluster.read("base/4/1255")


@pytest.fixture(scope="module")
def sound(one_postgres):
    """A cache with one template."""
    major = one_postgres.major
    bindir = find_install(major, download=True).bindir
    with open_directory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv(f"WALSHADOW_PG{major}_BINDIR", str(bindir))
        patch.setenv("WALSHADOW_CACHE_DIR", str(directory))
        start_and_stop(major)
        yield directory


def truncate_the_control_file(entry):
    os.truncate(entry / "data/global/pg_control", 100)


def change_a_byte(entry):
    with open(entry / "data/base/4/1255", "r+b") as file:
        file.write(b"damage")


def drop_an_empty_directory(entry):
    (entry / "data/pg_twophase").rmdir()


def put_files_for_directories(entry):
    shutil.rmtree(entry)
    for path in (entry, entry.with_suffix(".partial")):
        path.touch()
    entry.with_suffix(".lock").unlink()
    entry.with_suffix(".lock").mkdir()


def garble_the_census(entry):
    (entry / "census").write_bytes(b"\xff")


def put_a_pipe_for_a_file(entry):
    (entry / "data/PG_VERSION").unlink()
    os.mkfifo(entry / "data/PG_VERSION")


DAMAGES = [change_a_byte, truncate_the_control_file, drop_an_empty_directory]
DAMAGES += [put_files_for_directories, garble_the_census, put_a_pipe_for_a_file]


@pytest.mark.parametrize("damage", sampled(DAMAGES))
def test_a_damaged_template_is_rebuilt(sound, one_postgres, damage):
    [entry] = (path.parent for path in sound.glob("v1/template-*/census"))
    damage(entry)
    assert not start_and_stop(one_postgres.major).startswith("damage")
    assert (entry / "data/global/pg_control").stat().st_size == 8192
    assert not (entry / "data/base/4/1255").read_bytes().startswith(b"damage")
    assert (entry / "data/pg_twophase").is_dir()
