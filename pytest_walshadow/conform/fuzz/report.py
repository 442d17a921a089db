"""What a run has covered and found, and how it says so. The text is made from the JSON."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.cases import Case
from pytest_walshadow.conform.fuzz.batches import Batch
from pytest_walshadow.masking import visible

OUTCOMES = ("accepted", "refused", "undecided", "disagreed")

_SEEN_BITS = 2**29  # 64 MB, however long the run


class Tally:
    def __init__(self) -> None:
        self.distinct = 0
        """Different inputs that passed. Two can share a bit of the table, so this errs low."""
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.by_major: Counter[int] = Counter()
        self.settings: dict[int, set[str]] = defaultdict(set)
        self.findings: dict[str, Case] = {}
        self._seen = bytearray(_SEEN_BITS // 8)

    @property
    def inputs(self) -> int:
        return self.by_major.total()

    def count(self, outcome: str) -> int:
        return sum(count for (_, each), count in self.outcomes.items() if each == outcome)

    def progress(self, seconds: float, expected: int | None) -> str:
        """`expected` is the number of inputs in an exhaustive run."""
        done = (
            f"{self.inputs * 100 // expected}% done"
            if expected
            else f"{self.distinct:,} distinct passed"
        )
        rate = f"{self.inputs:,} inputs ({self.inputs / seconds:,.0f}/s)"
        return f"{rate}, {done}, {len(self.findings)} findings"

    def add(self, batch: Batch) -> list[Case]:
        """Take a batch in. Returns those of its findings that are new."""
        self.by_major[batch.major] += batch.outcomes.total()
        self.settings[batch.major] |= batch.settings
        self.outcomes += batch.outcomes
        for digest in batch.agreed:
            index, bit = divmod(digest % _SEEN_BITS, 8)
            self.distinct += not self._seen[index] >> bit & 1
            self._seen[index] |= 1 << bit
        return [new for new in batch.findings if self.findings.setdefault(new.id, new) is new]


def case_file(directory: Path, case_id: str) -> Path:
    return directory / f"{case_id.replace('/', '-')}.json"


def describe(case: Case, major: int, about: str, file: Path) -> dict[str, Any]:
    return {"id": case.id, "major": major, "conf": case.conf, "about": about, "file": str(file)}


def summary(tally: Tally, versions: Mapping[int, str], directory: Path) -> dict[str, Any]:
    return {
        "inputs": tally.inputs,
        **{outcome: tally.count(outcome) for outcome in OUTCOMES},
        "kinds": {
            kind: {outcome: tally.outcomes[kind, outcome] for outcome in OUTCOMES}
            for kind, _ in sorted(tally.outcomes)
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
            describe(case, min(case.answers), case.about, case_file(directory, case.id))
            for case in tally.findings.values()
        ],
    }


def print_report(report: Mapping[str, Any]) -> None:
    print(f"{'kind of input':18}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for kind, counts in report["kinds"].items():
        print(f"{kind:18}" + "".join(f"{count:11,}" for count in counts.values()))
    print()
    for row in report["majors"].values():
        reach = f", {row['settings_reached']} of {row['settings']} settings"
        print(f"PostgreSQL {row['server']}: {row['inputs']:,} inputs{reach * ('seed' in report)}")
    print_findings(report["findings"])
    shard = "" if report["shard"] == "1/1" else f", shard {report['shard']}"
    if "seed" in report:
        run, passed = f"seed {report['seed']}", f"{report['distinct_passed']:,} distinct"
    else:
        run, passed = f"up to {report['exhaustive']} characters", f"{report['passed']:,}"
    print(
        f"{run}{shard}: {report['inputs']:,} inputs in {report['seconds']:.0f} s, "
        f"{passed} passed, {report['disagreed']:,} disagreed"
    )
    if left := report.get("expected", report["inputs"]) - report["inputs"]:
        print(f"INCOMPLETE: the run stopped with {left:,} inputs untried")


def print_findings(findings: list[dict[str, Any]]) -> None:
    for finding in findings:
        print(f"\n{finding['id']} on {finding['major']}: {visible(finding['conf'])}")
        print(f"  {visible(finding['about'])}")
        replay_arguments = ["--pg", str(finding["major"]), "--replay", finding["file"]]
        print(f"  replay: walshadow-conf fuzz {shlex.join(replay_arguments)}")
    print()
