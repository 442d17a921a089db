"""The one type that carries a problem from a reader, or from the model, to every format."""

from typing import Literal, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.guc.problems import Diagnostic, Span

NOT_CHECKED = "not-checked"

Severity = Literal["error", "warning"]


class TextEdit(NamedTuple):
    """Replace the columns from `column` up to `end_column` of one line with `text`."""

    file: str
    line: int
    column: int
    end_column: int
    text: str


class Fix(NamedTuple):
    """Edits that remove a problem. `--fix` applies them only if they are `certain`."""

    certain: bool
    edits: tuple[TextEdit, ...]


class ReportedProblem(NamedTuple):
    """A problem as `guc.Problem` has it, with its columns, its majors and its fix."""

    code: str
    severity: Severity
    file: str | None
    line: int | None
    name: str | None
    message: str
    hint: str | None = None
    text: str | None = None
    majors: tuple[int, ...] = ()
    """Empty for a file, or a part of one, that no major was asked about."""
    column: int | None = None
    """Counted in characters from 1."""
    end_column: int | None = None
    """The first column after the fault."""
    text_column: int = 1
    """The column at which `text` starts. Of a crowded line, only a part is quoted."""
    fix: Fix | None = None
    """It has no edits if they would show a secret."""


def located(problem: guc.Problem, span: Span | None = None) -> ReportedProblem:
    return ReportedProblem(*problem, (), *(span or (None, None)))


def not_checked(place: guc.Entry, reason: str) -> guc.Problem:
    name, _, file, line, text = place
    return guc.Problem(NOT_CHECKED, "warning", file, line, name or None, reason, None, text)


def with_outcome(found: Diagnostic, outcome: str) -> guc.Problem:
    """An error of the model's, where something else comes of it than that no server starts."""
    if found.problem.severity != "error":
        return found.problem
    message = found.problem.message.removesuffix(found.consequence)
    return found.problem._replace(message=f"{message}; {outcome}")
