"""What a check found: each problem once, with the majors that have it, and without secrets."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import NOT_CHECKED, Configuration, Fix, LocatedProblem
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import MASK, mask_line, mask_problem
from pytest_walshadow.output import without_major


class ReportedProblem(NamedTuple):
    """A problem as `guc.Problem` has it, with its columns, its majors and its fix."""

    code: str
    severity: Literal["error", "warning"]
    file: str | None
    line: int | None
    name: str | None
    message: str
    hint: str | None
    text: str | None
    majors: tuple[int, ...]
    column: int | None
    """Counted in characters from 1."""
    end_column: int | None
    """The first column after the fault."""
    text_column: int
    """The column at which `text` starts. Of a crowded line, only a part is quoted."""
    fix: Fix | None
    """It has no edits if they would show a secret."""


class CheckedInput(NamedTuple):
    """How one configuration fared."""

    path: str
    kind: str
    label: str
    """The path, with the name of the service or the cluster if the file may hold several."""
    majors: tuple[int, ...]
    refused_on: tuple[int, ...]
    codes: frozenset[str]
    ok: bool
    """False for an error, and under `strict` for a warning."""


class Assessment(NamedTuple):
    configuration: Configuration
    problems: dict[Version, list[LocatedProblem]]
    strict: bool
    ignored: int


class CheckReport:
    """What `check_paths` returns."""

    def __init__(
        self, assessments: Sequence[Assessment], refusals: list[str], skipped: list[guc.Problem]
    ) -> None:
        self.assessments = assessments
        self.inputs = [_summary(each) for each in assessments]
        """One for each configuration that was checked."""
        self.unreadable = refusals
        """One line for each file that is no configuration, or is for an unsupported major."""
        self.ignored = sum(each.ignored for each in assessments)
        """How many problems an option or a comment has hidden."""
        self.servers: list[str] = []
        """The releases of the real servers that `live` asked."""
        self.diff: str | None = None
        """With `fix` or `diff`: the changes, as a unified diff."""
        self.fixed = 0
        """How many fixes were written."""
        self._skipped = skipped

    def __repr__(self) -> str:
        return f"<CheckReport: {'ok' if self.ok else 'failed'}, {len(self.problems)} problems>"

    @property
    def ok(self) -> bool:
        """Whether every input was read, and passed."""
        return not self.unreadable and all(each.ok for each in self.inputs)

    @property
    def problems(self) -> list[ReportedProblem]:
        """The errors and warnings, by file and line."""
        return [each for each in self.everything if each.code != NOT_CHECKED]

    @property
    def not_checked(self) -> list[ReportedProblem]:
        """What only a build, a host or a template can settle. `message` is the reason."""
        return [each for each in self.everything if each.code == NOT_CHECKED]

    @property
    def releases(self) -> list[str]:
        """The minor releases that the verdicts speak for."""
        versions = {version for each in self.assessments for version in each.problems}
        ordered = sorted(versions, key=lambda each: (each.major, each.minor is None, each.minor))
        names = (guc.catalog(v.major).release if v.minor is None else str(v) for v in ordered)
        return list(dict.fromkeys(names))

    @cached_property
    def everything(self) -> list[ReportedProblem]:
        """Both lists together. Files keep the order in which they first had a problem."""
        majors: dict[LocatedProblem, set[int]] = {LocatedProblem(p): set() for p in self._skipped}
        for assessment in self.assessments:
            for (major, _), found in assessment.problems.items():
                for each in found:
                    message = without_major(each.problem.message, major)
                    each = each._replace(problem=each.problem._replace(message=message))
                    majors.setdefault(each, set()).add(major)
        files = dict.fromkeys(each.problem.file for each in majors)
        rank = {file: index for index, file in enumerate(files)}
        reported = [_reported(each, found_on) for each, found_on in majors.items()]
        return sorted(reported, key=lambda p: (rank[p.file], p.line or 0, p.text_column))


def _reported(located: LocatedProblem, majors: Iterable[int]) -> ReportedProblem:
    problem, span, text_column, fix = located
    masked = mask_problem(problem)
    if fix and (
        masked != problem
        or MASK in (masked.text or "")
        or any(mask_line(e.text) != e.text for e in fix.edits)
    ):
        fix = fix._replace(edits=())
    column, end_column = span or (None, None)
    return ReportedProblem(*masked, tuple(sorted(majors)), column, end_column, text_column, fix)


def _summary(assessment: Assessment) -> CheckedInput:
    source, found, strict, _ = assessment
    problems = [(major, each.problem) for (major, _), some in found.items() for each in some]
    refused = {major for major, problem in problems if problem.severity == "error"}
    codes = frozenset(problem.code for _, problem in problems)
    return CheckedInput(
        source.path,
        source.kind,
        source.label,
        tuple(dict.fromkeys(major for major, _ in found)),
        tuple(sorted(refused)),
        codes,
        ok=not refused and not (strict and codes - {NOT_CHECKED}),
    )
