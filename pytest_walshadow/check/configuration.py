"""What a reader makes of a file: one server's settings, and where each of them is written."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import Span
from pytest_walshadow.guc.reader import Config, Disk
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import MASK, mask_problem, mask_value

NOT_CHECKED = "not-checked"
UNREADABLE = ("limit", "yaml", "sql", "encoding")
"""The codes of a file that gets no verdict."""
_MAX_QUOTED_LINE = 2000

FILLER = "\ue000"
"""Replaces each character of a template's placeholder, so that the text around it still parses."""
PLACEHOLDER = r"\$\{[^{}\n]{1,200}\}|\{\{[^{}\n]{1,200}\}\}|<%=[^%\n]{1,200}%>"


class NotAConfiguration(SetupError):
    """A file holds nothing that the checker can read. The message says what the file is not."""


class UnknownLayout(NotAConfiguration):
    """A file may well hold settings, so a search says that it passed over it."""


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


class LocatedProblem(NamedTuple):
    """A problem, its place in its line, and its fix."""

    problem: guc.Problem
    span: Span | None = None
    text_column: int = 1
    """The column at which `problem.text` starts. Of a crowded line, only a part is quoted."""
    fix: Fix | None = None


class Position(NamedTuple):
    """Where an entry stands in its line of YAML or SQL, and how that language writes a change."""

    text_column: int
    name: Span
    value: Span | None
    spell: Callable[[str], str | None] | None = None
    """Gives the source text for a value. None where the value cannot be replaced."""
    comment: str | None = None
    """What comments the line out, if the entry has the line to itself."""


class Files(Disk):
    """The disk, under the changes that `--fix` has not yet written, which are by real path."""

    def __init__(self, changed: Mapping[str, bytes] | None = None) -> None:
        self._changed = changed

    def read(self, path: str, limit: int) -> bytes:
        if self._changed and (real := os.path.realpath(path)) in self._changed:
            return self._changed[real]
        return super().read(path, limit)


class SourceText:
    """A file's text, with the line and column of each offset."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def place(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, min(offset, len(self.text)))
        return line, offset - self._starts[line - 1] + 1

    def bounds(self, line: int) -> tuple[int, int]:
        """The offsets of a line's start and of its end, before any CR or LF."""
        start, end = self._starts[line - 1], self._starts[line] - 1
        return start, end - self.text.endswith("\r", start, end)


