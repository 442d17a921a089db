"""What a check found: each problem once, with the majors that have it, and without secrets."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.problems import NOT_CHECKED, ReportedProblem
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import MASK, mask_line, mask_problem
from pytest_walshadow.output import span

EMPTY_PIPE = "it is empty"


class CheckedInput(NamedTuple):
    """How one configuration fared."""

    path: str
    kind: str
    label: str
    """The path, with the name of the service or the cluster if the file may hold several."""
    majors: tuple[int, ...]
    refused_on: tuple[int, ...]
    ok: bool
    """False for an error, and under `strict` for a warning."""
    outcome: str
    """The same in words, such as "ok on PostgreSQL 18"."""


class Assessment(NamedTuple):
    configuration: Configuration
    versions: Sequence[Version]
    problems: list[ReportedProblem]
    strict: bool
    ignored: int


class CheckReport:
    """What `check_paths` returns."""

    def __init__(
        self, assessments: Sequence[Assessment], refusals: list[str], skipped: list[ReportedProblem]
    ) -> None:
        found = _merged([*(p for each in assessments for p in each.problems), *skipped])
        versions = {version for each in assessments for version in each.versions}
        ordered = sorted(versions, key=lambda each: (each.major, each.minor is None, each.minor))
        names = (guc.catalog(v.major).release if v.minor is None else str(v) for v in ordered)
        self.inputs = [_summary(each) for each in assessments]
        """One for each configuration that was checked."""
        self.problems = [each for each in found if each.code != NOT_CHECKED]
        """The errors and warnings, by file and line."""
        self.not_checked = [each for each in found if each.code == NOT_CHECKED]
        """What has no reader, or only a host or a template can settle. `message` is the reason."""
        self.releases = list(dict.fromkeys(names))
        """The minor releases that the verdicts speak for."""
        self.unreadable = refusals
        """One line for each named file that is no configuration."""
        self.ignored = sum(each.ignored for each in assessments)
        """How many problems an option or a comment has hidden."""
        self.servers: list[str] = []
        """The releases of the real servers that `live` asked."""
        self.diff: str | None = None
        """With `fix` or `diff`: the changes, as a unified diff."""
        self.fixed = 0
        """How many fixes were written."""

    def __repr__(self) -> str:
        return f"<CheckReport: {'ok' if self.ok else 'failed'}, {len(self.problems)} problems>"

    @property
    def ok(self) -> bool:
        """Whether every input was read, and passed."""
        return not self.unreadable and all(each.ok for each in self.inputs)


def in_order(problems: Sequence[ReportedProblem]) -> list[ReportedProblem]:
    """By file and line. Files keep the order in which they first had a problem."""
    rank = {file: index for index, file in enumerate(dict.fromkeys(p.file for p in problems))}
    return sorted(problems, key=lambda p: (rank[p.file], p.line or 0, p.text_column))


def _merged(problems: list[ReportedProblem]) -> list[ReportedProblem]:
    """A file that several configurations read has its problems once."""
    majors: dict[ReportedProblem, tuple[int, ...]] = {}
    for each in problems:
        key = each._replace(majors=())
        majors[key] = tuple(sorted({*majors.get(key, ()), *each.majors}))
    return in_order([_masked(each)._replace(majors=found) for each, found in majors.items()])


def _masked(problem: ReportedProblem) -> ReportedProblem:
    masked, fix = mask_problem(problem), problem.fix
    if fix and (
        masked != problem
        or MASK in (masked.text or "")
        or any(mask_line(edit.text) != edit.text for edit in fix.edits)
    ):
        return masked._replace(fix=fix._replace(edits=()))
    return masked


def _summary(assessment: Assessment) -> CheckedInput:
    source, versions, problems, strict, _ = assessment
    majors = tuple(dict.fromkeys(major for major, _ in versions))
    refused = sorted({m for each in problems if each.severity == "error" for m in each.majors})
    codes = {each.code for each in problems}
    ok = not refused and not (strict and codes - {NOT_CHECKED})
    fine = span(major for major in majors if major not in refused)
    if "limit" in codes:
        outcome = "no verdict, as it is past a limit"
    elif source.failure:
        outcome = "no verdict, as it cannot be read"
    elif source.content == b"":
        outcome = EMPTY_PIPE
    elif source.kind == "empty":
        outcome = "it gives PostgreSQL no settings"
    elif refused:
        outcome = f"refused on PostgreSQL {span(refused)}"
        outcome += f" but not on {fine} (choose majors with --pg)" if fine else ""
    else:
        outcome = f"{'ok' if ok else 'fails --strict, but starts'} on PostgreSQL {fine}"
        outcome += ", as far as it could be checked" if NOT_CHECKED in codes else ""
    return CheckedInput(source.path, source.kind, source.label, majors, tuple(refused), ok, outcome)
