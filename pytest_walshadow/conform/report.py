"""A run's result, set against the baseline: what every output format says."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_walshadow.conform.baseline import Baseline, Fixed
from pytest_walshadow.conform.display import block, one_line, to_word
from pytest_walshadow.conform.findings import Case, Finding, RoleRun, gather
from pytest_walshadow.output import counted, shown


@dataclass(frozen=True)
class ConformanceReport:
    name: str
    spec: str | None
    """The subject as it was named; None for the built-in one."""
    seed: int
    servers: Mapping[int, str]
    runs: Sequence[RoleRun]
    baseline: Baseline = field(default_factory=Baseline)
    skipped: Sequence[str] = ()
    """Why some majors were not run."""

    @cached_property
    def new(self) -> list[Finding]:
        return gather(self.runs)

    @cached_property
    def known(self) -> list[Finding]:
        """One that has spread to other inputs is listed as new, with only those."""
        spread = {finding.id for finding in self.new}
        return [finding for finding in gather(self.runs, known=True) if finding.id not in spread]

    @property
    def findings(self) -> list[Finding]:
        return [*self.new, *self.known]

    @cached_property
    def fixed(self) -> list[Fixed]:
        return self.baseline.fixed(self.runs)

    @property
    def unfinished(self) -> list[RoleRun]:
        """No baseline excuses these: what was not searched may hide anything."""
        return [run for run in self.runs if run.stopped]

    @property
    def passed(self) -> bool:
        return not (self.new or self.fixed or self.unfinished)

    @property
    def notes(self) -> list[str]:
        """What this run could not establish."""
        notes = [note for run in self.runs for note in run.notes]
        known = [(run, each) for run in self.runs for each in run.failures if each.known]
        if count := sum(
            each.is_listed and not (each.is_met or each.is_only_alike) for _, each in known
        ):
            notes.append(
                f"the baseline predates the inputs of {counted(count, 'failure')}, which were "
                "matched by their class; record them with --write-baseline"
            )
        for run, each in {f.cause.group: (run, f) for run, f in known if f.is_only_alike}.values():
            notes.append(
                f"the baseline never met this input, which has the symptom of {each.known}; "
                f"it may be another mistake: {self._replay(run.role, each.cause.case, [run.major])}"
            )
        return list(dict.fromkeys(notes))

    def reason(self, finding: Finding) -> str:
        known = self.baseline.entries.get(finding.id)
        return one_line(known.reason) if known else ""

    def replay_command(self, finding: Finding) -> str:
        """For the majors that showed the very input of its example."""
        case = finding.example.case
        majors = [major for major, each in finding.examples.items() if each.case == case]
        return self._replay(finding.role, case, majors)

    def _replay(self, role: str, case: Case, majors: Sequence[int]) -> str:
        words = ["walshadow-conf", "conform"]
        if self.spec is not None:
            words += ["--subject", shown(self.spec)]
        words += ["--pg", ",".join(map(str, majors))]
        return shlex.join([*words, "--replay", to_word(role, case)])

    @property
    def accounted_for(self) -> list[tuple[str, str]]:
        """The id and the state of each of the baseline's entries that is known or fixed."""
        rows = [(each.id, f"known. {self.reason(each)}") for each in self.known]
        return rows + [(one_line(fixed.known.id), str(fixed)) for fixed in self.fixed]

    def verdict(self) -> str:
        parts = [counted(len(self.findings), "finding") if self.findings else "no findings"]
        if self.baseline.entries:
            parts[0] += f" ({len(self.new)} new, {len(self.known)} known), {len(self.fixed)} fixed"
        if self.unfinished:
            parts.append(f"stopped: {block(self.unfinished[0].stopped or '')[0]}")
        return f"{'Passed' if self.passed else 'Failed'}: {'; '.join(parts)}."


def coverage(run: RoleRun) -> str:
    judged = run.asked - run.unsupported
    text = f"{counted(judged, 'request')} judged"
    if run.unsupported:
        text += f", {run.unsupported} unsupported"
    if run.stopped:
        return f"{text}; stopped: {' '.join(block(run.stopped))}"
    return text if judged else f"{text}: nothing is proved"
