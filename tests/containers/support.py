import os

from pytest_walshadow.runtime.container.leftovers import OWNER_LABEL, owner
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source

MAJOR = 18
FLAGS = (f"--walshadow-pg={MAJOR}", "--walshadow-backend=container")
QUICK = "def test_quick(shadow_source): assert shadow_source.sql('select 1') == [(1,)]"


def containers_of(engine, pid=None):
    """The engine's summaries of a process's containers, newest first. Other runs may have some."""
    listed = engine.docker.api.containers(all=True, filters={"label": OWNER_LABEL})
    label = f"{pid or os.getpid()}@{owner().partition('@')[2]}"  # ids repeat across namespaces
    return [one for one in listed if one["Labels"][OWNER_LABEL] == label]


def main_container(postgres):
    return postgres.runtime.main._container


def volumes_of(containers):
    return {mount["Name"] for one in containers for mount in one["Mounts"]}


def all_volumes(engine):
    return {volume.name for volume in engine.docker.volumes.list()}


def replay_one_row(postgres):
    with (
        start_source(postgres) as source,
        start_shadow(postgres, source, shadow_settings(postgres)) as shadow,
    ):
        source.sql("create table t as select 1")
        shadow.catch_up()
        assert shadow.sql("table t") == [(1,)]
