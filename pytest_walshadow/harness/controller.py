"""The xdist controller's part. It collects nothing and starts nothing: workers do."""

from __future__ import annotations

from typing import Any

import pytest

from pytest_walshadow.harness import options, shipping
from pytest_walshadow.harness.summary import Summary, notes_of


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._summary: Summary | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        chosen = self._config.stash[options.KEY]
        node.workerinput[options.WORKER_INPUT] = {
            "options": chosen._asdict(),
            "files": shipping.pack(chosen),
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        notes = notes_of(report)
        if notes and notes["fatal_error"]:
            raise pytest.UsageError(notes["fatal_error"])
        if notes and not self._summary:
            self._summary = Summary(self._config, notes["servers"])
            self._summary.pytest_runtest_logreport(report)
            self._config.pluginmanager.register(self._summary)
            if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
                for line in self._summary.header():
                    terminal.write_line(line)
