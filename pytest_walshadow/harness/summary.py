"""The servers' lines in the header, and the table of results by major.

Everything shown travels on test reports, so it reads the same with and without xdist.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, TypedDict

import pytest

from pytest_walshadow.majors import label

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_ATTRIBUTE = "walshadow"
_OUTCOMES = ("passed", "failed", "errors", "skipped")


class Notes(TypedDict):
    major: int | None
    servers: dict[str, str]
    kept: list[str]
    fatal_error: str | None


def attach(
    report: pytest.TestReport,
    major: int | None,
    servers: dict[str, str],
    kept: list[str],
    fatal_error: str | None,
) -> None:
    notes = Notes(major=major, servers=servers, kept=kept, fatal_error=fatal_error)
    setattr(report, _ATTRIBUTE, notes)


def notes_of(report: pytest.TestReport) -> Notes | None:
    return getattr(report, _ATTRIBUTE, None)


class Summary:
    def __init__(self, config: pytest.Config, servers: dict[str, str]) -> None:
        self._config = config
        self._servers = servers
        self._counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._releases: dict[int, str] = {}
        self._majors_of_tests: dict[str, int] = {}
        self._kept: list[str] = []

    def header(self) -> list[str]:
        if self._config.getoption("verbose", 0) < 0:
            return []
        return [f"walshadow {name}: {server}" for name, server in self._servers.items()]

    def pytest_report_collectionfinish(self) -> list[str]:
        return self.header()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        notes = notes_of(report)
        self._kept += notes["kept"] if notes else []
        if notes and notes["major"]:
            self._majors_of_tests[report.nodeid] = notes["major"]
        # The report of a crashed worker's test has no notes, but the one before it had.
        if not (major := self._majors_of_tests.get(report.nodeid)):
            return
        properties = dict(report.user_properties)
        if version := properties.get("postgresql_version"):
            self._releases[major] = f"{version} {properties['walshadow_backend']}"
        if report.failed and report.when in ("setup", "teardown"):
            self._counts[major]["errors"] += 1
        elif report.when == "call" or not report.passed:
            self._counts[major][report.outcome] += 1

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._kept:
            terminalreporter.section("walshadow: kept servers")
            terminalreporter.line("\n".join(self._kept))
        if not self._counts:
            return
        terminalreporter.section("walshadow: results by major")
        terminalreporter.line(_row("major", "server", *_OUTCOMES))
        for major, counts in sorted(self._counts.items()):
            row = _row(
                label(major), self._releases.get(major, "-"), *map(counts.__getitem__, _OUTCOMES)
            )
            terminalreporter.line(row, red=bool(counts["failed"] or counts["errors"]))


def _row(major: str, server: str, *counts: object) -> str:
    return f"{major:<8}{server:<18}" + "".join(f"{count!s:>9}" for count in counts)