class Configuration:
    """The settings of one server. A file may hold several, and one may span several files."""

    def __init__(
        self, path: str, kind: str, config: Config | None = None, *, name: str | None = None
    ) -> None:
        self.path = path
        self.kind = kind
        self.label = f"{path} ({name})" if name else path
        self.config = config or Config()
        self.version: Version | None = None
        """What the file says that it runs on, supported or not."""
        self.content: bytes | None = None
        """What came from standard input or another pipe."""
        self.is_on_disk = False
        """Whether it is a conf that a server on this host would read in the same way."""
        self.data_dir: str | None = None
        self.positions: dict[guc.Entry, Position] = {}
        self.implied: set[guc.Entry] = set()
        self.notes: list[LocatedProblem] = []
        """What the reader itself found: all that the tool in front of the server objects to."""
        self.reword: Callable[[guc.Problem], guc.Problem] | None = None
        """Adapts a problem of the model to what that tool does with the setting."""
        self.reads: set[str] = set()
        """The real paths of the confs that are part of it."""
        self.identity: str | None = None
        """If it is a conf that may be part of another configuration, its name in their `reads`."""
        self.pinned: dict[str, tuple[str, int]] = {}
        """The file and line of each conf text whose own lines are not lines of that file."""

    def __repr__(self) -> str:
        return f"<Configuration {self.label}: {self.kind}>"

    @property
    def major(self) -> int | None:
        return self.version.major if self.version else None

    @property
    def is_readable(self) -> bool:
        """False if the file was past a limit or did not parse. The last note then says why."""
        return not self.notes or self.notes[-1].problem.code not in UNREADABLE

    def evaluate(self, major: int, minor: int | None = None) -> guc.Result:
        """What the model makes of it. Raises ConfError if the file could not be read."""
        if not self.is_readable:
            problem = self.notes[-1].problem
            raise (guc.LimitError if problem.code == "limit" else guc.ConfError)(problem)
        return guc.evaluate_config(self.config, guc.catalog(major).at_minor(minor))

    def entry_at(
        self,
        source: SourceText,
        name: str,
        value: str,
        name_range: tuple[int, int],
        value_range: tuple[int, int] | None,
        *,
        spell: Callable[[str], str | None] | None = None,
        alone: tuple[str, str, str] | None = None,
    ) -> guc.Entry:
        """An entry for a setting whose name and value stand at these offsets of `source`.

        `alone` has patterns for what may precede and follow an entry that has its line to itself,
        and the language's comment sign. Of any other line just the entry is quoted, since the
        rest may be long or secret.
        """
        line, _ = source.place(name_range[0])
        start, end = source.bounds(line)
        if value_range and not name_range[1] <= value_range[0] <= value_range[1] <= end:
            value_range = None
        first, last = name_range[0], min((value_range or name_range)[1], end)
        comment = None
        if (
            alone
            and end - start <= _MAX_QUOTED_LINE
            and re.compile(alone[0]).fullmatch(source.text, start, first)
            and re.compile(alone[1]).fullmatch(source.text, last, end)
        ):
            first, last, comment = start, end, alone[2] if value_range else None
        elif (
            source.text[first - 1 : first] == source.text[name_range[1] : name_range[1] + 1] == '"'
        ):
            first -= 1

        def columns(offsets: tuple[int, int]) -> Span:
            return offsets[0] - start + 1, min(offsets[1], end) - start + 1

        entry = guc.Entry(_unfilled(name), _unfilled(value), source.path, line)
        entry = entry._replace(text=source.text[first:last])
        value_span = columns(value_range) if value_range else None
        self.positions[entry] = Position(
            first - start + 1, columns(name_range), value_span, spell, comment
        )
        if FILLER in value:
            self.config.placeholders.add(entry)
        return entry

    def imply(self, settings: Mapping[str, str]) -> None:
        """Add what the tool sets by itself, which stands on no line."""
        for name, value in settings.items():
            entry = guc.Entry(name, value, self.path)
            self.config.add([entry])
            self.implied.add(entry)

    def note(
        self,
        entry: guc.Entry,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        severity: Literal["error", "warning"] = "warning",
        part: str = "name",
        fix: Fix | None = None,
    ) -> None:
        name, _, file, line, text = entry
        problem = guc.Problem(code, severity, file, line, name or None, message, hint, text)
        self.notes.append(self.locate(problem, entry, part)._replace(fix=fix))

    def locate(self, problem: guc.Problem, entry: guc.Entry, part: str) -> LocatedProblem:
        """`problem`, placed at the name or at the value of an entry from `entry_at`."""
        if not (position := self.positions.get(entry)):
            return LocatedProblem(problem)
        span = (position.value if part == "value" else None) or position.name
        if mask_value(entry.name, entry.value) != entry.value:
            # The line may not show that the value is a secret: it may be folded, or an alias.
            masked = mask_problem(problem._replace(text=f"{entry.name} = {entry.value!r}"))
            kept = position.value[0] if position.value else position.name[1]
            text = problem.text and problem.text[: kept - position.text_column] + MASK
            problem = masked._replace(text=text)
        return LocatedProblem(problem, span, position.text_column)

    def edits(self, entry: guc.Entry, name: str | None, value: str | None) -> list[TextEdit] | None:
        """How an entry from `entry_at` becomes `name` and `value`, or goes if `name` is None."""
        position = self.positions.get(entry)
        if not position or not entry.file or not entry.line:
            return None
        if name is None:
            if not position.comment or not entry.text:
                return None
            column = len(entry.text) - len(entry.text.lstrip()) + 1
            return [TextEdit(entry.file, entry.line, column, column, position.comment)]
        edits = []
        if name != entry.name:
            start, end = (column - position.text_column for column in position.name)
            typed = (entry.text or "")[start:end]
            if typed.lower().replace("-", "_") != entry.name.lower():  # escaped, or an option
                return None
            edits.append(TextEdit(entry.file, entry.line, *position.name, name))
        if value is not None and (value != entry.value or not edits):
            text = position.spell(value) if position.spell else None
            if not position.value or text is None:
                return None
            edits.append(TextEdit(entry.file, entry.line, *position.value, text))
        return edits


def unreadable(
    path: str, kind: str, code: str, message: str, hint: str, place: tuple[int, int] | None = None
) -> Configuration:
    """A configuration that has one error and no settings. No text is quoted: it may be secret."""
    configuration = Configuration(path, kind)
    line, span = (place[0], (place[1], place[1] + 1)) if place else (None, None)
    problem = guc.Problem(code, "error", path, line, None, message, hint)
    configuration.notes.append(LocatedProblem(problem, span))
    return configuration


def past_limit(path: str, kind: str, reason: str) -> Configuration:
    message = f"not checked: {reason} (a limit of this checker, not of PostgreSQL)"
    return unreadable(path, kind, "limit", message, "check that it is the file you meant")


def not_checked(
    file: str | None, line: int | None, name: str | None, reason: str, text: str | None = None
) -> guc.Problem:
    return guc.Problem(NOT_CHECKED, "warning", file, line, name, reason, None, text)


def fill(text: str, pattern: str = PLACEHOLDER) -> str:
    """`text` with its placeholders blotted out. Every offset stays as it is."""
    return re.sub(pattern, lambda match: FILLER * len(match[0]), text)


def _unfilled(text: str) -> str:
    return re.sub(f"{FILLER}+", "${...}", text) if FILLER in text else text


def find_setting(name: str, majors: Iterable[int]) -> guc.Setting | None:
    """A built-in setting, from the newest of these majors that has it."""
    found = (guc.catalog(major).find(name) for major in sorted(majors, reverse=True))
    return next(filter(None, found), None)
