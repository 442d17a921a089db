"""A run's result, set against the baseline: what every output format says."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_walshadow.conform import replay
from pytest_walshadow.conform.baseline import Baseline, Fixed
from pytest_walshadow.masking import mask_passwords, visible
from pytest_walshadow.subjects.display import block, describe, shown
from pytest_walshadow.subjects.findings import Finding, Outcome, gather


@dataclass(frozen=True)
class Report:
    name: str
    spec: str | None
    """The subject as it was named; None for the built-in one."""
    seed: int
    servers: Mapping[int, str]
    outcomes: Sequence[Outcome]
    baseline: Baseline = field(default_factory=Baseline)
    skipped: Sequence[str] = ()
    """Why some majors were not run."""

    @cached_property
    def findings(self) -> list[Finding]:
        """One that has spread beyond the baseline's inputs shows a new input, not the old one."""
        return [
            replace(finding, sightings=self.baseline.regressions(finding) or finding.sightings)
            for finding in gather(self.outcomes)
        ]

    @cached_property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if not self.baseline.covers(finding)]

    @cached_property
    def known(self) -> list[Finding]:
        return [finding for finding in self.findings if self.baseline.covers(finding)]

    @cached_property
    def fixed(self) -> list[Fixed]:
        fixed = self.baseline.fixed(self.outcomes)
        # Any other change may be the reason that an input no longer fails as it did.
        return fixed if fixed or self.new else self.baseline.partly_fixed(self.outcomes)

    @cached_property
    def unfinished(self) -> list[Outcome]:
        """No baseline excuses these: what was not searched may hide anything."""
        return [outcome for outcome in self.outcomes if outcome.stopped]

    @property
    def passed(self) -> bool:
        return not (self.new or self.fixed or self.unfinished)

    def reason(self, finding: Finding) -> str:
        known = self.baseline.entries.get(finding.id)
        return shown(known.reason) if known else ""

    def replay_command(self, finding: Finding) -> str:
        """For the majors that showed the very input of its example."""
        example = finding.example
        majors = [
            major for major in finding.majors if finding.sightings[major].case == example.case
        ]
        words = ["walshadow-conf", "conform"]
        if self.spec is not None:
            words += ["--subject", visible(mask_passwords(self.spec))]
        words += ["--pg", ",".join(map(str, majors))]
        return shlex.join([*words, "--replay", replay.encode(example.role, example.case)])

    def details(self, finding: Finding) -> list[tuple[str, str]]:
        """Labelled lines, safe to print."""
        example = finding.example
        rows = [("input", line) for line in describe(example.case)]
        rows.append(("subject", shown(example.fault.subject)))
        if example.fault.stderr:
            rows += [("stderr", line) for line in block(example.fault.stderr)]
        by_deed: dict[str, list[str]] = {}
        for major, deed in sorted(deeds(finding).items()):
            by_deed.setdefault(deed, []).append(str(major))
        rows += [(f"PostgreSQL {', '.join(majors)}", deed) for deed, majors in by_deed.items()]
        if self.baseline.regressions(finding):
            rows.append(("baseline", "lists this id, but not this input"))
        return [*rows, ("replay", self.replay_command(finding))]

    def verdict(self) -> str:
        parts = [f"{len(self.findings) or 'no'} finding{'' if len(self.findings) == 1 else 's'}"]
        if self.baseline.entries:
            parts[0] += f" ({len(self.new)} new, {len(self.known)} known), {len(self.fixed)} fixed"
        if self.unfinished:
            parts.append("the search stopped early")
        return f"{'Passed' if self.passed else 'Failed'}: {'; '.join(parts)}."


def deeds(finding: Finding) -> dict[int, str]:
    """What each major did."""
    done = dict.fromkeys(finding.clean_majors, "does not show this finding")
    for major, sighting in finding.sightings.items():
        done[major] = shown(sighting.fault.server) or "was given nothing to judge"
        if sighting.case != finding.example.case:
            done[major] += f" (with {'; '.join(describe(sighting.case))})"
    return done


def coverage(outcome: Outcome) -> str:
    judged = outcome.asked - outcome.unsupported
    text = f"{judged} request{'' if judged == 1 else 's'} judged"
    if outcome.unsupported:
        text += f", {outcome.unsupported} unsupported"
    if outcome.stopped:
        return f"{text}; stopped early: {outcome.stopped}"
    return text if judged else f"{text}: nothing is proved"


def fixed_message(fixed: Fixed) -> str:
    majors = ", ".join(map(str, fixed.majors))
    state = "partly fixed: fewer inputs show it" if fixed.partly else "fixed: no longer found"
    return f"{state} on {majors}; update the baseline with --write-baseline"
