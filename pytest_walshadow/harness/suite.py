"""Adding the shipped conformance suite to a run.

Its modules are added directly, so that their ids do not depend on where the package is installed
and a project's `python_files` cannot hide them.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.harness import options, workers
from pytest_walshadow.majors import VERSIONS_DIR
from pytest_walshadow.subjects.subject import DEFAULT_TIMEOUT, Subject

SUITE_DIR = Path(VERSIONS_DIR).with_name("conformance")

# The other modules test the built-in implementation alone.
_ROLES_MODULE, _TABLE_MODULE = "test_subject.py", "test_shadow_table.py"
_SUBJECT = pytest.StashKey[Subject]()


def subject(config: pytest.Config) -> Subject:
    """This process's subject, started when first asked for and ended with the run."""
    if _SUBJECT not in config.stash:
        chosen = config.stash[options.KEY]
        with _as_usage_error():
            config.stash[_SUBJECT] = Subject.start(
                chosen.subject, chosen.timeout or DEFAULT_TIMEOUT
            )
        config.add_cleanup(config.stash[_SUBJECT].close)
    return config.stash[_SUBJECT]


def baseline(config: pytest.Config) -> Baseline:
    path = workers.local_path(config, config.stash[options.KEY].baseline)
    with _as_usage_error():
        return Baseline.load(path) if path else Baseline()


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except WalshadowError as error:
        raise pytest.UsageError(f"walshadow: {error}") from None


class _SuiteModule(pytest.Module):
    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")  # whatever the project's python_functions says


class ShippedSuite:
    def __init__(self, config: pytest.Config) -> None:
        paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
        self._is_named = any(path.resolve().is_relative_to(SUITE_DIR.resolve()) for path in paths)
        self._config = config

    @cached_property
    def _modules(self) -> list[Path]:
        if not self._config.stash[options.KEY].subject:
            return sorted(SUITE_DIR.glob("test_*.py"))
        has_table = "materialize" in subject(self._config).roles
        return [SUITE_DIR / name for name in [_TABLE_MODULE] * has_table + [_ROLES_MODULE]]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """A subject that cannot start, or a bad baseline, is one error, before any worker's."""
        if not hasattr(session.config, "workerinput"):
            baseline(session.config)
            subject(session.config)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """A property stops at its first failure, so a known mistake would hide a new one."""
        is_property = item.path.resolve() == (SUITE_DIR / _TABLE_MODULE).resolve()
        if is_property and self._has_known_mistakes:
            reason = f"the baseline has findings for materialize; {_ROLES_MODULE} holds it to those"
            item.add_marker(pytest.mark.skip(reason=reason))

    @cached_property
    def _has_known_mistakes(self) -> bool:
        return bool(baseline(self._config).of_role("materialize"))

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """The test that met the breakdown has failed with its cause. The rest would repeat it."""
        if (started := item.config.stash.get(_SUBJECT, None)) and started.why_broken:
            item.session.shouldfail = f"walshadow: the subject {started.name} has broken down"

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path.parent == SUITE_DIR and collection_path.match("test_*.py"):
            return None if collection_path in self._modules else True
        return True if collection_path == SUITE_DIR and not self._is_named else None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed and not self._is_named:
            report.result += [
                _SuiteModule.from_parent(collector, path=path, nodeid=f"conformance/{path.name}")
                for path in self._modules
            ]
        return report
