"""The fixtures. All that they need is imported when one of them first runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import DEFAULT_MAJORS, label

if TYPE_CHECKING:
    from pytest_walshadow.harness.daemons import DaemonFactory
    from pytest_walshadow.harness.databases import DatabaseFactory
    from pytest_walshadow.harness.factory import NodeFactory, ShadowFactory
    from pytest_walshadow.harness.marker import Marker
    from pytest_walshadow.harness.run import Run
    from pytest_walshadow.nodes.database import Database
    from pytest_walshadow.runtime.factory import ClusterFactory
    from pytest_walshadow.servers.oracle import Oracle
    from pytest_walshadow.shadow.shadow import Shadow, Source
    from pytest_walshadow.stateful import MachineRunner
    from pytest_walshadow.subjects import Subject


def version_fixture(majors: tuple[int, ...] | None) -> object:
    """A plugin with `shadow_version`. Only with `params=` does Hypothesis tell majors apart."""

    @pytest.fixture(scope="session", params=majors or DEFAULT_MAJORS, ids=label)
    def shadow_version(request: pytest.FixtureRequest) -> int:
        """The PostgreSQL major. A test that uses it, or any server, runs once for each."""
        return int(request.param)

    plugin = ModuleType("walshadow_versions")
    vars(plugin).update(shadow_version=shadow_version)
    return plugin


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> None:
    """pytest-django asks for its database only at set-up, too late to run once for each major."""
    if not collector.config.pluginmanager.has_plugin("django") or not isinstance(obj, FunctionType):
        return
    marks = [*collector.iter_markers(), *getattr(obj, "pytestmark", ())]
    if collector.istestfunction(obj, name) and any(mark.name == "django_db" for mark in marks):

        @pytest.mark.usefixtures("django_db_setup")
        def stand_in(*_: object) -> None: ...

        item = pytest.Function.from_parent(collector, name=name, callobj=stand_in)
        if "shadow_version" in item.fixturenames:
            pytest.mark.usefixtures("shadow_version")(obj)


@pytest.fixture(scope="session")
def _walshadow_run(pytestconfig: pytest.Config) -> Run:
    import pytest_walshadow.harness.factory  # noqa: F401  (before a test's own fixtures can mock)
    from pytest_walshadow.harness.run import Run

    run = Run.of(pytestconfig)
    if not pytestconfig.pluginmanager.is_registered(run.failures):
        pytestconfig.pluginmanager.register(run.failures)
    return run


@pytest.fixture(scope="session")
def _walshadow_postgres(_walshadow_run: Run, shadow_version: int) -> ClusterFactory:
    return _walshadow_run.pool.get(shadow_version)


def _marker_for(request: pytest.FixtureRequest) -> Marker:
    from pytest_walshadow.harness.marker import read_marker

    # Ignoring a parameter would run the test, perhaps green, on other settings than its author's.
    if hasattr(request, "param"):
        raise SetupError(
            f"{request.fixturename} takes no indirect parameter; give each case a marker, like "
            'pytest.param(..., marks=pytest.mark.shadow({"work_mem": "8MB"}))'
        )
    marker = read_marker(request.node)
    if isinstance(marker.backup, str):
        if (backup := request.getfixturevalue(marker.backup)) is None:
            raise SetupError(f"the fixture {marker.backup} must return a node's backup(), not None")
        return replace(marker, backup=backup)
    return marker


@pytest.fixture
def shadow_source(
    request: pytest.FixtureRequest, _walshadow_run: Run, shadow_version: int
) -> Iterator[Source]:
    """A primary of this test's own, configured by the `shadow` marker."""
    from pytest_walshadow.harness.factory import open_source

    marker = _marker_for(request)
    clusters = _walshadow_run.postgres_for(request, shadow_version)
    with open_source(_walshadow_run, clusters, marker) as source:
        yield source


@pytest.fixture
def shadow(
    request: pytest.FixtureRequest, _walshadow_run: Run, shadow_version: int, shadow_source: Source
) -> Iterator[Shadow]:
    """A hot standby that streams from `shadow_source`, configured by the `shadow` marker."""
    from pytest_walshadow.harness.factory import load_settings, open_shadow

    marker = _marker_for(request)
    clusters = _walshadow_run.postgres_for(request, shadow_version)
    settings = load_settings(_walshadow_run, clusters, marker, request.node)
    with open_shadow(_walshadow_run, clusters, marker, shadow_source, settings) as shadow:
        yield shadow


@pytest.fixture(scope="session")
def node_factory(_walshadow_run: Run, _walshadow_postgres: ClusterFactory) -> NodeFactory:
    """`with node_factory(settings) as node:` gives a new primary, or one from a backup."""
    from pytest_walshadow.harness.factory import NodeFactory

    return NodeFactory(_walshadow_run, _walshadow_postgres)


@pytest.fixture(scope="session")
def shadow_factory(_walshadow_run: Run, _walshadow_postgres: ClusterFactory) -> ShadowFactory:
    """`with shadow_factory(settings) as shadow:` gives a new pair. Usable under `@given`."""
    from pytest_walshadow.harness.factory import ShadowFactory

    return ShadowFactory(_walshadow_run, _walshadow_postgres)


@pytest.fixture(scope="session")
def daemon_factory(_walshadow_run: Run, pytestconfig: pytest.Config) -> DaemonFactory:
    """`with daemon_factory(argv) as daemon:` runs a program beside the nodes."""
    from pytest_walshadow.harness.daemons import DaemonFactory

    factory = DaemonFactory(_walshadow_run.failures, _walshadow_run.pool.timeout)
    pytestconfig.pluginmanager.register(factory)
    return factory


@pytest.fixture(scope="session")
def guc_oracle(_walshadow_postgres: ClusterFactory) -> Iterator[Oracle]:
    """`guc_oracle.evaluate(text)` is the real server's verdict on a postgresql.conf."""
    from contextlib import closing

    from pytest_walshadow.servers.oracle import Oracle

    with closing(Oracle(_walshadow_postgres)) as oracle:
        yield oracle


@pytest.fixture(scope="session")
def conf_subject(pytestconfig: pytest.Config) -> Subject:
    """A client for `--walshadow-subject`, or for the built-in implementation."""
    from pytest_walshadow.harness.suite import subject

    return subject(pytestconfig)


@pytest.fixture(scope="session")
def database_factory(
    _walshadow_run: Run, _walshadow_postgres: ClusterFactory
) -> Iterator[DatabaseFactory]:
    """`with database_factory(backup=...) as db:` gives a clean database. Usable under `@given`."""
    from contextlib import closing

    from pytest_walshadow.harness.databases import DatabaseFactory

    with closing(DatabaseFactory(_walshadow_run, _walshadow_postgres)) as factory:
        yield factory


@pytest.fixture
def shadow_db(
    request: pytest.FixtureRequest, database_factory: DatabaseFactory
) -> Iterator[Database]:
    """A database of this test's own, equal to the one in the `shadow` marker's backup."""
    from pytest_walshadow.harness.databases import open_database

    with open_database(database_factory, _marker_for(request), request) as database:
        yield database


@pytest.fixture
def run_machine(
    _walshadow_run: Run, _walshadow_postgres: ClusterFactory
) -> Iterator[MachineRunner]:
    """`run_machine(Machine)` searches for the faults and steps that break a `ClusterMachine`."""
    from pytest_walshadow.stateful.running import MachineHost

    with MachineHost(_walshadow_postgres, _walshadow_run.failures.lending) as runner:
        yield runner
