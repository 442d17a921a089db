"""The pytest entry point. Until a test asks for a server, it imports little and starts nothing."""

from __future__ import annotations

import pytest

from pytest_walshadow.harness import fixtures, io_faults, options

_RUNS_NO_TEST = ("collectonly", "setupplan", "showfixtures", "show_fixtures_per_test")


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    usage = "..."
    if config.getoption("markers", False):  # only `pytest --markers` shows it
        from pytest_walshadow.harness.marker import DEFAULTS

        usage = ", ".join(f"{name}={default!r}" for name, default in DEFAULTS.items())
    config.addinivalue_line("markers", f"shadow({usage}): configure this test's servers")
    chosen = config.stash[options.KEY] = options.read(config)
    plugins = config.pluginmanager
    plugins.register(fixtures, "walshadow-fixtures")
    plugins.register(fixtures.version_fixture(chosen.majors), "walshadow-versions")
    plugins.register(io_faults, "walshadow-io-faults")
    if chosen.conformance:
        from pytest_walshadow.harness.suite import ShippedSuite

        plugins.register(ShippedSuite(config), "walshadow-suite")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.pluginmanager.has_plugin("dsession"):
        from pytest_walshadow.harness import summary, workers

        config.pluginmanager.register(workers, "walshadow-workers")
        config.pluginmanager.register(summary.RunSummary(config, header={}))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    wanted = [item for item in session.items if options.major_of(item) is not None]
    if wanted and not any(session.config.getoption(name, False) for name in _RUNS_NO_TEST):
        from pytest_walshadow.harness.run import Run

        Run.of(session.config).prepare(wanted)
