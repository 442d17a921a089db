"""What a run says while it goes and when it ends. The text is made from the JSON."""

import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.conform.fuzz.tally import OUTCOMES, Tally
from pytest_walshadow.masking import visible


class Progress:
    """One line on standard error: redrawn on a terminal, and added now and then to a log."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._due = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def show(self, tally: Tally) -> None:
        if self.elapsed < self._due:
            return
        self._due = self.elapsed + (0.5 if self._is_terminal else 10)
        line = (
            f"{self.elapsed:5.0f} s  {tally.inputs:,} inputs ({tally.inputs / self.elapsed:,.0f}/s)"
            f", {tally.distinct:,} distinct passed, {len(tally.findings)} findings"
        )
        print(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n", end="", file=sys.stderr)

    def finish(self) -> None:
        if self._is_terminal:
            print(file=sys.stderr)


def case_file(folder: Path, case_id: str) -> Path:
    return folder / f"{case_id.replace('/', '-')}.json"


def describe(case_id: str, major: int, conf: str, about: str, file: Path) -> dict[str, Any]:
    return {"id": case_id, "major": major, "conf": conf, "about": about, "file": str(file)}


def summary(tally: Tally, versions: Mapping[int, str], folder: Path) -> dict[str, Any]:
    return {
        "inputs": tally.inputs,
        "distinct_passed": tally.distinct,
        **{outcome: tally.count(outcome) for outcome in OUTCOMES},
        "kinds": {
            kind: {outcome: counts[outcome] for outcome in OUTCOMES}
            for kind, counts in sorted(tally.by_kind.items())
        },
        "majors": {
            major: {
                "server": version,
                "inputs": tally.by_major[major],
                "settings_reached": len(tally.settings[major]),
                "settings": len(guc.catalog(major).settings),
            }
            for major, version in versions.items()
        },
        "findings": [
            describe(case.id, major, case.conf, case.about, case_file(folder, case.id))
            for major, case in tally.findings.values()
        ],
    }


def print_report(report: Mapping[str, Any]) -> None:
    print(f"{'kind of input':18}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for kind, counts in report["kinds"].items():
        print(f"{kind:18}" + "".join(f"{count:11,}" for count in counts.values()))
    print()
    for row in report["majors"].values():
        reach = f"{row['settings_reached']} of {row['settings']} settings"
        print(f"PostgreSQL {row['server']}: {row['inputs']:,} inputs, {reach}")
    print_findings(report["findings"])
    print(
        f"seed {report['seed']}: {report['inputs']:,} inputs in {report['seconds']:.0f} s, "
        f"{report['distinct_passed']:,} distinct passed, {report['disagreed']:,} disagreed"
    )


def print_findings(findings: list[dict[str, Any]]) -> None:
    for finding in findings:
        print(f"\n{finding['id']} on {finding['major']}: {visible(finding['conf'])}")
        print(f"  {visible(finding['about'])}")
        replay_arguments = ["--pg", str(finding["major"]), "--replay", finding["file"]]
        print(f"  replay: walshadow-conf fuzz {shlex.join(replay_arguments)}")
    print()
