"""A run's result, set against the baseline: what every output format says."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_walshadow.conform.baseline import Baseline, Fixed
from pytest_walshadow.conform.display import block, describe, one_line, to_word
from pytest_walshadow.conform.findings import Case, Finding, RoleRun, gather
from pytest_walshadow.output import counted, shown

_MAX_OTHER_IDS = 3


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

    def details(self, finding: Finding) -> list[tuple[str, str]]:
        """Labelled lines, safe to print."""
        fault = finding.example.fault
        rows = [("input", line) for line in describe(finding.example.case)]
        rows.append(("subject", one_line(fault.subject)))
        rows += [("stderr", line) for line in block(fault.stderr)]
        by_result: dict[str, list[str]] = {}
        for major, result in sorted(server_results(finding).items()):
            by_result.setdefault(result, []).append(str(major))
        rows += [
            (f"PostgreSQL {', '.join(majors)}", result) for result, majors in by_result.items()
        ]
        if finding.example.why:
            rows.append(("why", finding.example.why))
        if finding.input_count > 1:
            rows.append(("seen on", f"{finding.input_count} inputs{_other_ids(finding)}"))
        if finding.id in self.baseline.entries and any(finding is each for each in self.new):
            rows.append(("baseline", "lists this id, but not this outcome on this input"))
        return [*rows, ("replay", self.replay_command(finding))]

    def verdict(self) -> str:
        parts = [counted(len(self.findings), "finding") if self.findings else "no findings"]
        if self.baseline.entries:
            parts[0] += f" ({len(self.new)} new, {len(self.known)} known), {len(self.fixed)} fixed"
        if self.unfinished:
            parts.append(f"stopped: {block(self.unfinished[0].stopped or '')[0]}")
        return f"{'Passed' if self.passed else 'Failed'}: {'; '.join(parts)}."


def _other_ids(finding: Finding) -> str:
    others = [key.partition("/")[2] for key in finding.ids[1:]]
    if len(others) > _MAX_OTHER_IDS:
        others[_MAX_OTHER_IDS - 1 :] = [f"{len(others) - _MAX_OTHER_IDS + 1} more"]
    return f", also as {one_line(', '.join(others))}" if others else ""


def server_results(finding: Finding) -> dict[int, str]:
    """What each major did."""
    done = dict.fromkeys(finding.clean_majors, "does not show this finding")
    for major, example in finding.examples.items():
        done[major] = one_line(example.fault.server) or "was given nothing to judge"
        if example.case != finding.example.case:
            done[major] += f" (with {'; '.join(describe(example.case))})"
    return done


def coverage(run: RoleRun) -> str:
    judged = run.asked - run.unsupported
    text = f"{counted(judged, 'request')} judged"
    if run.unsupported:
        text += f", {run.unsupported} unsupported"
    if run.stopped:
        return f"{text}; stopped: {' '.join(block(run.stopped))}"
    return text if judged else f"{text}: nothing is proved"


def fixed_message(fixed: Fixed) -> str:
    majors = ", ".join(map(str, fixed.majors))
    state = "partly fixed: fewer inputs show it" if fixed.partly else "fixed: no longer found"
    return f"{state} on {majors}; update the baseline with --write-baseline"
