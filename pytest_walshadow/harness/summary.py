"""The servers' lines in the header, and the table of results by major.

Everything shown travels on test reports, so it reads the same with and without xdist.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TypedDict

import pytest

from pytest_walshadow.majors import label

_OUTCOMES = ("passed", "failed", "errors", "skipped")
# From add_report_section("call", "walshadow note").
_REMARK_SECTION = "Captured walshadow note call"


class ReportNotes(TypedDict):
    """A report's `walshadow` attribute."""

    major: int | None
    server: str | None
    """The release and the back end that this test ran on."""
    header: dict[str, str]
    kept: list[str]
    fatal_error: str | None


class RunSummary:
    """xdist's controller collects nothing, so its `header` is empty until the first report."""

    def __init__(self, config: pytest.Config, header: dict[str, str]) -> None:
        self._config = config
        self._header = header
        self._counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._servers: dict[int, str] = {}
        self._majors_of_tests: dict[str, int] = {}
        self._passes: defaultdict[tuple[str, str], dict[int, bool]] = defaultdict(dict)
        self._kept: list[str] = []
        self._remarks: set[str] = set()

    def pytest_report_collectionfinish(self) -> list[str]:
        if self._config.getoption("verbose", 0) < 0:
            return []
        return [f"walshadow {name}: {server}" for name, server in self._header.items()]

    def _take(self, test: str, notes: ReportNotes) -> None:
        if notes["fatal_error"]:
            raise pytest.UsageError(notes["fatal_error"])
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and not self._header:
            self._header = notes["header"]
            for line in self.pytest_report_collectionfinish():
                terminal.write_line(line)
        self._kept += notes["kept"]
        if major := notes["major"]:
            self._majors_of_tests[test] = major
            if notes["server"]:
                self._servers[major] = notes["server"]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if notes := getattr(report, "walshadow", None):
            self._take(report.nodeid, notes)
        self._remarks.update(text for title, text in report.sections if title == _REMARK_SECTION)
        # The report of a crashed worker's test has no notes, but the one before it had.
        if not (major := self._majors_of_tests.get(report.nodeid)):
            return
        if report.failed and report.when in ("setup", "teardown"):
            self._counts[major]["errors"] += 1
        elif report.when == "call" or not report.passed:
            self._counts[major][report.outcome] += 1
        if report.failed or (report.passed and report.when == "call"):
            test = report.nodeid.replace(label(major), "*")
            self._passes[getattr(report, "worker_id", ""), test][major] = report.passed

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._kept:
            terminalreporter.section("walshadow: kept servers")
            terminalreporter.line("\n".join(self._kept))
        if not self._counts:
            return
        terminalreporter.section("walshadow: results by major")
        terminalreporter.line(_row("major", "server", *_OUTCOMES))
        for major, counts in sorted(self._counts.items()):
            row = _row(label(major), self._servers.get(major, "-"), *(counts[k] for k in _OUTCOMES))
            terminalreporter.line(row, red=bool(counts["failed"] or counts["errors"]))
        for remark in sorted(self._remarks):
            terminalreporter.line(remark)
        for (_, test), passes in self._passes.items():
            first, *later = passes
            if later and passes[first] and not any(passes[major] for major in later):
                terminalreporter.line(
                    f"{test} passed only the first time that it ran in its process. To tell a "
                    "difference between majors from global state that it left, run it with "
                    f"--walshadow-pg={later[0]} alone."
                )
                break


def _row(major: str, server: str, *counts: object) -> str:
    return f"{major:<8}{server:<18}" + "".join(f"{count!s:>9}" for count in counts)
