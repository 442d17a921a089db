"""A real hot standby runs with what its conf was meant to say.

Only the values written here reach these servers. Generated ones are never more than parsed.
"""

import pytest

from pytest_walshadow.conform import nested, spec
from pytest_walshadow.harness.factory import ShadowFactory
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.settings import Layout, shadow_files
from pytest_walshadow.shadow import segments
from pytest_walshadow.shadow.pair import shadow_settings, start_source
from pytest_walshadow.shadow.shadow import Shadow

_NOTE = "it's C:\\temp\nwork_mem = '1MB' # é"
# Each entry, and what SHOW gives for it.
_OVERRIDES: dict[str, tuple[object, str]] = {
    "shared_buffers": ("0.0625GB", "64MB"),
    "max_wal_size": ("0x400MB", "1GB"),
    "wal_init_zero": (True, "on"),
    "checkpoint_timeout": ("900 s", "15min"),
    "work_mem": ("1.5MB", "1536kB"),
    "from_collapse_limit": (12, "12"),
    "random_page_cost": (0.00001, "1e-05"),
    "search_path": ('"it\'s", public', '"it\'s", public'),
    "app.note": (_NOTE, _NOTE),
}
_SOURCE = {"max_connections": 120, "max_prepared_transactions": 3}
_AWKWARD_NAME = "a 'b' \\n $c %f\"é "


@pytest.mark.shadow({name: value for name, (value, _) in _OVERRIDES.items()}, source=_SOURCE)
def test_every_setting_reads_back(shadow: Shadow) -> None:
    shadow.source.sql("create table replayed as select 1 as n")
    shadow.catch_up()
    assert shadow.sql("select n, pg_is_in_recovery() from replayed") == [(1, True)]

    written = shadow.sql("select name, setting from pg_file_settings")
    meant = {**dict(written), **spec.DEFAULTS, **spec.STANDBY, **spec.RECOVERY}
    assert len(meant) == len(written), "a setting is missing, or stands twice"
    meant |= {name: shadow.source.show(name) for name in spec.FLOOR}
    meant |= {name: shown for name, (_, shown) in _OVERRIDES.items()}
    if shadow.sql("select inet_server_addr()") != [(None,)]:
        del meant["listen_addresses"]  # a container is reached through its command line's
    assert {name: shadow.show(name) for name in meant} == meant


def test_a_restart_rewrites_the_conf_and_its_siblings(shadow_factory: ShadowFactory) -> None:
    with shadow_factory({"work_mem": "8MB"}) as shadow:
        shadow.sql("alter system set work_mem = '9MB'")
        shadow.restart()
        assert shadow.show("work_mem") == "8MB"
        assert shadow.sql("select count(*) from pg_ident_file_mappings") == [(0,)]


def test_awkward_directories_work(request: pytest.FixtureRequest, guc_oracle: Oracle) -> None:
    """This also holds the suite's own decoders to what a server and a shell really do."""
    factory: ClusterFactory = request.getfixturevalue("_walshadow_postgres")
    runtime = factory.runtime
    with (
        start_source(factory) as source,
        factory.cluster("shadow", like=cluster_of(source)) as standby,
    ):
        directory = standby.endpoint.socket_dir / _AWKWARD_NAME
        runtime.make_dir(directory)
        layout = Layout(
            socket_dir=str(directory), segment_dir=str(directory), port=standby.endpoint.port
        )
        runtime.write(standby.data_dir, shadow_files(shadow_settings(factory), layout))
        segments.ship(source, directory)
        standby.start()
        wait_until(
            lambda: "restored log file" in standby.log(),
            timeout=standby.timeout,
            what="a segment to be restored from an awkward directory",
            diagnose=standby.diagnosis,
        )
        assert f".s.PGSQL.{layout.port}" in runtime.list_dir(directory)
        values = guc_oracle.read(standby.read("postgresql.conf")).values
    assert nested.restored_from(values["restore_command"]) == str(directory)
    assert nested.directories(values["unix_socket_directories"]) == [str(directory)]
