"""Where an entry came from, and what is wrong with it."""

from collections.abc import Iterable
from typing import NamedTuple

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.guc import Problem
from pytest_walshadow.masking import mask_problem, visible


class Origin(NamedTuple):
    """A line of a file, or a source that has no lines, such as `<defaults>`."""

    file: str
    line: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def error(self, code: str, key: str | None, message: str, hint: str | None) -> Problem:
        return Problem(code, "error", self.file, self.line, key, message, hint, self.text)

    def warning(self, code: str, key: str | None, message: str, hint: str | None) -> Problem:
        return self.error(code, key, message, hint)._replace(severity="warning")

    def adopt(self, problem: Problem, key: str) -> Problem:
        """A problem that the model found in text rendered from this place."""
        return problem._replace(file=self.file, line=self.line, name=key, text=self.text)


class SettingsError(WalshadowError, ValueError):
    """A [shadow] table or a layout was refused. `problems` holds every fault, as `guc.Problem`."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(map(mask_problem, problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        faults = list(map(_describe, self.problems))
        if len(faults) == 1:
            return faults[0]
        return "\n".join([f"{len(faults)} faults in the shadow's settings:", *faults])


def _describe(problem: Problem) -> str:
    where = str(Origin(problem.file or "", problem.line))
    key = None if problem.message.startswith(f"{problem.name} ") else problem.name
    fault = visible(": ".join(filter(None, (where, key, problem.message))))
    return f"{fault}\n    fix: {visible(problem.hint)}" if problem.hint else fault
