"""What the model reports, and the two ways in which a rule can decline a value."""

from typing import Literal, NamedTuple

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import visible


class Entry(NamedTuple):
    """One assignment: its name as typed, its value unescaped, and the line that holds it."""

    name: str
    value: str
    file: str | None = None
    line: int | None = None
    text: str | None = None


class Problem(NamedTuple):
    """An error stops the server. A warning is about something that starts but surprises."""

    code: str
    severity: Literal["error", "warning"]
    file: str | None
    line: int | None
    name: str | None
    message: str
    hint: str | None = None
    text: str | None = None

    def __str__(self) -> str:
        hint = f" ({self.hint})" if self.hint else ""
        return f"{_place(self)}{self.severity}: {self.message}{hint} [{self.code}]"


def _place(problem: Problem) -> str:
    parts = [str(part) for part in (problem.file, problem.line) if part is not None]
    return f"{':'.join(parts)}: " if parts else ""


class Fault(NamedTuple):
    """An error as evaluation finds it. Advice is slow, so it is added only when someone looks."""

    code: str
    entry: Entry
    message: str
    hint: str | None = None


class ConfError(WalshadowError, ValueError):
    """The request cannot be written to a configuration file. `problem` says why."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        story = "; ".join(filter(None, (self.problem.message, self.problem.hint)))
        return _place(self.problem) + story


class LimitError(ConfError):
    """The input is more than this library will read. That is no verdict of the server's."""


class Refused(Exception):
    """The server is certain to refuse this value."""

    def __init__(self, reason: str, hint: str | None = None, code: str = "invalid-value") -> None:
        self.reason = reason
        self.hint = hint
        self.code = code


class Undecided(Exception):
    """Only the build or the host can judge this value. The argument says what is not known."""


def problem_at(
    entry: Entry,
    code: str,
    message: str,
    hint: str | None = None,
    severity: Literal["error", "warning"] = "error",
) -> Problem:
    name, _, file, line, text = entry
    hint = hint and visible(hint)
    return Problem(code, severity, file, line, name or None, visible(message), hint, text)
