"""One process's servers for one pytest run. Loaded only when a collected test needs a server."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_walshadow.errors import SetupError, UnavailableError, WalshadowError
from pytest_walshadow.harness import options, shipping
from pytest_walshadow.harness.failures import Failures
from pytest_walshadow.harness.marker import config_exists, major_of, read_marker
from pytest_walshadow.harness.orphan import OrphanWatch
from pytest_walshadow.harness.summary import Summary, attach
from pytest_walshadow.harness.tracebacks import hide_our_frames, mask_report
from pytest_walshadow.majors import label
from pytest_walshadow.runtime.pool import BackendChoice, ServerPool
from pytest_walshadow.runtime.waits import DEFAULT_TIMEOUT
from pytest_walshadow.runtime.workspace import disk_parent

if TYPE_CHECKING:
    from pytest_walshadow.runtime.factory import ClusterFactory

_NAME = "walshadow-run"


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = chosen = config.stash[options.KEY]
        self._is_worker = hasattr(config, "workerinput")
        self._teardown = contextlib.ExitStack()
        config.add_cleanup(self._teardown.close)
        self.pool = self._open_pool(chosen.backend)
        self.failures = Failures(keep=chosen.keep)
        self._servers: dict[str, str] = {}
        self._fatal_error: str | None = None
        self._teardown.callback(self.failures.close)
        if self._is_worker:
            config.pluginmanager.register(OrphanWatch(config))

    @classmethod
    def of(cls, config: pytest.Config) -> Run:
        run = config.pluginmanager.get_plugin(_NAME)
        if not isinstance(run, cls):
            config.pluginmanager.register(run := cls(config), _NAME)
        return run

    def _open_pool(self, backend: BackendChoice, scratch: Path | None = None) -> ServerPool:
        pool = ServerPool(
            backend,
            download=not self._options.no_download,
            timeout=self._options.timeout or DEFAULT_TIMEOUT,
            scratch=scratch,
        )
        return self._teardown.enter_context(pool)

    @cached_property
    def disk_pool(self) -> ServerPool:
        """Local servers on a real disk, for the tests that throttle one."""
        return self._open_pool("local", disk_parent())

    def postgres_for(self, request: pytest.FixtureRequest, major: int) -> ClusterFactory:
        postgres = self.pool.get(major)
        if "_walshadow_real_disk" not in request.fixturenames:
            return postgres
        if postgres.runtime.kind != "local":
            pytest.skip(
                "I/O faults need servers that are processes of this machine, not containers"
            )
        return self.disk_pool.get(major)

    @cached_property
    def config_path(self) -> str | None:
        return shipping.local_path(self._config, self._options.config)

    def prepare(self, items: Sequence[pytest.Item]) -> None:
        """Get the servers that these tests need, and mark the tests that must be skipped."""
        by_major: dict[int, list[pytest.Item]] = {}
        for item in items:
            if (major := major_of(item)) and not (_is_skipped(item) or _exclude(item, major)):
                by_major.setdefault(major, []).append(item)
        try:
            self._require_config()
            found = [self._find_server(major, by_major[major]) for major in sorted(by_major)]
            if found and not any(found):
                self.pool.select(None)  # raises, unless some other major can be had
        except SetupError as error:
            self._fatal_error = f"walshadow: {error}"
            if not self._is_worker:  # a worker's reports carry it to the controller
                raise pytest.UsageError(self._fatal_error) from None
        if not self._is_worker:
            self._config.pluginmanager.register(Summary(self._config, self._servers))

    def _require_config(self) -> None:
        """A mistyped option is one error, not one for each test."""
        if self.config_path and not config_exists(self.config_path):
            raise SetupError(
                f"--walshadow-config (ini key walshadow_config): there is no file "
                f"{self.config_path}, and no .d folder of fragments beside it; check the path"
            )

    def _find_server(self, major: int, items: list[pytest.Item]) -> bool:
        try:
            postgres = self.pool.get(major)
        except UnavailableError as error:
            if self._options.majors:
                raise
            self._servers[label(major)] = f"skipped: {error}"
            for item in items:
                item.add_marker(pytest.mark.skip(reason=str(error)))
            return False
        backend = postgres.runtime
        self._servers[label(major)] = f"{backend.version}, {backend.kind} ({backend.origin})"
        for item in items:
            item.user_properties += [
                ("postgresql_version", backend.version),
                ("walshadow_backend", backend.kind),
            ]
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._fatal_error:
            raise SetupError(self._fatal_error)
        if major_of(item):
            read_marker(item)  # a faulty marker fails even a test whose fixtures ignore it

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if not self._config.getoption("fulltrace", False):
            hide_our_frames(call)
        report = yield
        error = call.excinfo.value if call.excinfo and call.when == "setup" else None
        if isinstance(error, WalshadowError):
            report.longrepr = f"{type(error).__name__}: {error}"
        has_servers = major_of(item) or "_walshadow_run" in getattr(item, "fixturenames", ())
        if report.failed and has_servers:
            from pytest_walshadow.settings import SettingsError

            mask_report(report)
            if not isinstance(error, SettingsError):  # no server has seen those settings
                self.failures.explain(report)
        self.failures.forget_failed_pair()
        kept = self.failures.take_kept_notes()
        attach(report, major_of(item), self._servers, kept, self._fatal_error)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        # After this hook xdist gives a worker 5 s, and on a busy disk removal takes longer.
        if self._is_worker:
            self._teardown.close()


def _is_skipped(item: pytest.Item) -> bool:
    """Conditions given as text are left for pytest to evaluate."""
    conditions = (condition for mark in item.iter_markers("skipif") for condition in mark.args)
    return bool(item.get_closest_marker("skip")) or any(
        not isinstance(condition, str) and condition for condition in conditions
    )


def _exclude(item: pytest.Item, major: int) -> bool:
    """Skip the test if its marker asks for other majors."""
    try:
        versions = read_marker(item).versions
    except SetupError:
        return False  # the test's own set-up reports it
    if versions is None or major in versions:
        return False
    wanted = ", ".join(map(str, versions))
    item.add_marker(pytest.mark.skip(reason=f"the shadow marker asks for PostgreSQL {wanted} only"))
    return True
