"""The fixtures. All that they need is imported when one of them first runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import pytest

import pytest_walshadow as api  # whose names load on first use
from pytest_walshadow.majors import DEFAULT_MAJORS, label

if TYPE_CHECKING:
    from pytest_walshadow.harness.run import Run
    from pytest_walshadow.runtime.factory import ClusterFactory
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

    return Run.of(pytestconfig)


@pytest.fixture(scope="session")
def _walshadow_postgres(_walshadow_run: Run, shadow_version: int) -> ClusterFactory:
    return _walshadow_run.pool.get(shadow_version)


@pytest.fixture
def shadow_source(
    request: pytest.FixtureRequest, _walshadow_run: Run, shadow_version: int
) -> Iterator[api.Source]:
    """A primary of this test's own, configured by the `shadow` marker."""
    from pytest_walshadow.harness.factory import Pair

    with Pair.of_test(_walshadow_run, request, shadow_version).source() as source:
        yield source


@pytest.fixture
def shadow(
    request: pytest.FixtureRequest,
    _walshadow_run: Run,
    shadow_version: int,
    shadow_source: api.Source,
) -> Iterator[api.Shadow]:
    """A hot standby that streams from `shadow_source`, configured by the `shadow` marker."""
    from pytest_walshadow.harness.factory import Pair

    pair = Pair.of_test(_walshadow_run, request, shadow_version)
    with pair.shadow(shadow_source, pair.settings(request.node)) as shadow:
        yield shadow


@pytest.fixture(scope="session")
def node_factory(_walshadow_run: Run, _walshadow_postgres: ClusterFactory) -> api.NodeFactory:
    """`with node_factory(settings) as node:` gives a new primary, or one from a backup."""
    return api.NodeFactory(_walshadow_run, _walshadow_postgres)


@pytest.fixture(scope="session")
def shadow_factory(_walshadow_run: Run, _walshadow_postgres: ClusterFactory) -> api.ShadowFactory:
    """`with shadow_factory(settings) as shadow:` gives a new pair. Usable under `@given`."""
    return api.ShadowFactory(_walshadow_run, _walshadow_postgres)


@pytest.fixture(scope="session")
def daemon_factory(_walshadow_run: Run) -> api.DaemonFactory:
    """`with daemon_factory(argv) as daemon:` runs a program beside the nodes."""
    return api.DaemonFactory(_walshadow_run)


@pytest.fixture(scope="session")
def guc_oracle(_walshadow_postgres: ClusterFactory) -> Iterator[api.Oracle]:
    """`guc_oracle.evaluate(text)` is the real server's verdict on a postgresql.conf."""
    with closing(api.Oracle(_walshadow_postgres)) as oracle:
        yield oracle


@pytest.fixture(scope="session")
def conf_subject(pytestconfig: pytest.Config) -> Subject:
    """A client for `--walshadow-subject`, or for the built-in implementation."""
    from pytest_walshadow.harness.suite import subject

    return subject(pytestconfig)


@pytest.fixture(scope="session")
def database_factory(
    _walshadow_run: Run, _walshadow_postgres: ClusterFactory
) -> Iterator[api.DatabaseFactory]:
    """`with database_factory(backup=...) as db:` gives a clean database. Usable under `@given`."""
    with closing(api.DatabaseFactory(_walshadow_run, _walshadow_postgres)) as factory:
        yield factory


@pytest.fixture
def shadow_db(
    request: pytest.FixtureRequest, database_factory: api.DatabaseFactory
) -> Iterator[api.Database]:
    """A database of this test's own, equal to the one in the `shadow` marker's backup."""
    from pytest_walshadow.harness.databases import open_database

    with open_database(database_factory, request) as database:
        yield database


@pytest.fixture
def run_machine(
    _walshadow_run: Run, _walshadow_postgres: ClusterFactory
) -> Iterator[MachineRunner]:
    """`run_machine(Machine)` searches for the faults and steps that break a `ClusterMachine`."""
    from pytest_walshadow.stateful.running import MachineHost

    with MachineHost(_walshadow_postgres, _walshadow_run.failures.lending) as runner:
        yield runner
