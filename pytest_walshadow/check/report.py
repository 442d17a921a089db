"""Findings gathered over inputs and majors: one for each problem, with the majors that have it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pytest_walshadow.check.inputs import Input
from pytest_walshadow.cli.output import without_major
from pytest_walshadow.guc import Problem
from pytest_walshadow.masking import mask_problem

NOT_CHECKED = "not-checked"


class Finding(NamedTuple):
    problem: Problem
    majors: tuple[int, ...]


class Verdict(NamedTuple):
    """How one input fared."""

    input: Input
    majors: tuple[int, ...]
    refused_on: tuple[int, ...]
    codes: set[str]


def not_checked(
    file: str | None, line: int | None, name: str | None, reason: str, text: str | None
) -> Problem:
    return Problem(NOT_CHECKED, "warning", file, line, name, reason, None, text)


class Report:
    def __init__(self) -> None:
        self.verdicts: list[Verdict] = []
        self.servers: list[str] = []
        """The releases that `--live` asked."""
        self._majors: dict[Problem, set[int]] = {}

    def add(self, source: Input, problems: Mapping[int, Iterable[Problem]]) -> None:
        refused, codes = set(), set()
        for major, found in problems.items():
            for problem in found:
                message = without_major(problem.message, major)
                self._majors.setdefault(problem._replace(message=message), set()).add(major)
                codes.add(problem.code)
                if problem.severity == "error":
                    refused.add(major)
        self.verdicts.append(Verdict(source, tuple(problems), tuple(sorted(refused)), codes))

    @property
    def ok(self) -> bool:
        return not any(verdict.refused_on for verdict in self.verdicts)

    def findings(self) -> list[Finding]:
        """Masked, by file and line. Files keep the order in which they first had a problem."""
        files = dict.fromkeys(problem.file for problem in self._majors)
        rank = {file: index for index, file in enumerate(files)}
        ordered = sorted(self._majors, key=lambda problem: (rank[problem.file], problem.line or 0))
        return [
            Finding(mask_problem(problem), tuple(sorted(self._majors[problem])))
            for problem in ordered
        ]


def level(problem: Problem) -> str:
    """`error`, `warning` or `not checked`."""
    return "not checked" if problem.code == NOT_CHECKED else problem.severity
