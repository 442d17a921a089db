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


Span = tuple[int, int]
"""Columns of a line, counted in characters from 1. The end is exclusive."""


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


class Change(NamedTuple):
    """`entry` is to become `name = value`, or to be removed if `name` is None."""

    entry: Entry
    name: str | None
    value: str | None
    text: str | None = None
    """For a line of a conf: the whole new line, with its comment and layout kept."""


class Remedy(NamedTuple):
    """How to put a problem right on one major. Unless `certain`, it is a guess at the intent."""

    kind: Literal["rename", "value", "remove", "merge", "rewrite"]
    changes: tuple[Change, ...]
    certain: bool


def rename(entry: Entry, name: str, value: str | None = None, *, certain: bool) -> Remedy:
    return Remedy(
        "rename", (Change(entry, name, entry.value if value is None else value),), certain
    )


def new_value(entry: Entry, value: str, *, certain: bool) -> Remedy:
    return Remedy("value", (Change(entry, entry.name, value),), certain)


def removal(entry: Entry, *, certain: bool) -> Remedy:
    return Remedy("remove", (Change(entry, None, None),), certain)


class Diagnostic(NamedTuple):
    """A problem with what a checker needs besides: where to point, and how to fix it."""

    problem: Problem
    entry: Entry
    part: Literal["name", "value", "line"]
    span: Span | None
    remedy: Remedy | None
    consequence: str = ""
    """The end of the problem's message, which says what the fault leads to."""
    is_missing: bool = False
    """Whether the fault is that an included file or directory does not exist."""


class Fault(NamedTuple):
    """A problem as a rule finds it. Advice adds what takes guessing: a cause, a hint, a remedy."""

    code: str
    entry: Entry
    message: str
    hint: str | None = None
    remedy: Remedy | None = None
    consequence: str = ""
    """The end of the message, unless it is that the server would not start."""
    is_missing: bool = False


def no_entry(file: str | None = None, line: int | None = None, text: str | None = None) -> Entry:
    """A place that holds no assignment."""
    return Entry("", "", file, line, text)


class ConfError(WalshadowError, ValueError):
    """The request cannot be written to a configuration file. `problem` says why."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        text = "; ".join(filter(None, (self.problem.message, self.problem.hint)))
        return _place(self.problem) + text


class LimitError(ConfError):
    """The input is more than this library will read. That is no verdict of the server's."""


class InvalidValue(Exception):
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
