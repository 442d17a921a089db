"""Adding the shipped conformance suite to a run.

Its modules are added directly, so that their ids do not depend on where the package is installed
and a project's `python_files` cannot hide them.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_walshadow.majors import VERSIONS_DIR

SUITE_DIR = Path(VERSIONS_DIR).with_name("conformance")


class _SuiteModule(pytest.Module):
    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")  # whatever the project's python_functions says


class ShippedSuite:
    def __init__(self, config: pytest.Config) -> None:
        paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
        self._is_named = any(path.resolve().is_relative_to(SUITE_DIR.resolve()) for path in paths)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if collection_path == SUITE_DIR and not self._is_named else None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed and not self._is_named:
            report.result += [
                _SuiteModule.from_parent(collector, path=path, nodeid=f"conformance/{path.name}")
                for path in sorted(SUITE_DIR.glob("test_*.py"))
            ]
        return report
