"""The fixtures. All that they need is imported when one of them first runs."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS, label

if TYPE_CHECKING:
    from pytest_walshadow.harness.factory import ShadowFactory
    from pytest_walshadow.harness.run import Run
    from pytest_walshadow.oracle import Oracle
    from pytest_walshadow.runtime.factory import ClusterFactory
    from pytest_walshadow.shadow.shadow import Shadow
    from pytest_walshadow.shadow.source import Source


def version_fixture(majors: tuple[int, ...] | None) -> object:
    """A plugin with `shadow_version`. Only with `params=` does Hypothesis tell majors apart."""

    @pytest.fixture(scope="session", params=majors or MAJORS, ids=label)
    def shadow_version(request: pytest.FixtureRequest) -> int:
        """The PostgreSQL major. A test that uses it, or any server, runs once for each."""
        return int(request.param)

    plugin = ModuleType("walshadow_versions")
    vars(plugin).update(shadow_version=shadow_version)
    return plugin


def major_of(item: pytest.Item) -> int | None:
    major = getattr(getattr(item, "callspec", None), "params", {}).get("shadow_version")
    return major if major in MAJORS else None


@pytest.fixture(scope="session")
def _walshadow_run(pytestconfig: pytest.Config) -> Run:
    from pytest_walshadow.harness.run import Run

    return Run.of(pytestconfig)


@pytest.fixture(scope="session")
def _walshadow_postgres(_walshadow_run: Run, shadow_version: int) -> ClusterFactory:
    return _walshadow_run.pool.get(shadow_version)


def _refuse_parameter(request: pytest.FixtureRequest) -> None:
    """Ignoring it would run the test, perhaps green, on other settings than its author's."""
    if hasattr(request, "param"):
        raise SetupError(
            f"{request.fixturename} takes no indirect parameter; give each case a marker, like "
            'pytest.param(..., marks=pytest.mark.shadow({"work_mem": "8MB"}))'
        )


@pytest.fixture
def shadow_source(
    request: pytest.FixtureRequest, _walshadow_run: Run, shadow_version: int
) -> Iterator[Source]:
    """A primary of this test's own."""
    from pytest_walshadow.harness.marker import read_marker
    from pytest_walshadow.shadow.pair import start_source

    _refuse_parameter(request)
    postgres = _walshadow_run.postgres_for(request, shadow_version)
    with _walshadow_run.failures.watching(
        start_source(postgres, read_marker(request.node).source)
    ) as source:
        yield source


@pytest.fixture
def shadow(
    request: pytest.FixtureRequest, _walshadow_run: Run, shadow_version: int, shadow_source: Source
) -> Iterator[Shadow]:
    """A hot standby that streams from `shadow_source`, configured by the `shadow` marker."""
    from pytest_walshadow.harness.marker import read_marker
    from pytest_walshadow.shadow.pair import start_shadow

    _refuse_parameter(request)
    marker = read_marker(request.node)
    postgres = _walshadow_run.postgres_for(request, shadow_version)
    settings = _walshadow_run.load_settings(
        postgres, marker.config, marker.settings, marker.policy, request.node
    )
    making = start_shadow(
        postgres, shadow_source, settings, walsender=marker.walsender, bridge=marker.bridge
    )
    with _walshadow_run.failures.watching(making) as shadow:
        yield shadow


@pytest.fixture(scope="session")
def shadow_factory(_walshadow_run: Run, _walshadow_postgres: ClusterFactory) -> ShadowFactory:
    """`with shadow_factory(settings) as shadow:` gives a new pair. Usable under `@given`."""
    from pytest_walshadow.harness.factory import ShadowFactory

    return ShadowFactory(_walshadow_run, _walshadow_postgres)


@pytest.fixture(scope="session")
def guc_oracle(_walshadow_postgres: ClusterFactory) -> Iterator[Oracle]:
    """`guc_oracle.evaluate(text)` is the real server's verdict on a postgresql.conf."""
    from contextlib import closing

    from pytest_walshadow.oracle import Oracle

    with closing(Oracle(_walshadow_postgres)) as oracle:
        yield oracle
