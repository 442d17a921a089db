"""A [shadow] table as flat entries of text, with where each came from and what is wrong."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.guc import ConfError, Problem
from pytest_walshadow.guc.text import encode
from pytest_walshadow.masking import mask_problem, visible

MAX_NESTING = 32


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

    def relocate(self, problem: Problem, key: str) -> Problem:
        """Point a problem that was found in the rendered conf back at this place."""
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


Locate = Callable[[tuple[str, ...]], Origin]


class TableEntry(NamedTuple):
    """One key as it was typed. A value of None removes an earlier entry."""

    key: str
    value: str | None
    origin: Origin


class Table(NamedTuple):
    """The entries of one file or mapping, and what was wrong before any rule was applied."""

    entries: tuple[TableEntry, ...] = ()
    problems: tuple[Problem, ...] = ()


def from_mapping(mapping: object, label: str, *, removable: bool = False) -> Table:
    if not isinstance(mapping, Mapping):
        raise SetupError(f"settings are a mapping of names to values, not {type(mapping).__name__}")
    origin = Origin(label)
    if isinstance(mapping.get("shadow"), Mapping):
        message = (
            "this is a whole document; PostgreSQL would keep its keys as unused shadow.* names"
        )
        hint = 'pass the table itself, document["shadow"], or the path of the file'
        return Table(problems=(origin.error("table", "shadow", message, hint),))
    return flatten(mapping, lambda keys: origin, removable=removable)


def flatten(table: Mapping[str, object], locate: Locate, *, removable: bool = False) -> Table:
    entries, problems = [], []
    for keys, value in _leaves(table, ()):
        origin, key = locate(keys), ".".join(map(str, keys))
        if not all(isinstance(part, str) for part in keys):
            problems.append(origin.error("name", key, "a name must be a string", "quote it"))
        elif value is None and removable:
            entries.append(TableEntry(key, None, origin))
        elif (text := _as_text(value)) is not None:
            entries.append(TableEntry(key, text, origin))
        elif not (value == {} and _is_header(origin)):
            problems.append(origin.error("value-type", key, *_why_not_text(value)))
    return Table(tuple(entries), tuple(problems))


def _leaves(
    table: Mapping[str, object], above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value and len(above) < MAX_NESTING:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _is_header(origin: Origin) -> bool:
    """An empty [shadow.auto_explain] section is harmless, unlike `work_mem = {}`."""
    return (origin.text or "").lstrip().startswith("[")


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)  # of an enum, its value
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return _decimal_text(value)
    return None


def _decimal_text(number: float) -> str | None:
    try:
        text = int.__repr__(number) if isinstance(number, int) else float.__repr__(number)
    except ValueError:  # Python refuses to print thousands of digits
        return None
    return format(Decimal(text), "f")


def _why_not_text(value: object) -> tuple[str, str]:
    if isinstance(value, list | tuple):
        return "PostgreSQL has no arrays", 'write a list as one string, such as "a, b"'
    if isinstance(value, Mapping):
        return "a table is not a value", "give it a string, a number or a boolean, or remove it"
    if isinstance(value, int | float):
        what = value if isinstance(value, float) else "a number of thousands of digits"
        return f"{what} has no decimal text", "give a finite number, or put the text in quotes"
    if hasattr(value, "isoformat"):
        return "PostgreSQL's configuration has no dates or times", "put it in quotes"
    return f"{type(value).__name__} is not a value", "give a string, a number or a boolean"


def why_uncarriable(text: str) -> str | None:
    """Why no conf file can hold `text` as a value; None if one can."""
    if "\0" in text:
        return "it holds a NUL, at which PostgreSQL would cut it short"
    try:
        encode(text)
    except ConfError:
        return "it holds half of a surrogate pair, which no file can carry"
    return None
