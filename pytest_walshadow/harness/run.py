"""One process's servers for one pytest run. Loaded only when a collected test needs a server."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path

import pytest

import pytest_walshadow.shadow.pair  # noqa: F401  (before a test can mock what it needs)
from pytest_walshadow.errors import SetupError, UnavailableError, WalshadowError
from pytest_walshadow.guc import catalog
from pytest_walshadow.harness import options, workers
from pytest_walshadow.harness.failures import Failures
from pytest_walshadow.harness.marker import config_exists, read_marker
from pytest_walshadow.harness.options import major_of
from pytest_walshadow.harness.summary import ReportNotes, RunSummary
from pytest_walshadow.harness.tracebacks import hide_our_frames, mask_report
from pytest_walshadow.majors import label
from pytest_walshadow.runtime.base import NO_SPACE_REMEDY
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import BackendChoice, ServerPool
from pytest_walshadow.runtime.waits import DEFAULT_TIMEOUT
from pytest_walshadow.runtime.workspace import disk_parent
from pytest_walshadow.settings import SettingsError

_NAME = "walshadow-run"


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = chosen = config.stash[options.KEY]
        self._is_worker = hasattr(config, "workerinput")
        self.teardown = contextlib.ExitStack()
        self.failures = Failures(keep=chosen.keep)
        config.pluginmanager.register(self.failures)
        config.add_cleanup(self._close)
        self.pool = self._open_pool(chosen.backend)
        self._header: dict[str, str] = {}
        self._servers: dict[int | None, str] = {}
        self._fatal_error: str | None = None
        if workers.is_child_of_controller(config):
            # xdist ends an orphaned worker too, but only after 5 s, or 15 s if SIGINT is ignored.
            self.pool.supervisor.end_with_parent()

    def _close(self) -> None:
        with self.teardown:
            self.failures.close()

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
            extensions=self._options.extensions,
        )
        return self.teardown.enter_context(pool)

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

    def postgres_or_skip(self, major: int) -> ClusterFactory:
        """A missing major is an error only if majors were asked for."""
        try:
            return self.pool.get(major)
        except UnavailableError as error:
            if self._options.majors and not self._can_only_skip:
                raise
            pytest.skip(str(error))

    @cached_property
    def config_path(self) -> str | None:
        return workers.local_path(self._config, self._options.config)

    def prepare(self, items: Sequence[pytest.Item]) -> None:
        """Get the servers that these tests need, and mark the tests that must be skipped."""
        by_major: dict[int, list[pytest.Item]] = {}
        for item in items:
            if (major := major_of(item)) and not (_is_skipped(item) or _exclude(item, major)):
                by_major.setdefault(major, []).append(item)
        try:
            self._require_config()
            found = [self._find_server(major, by_major[major]) for major in sorted(by_major)]
            if found and not any(found) and not self._can_only_skip:
                self.pool.select(None)  # raises, unless some other major is available
        except SetupError as error:
            self._fatal_error = f"walshadow: {error}"
            if not self._is_worker:  # a worker's reports carry it to the controller
                raise pytest.UsageError(self._fatal_error) from None
        if not self._is_worker:
            self._config.pluginmanager.register(RunSummary(self._config, self._header))
        for major in filter(None, self._servers):  # read before a test can fake the file system
            catalog(major).shipped_libraries  # noqa: B018

    @property
    def _can_only_skip(self) -> bool:
        return self._options.backend == "container" and bool(self.pool.why_no_container)

    def _require_config(self) -> None:
        """A mistyped option is one error, not one for each test."""
        if self.config_path and not config_exists(self.config_path):
            raise SetupError(
                f"--walshadow-config (ini key walshadow_config): there is no file "
                f"{self.config_path}, and no .d directory of fragments beside it; check the path"
            )

    def _find_server(self, major: int, items: list[pytest.Item]) -> bool:
        try:
            runtime = self.postgres_or_skip(major).runtime
        except pytest.skip.Exception as reason:
            self._header[label(major)] = f"skipped: {reason}"
            for item in items:
                item.add_marker(pytest.mark.skip(reason=str(reason)))
            return False
        self._header[label(major)] = f"{runtime.version}, {runtime.kind} ({runtime.origin})"
        self._servers[major] = f"{runtime.version} {runtime.kind}"
        for item in () if self._options.no_junit_properties else items:
            item.user_properties += [
                ("postgresql_version", runtime.version),
                ("walshadow_backend", runtime.kind),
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
        if call.excinfo:
            hide_our_frames(call.excinfo.value)
        report = yield
        error = call.excinfo.value if call.excinfo and call.when == "setup" else None
        if isinstance(error, WalshadowError):
            report.longrepr = f"{type(error).__name__}: {error}"
        major = major_of(item)
        has_servers = major or "_walshadow_run" in getattr(item, "fixturenames", ())
        if report.failed and has_servers:
            mask_report(report, call)
            said = str(call.excinfo.value) if call.excinfo else ""
            if "No space left on device" in said and NO_SPACE_REMEDY not in said:
                report.sections.append(("walshadow: the disk is full", NO_SPACE_REMEDY))
            if not isinstance(error, SettingsError):  # no server has seen those settings
                self.failures.explain(report)
        self.failures.forget_failed_block()
        vars(report)["walshadow"] = ReportNotes(
            major=major,
            server=self._servers.get(major),
            header=self._header,
            kept=self.failures.take_kept_notes(),
            fatal_error=self._fatal_error,
        )
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        # After this hook xdist gives a worker 5 s, and on a busy disk removal takes longer.
        if self._is_worker:
            self._close()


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
