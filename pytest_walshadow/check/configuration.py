"""What a reader is given, and what it makes of a file: one server's settings, with their places."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.problems import (
    Fix,
    ReportedProblem,
    Severity,
    TextEdit,
    located,
    not_checked,
)
from pytest_walshadow.check.source import Files, SourceText, Unreadable, has_placeholder, restore
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import Diagnostic, Span, problem_at
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import MASK, mask_problem, mask_value

MAX_SETTINGS = 5000
NO_START = "; the server would not start"
_MAX_QUOTED_LINE = 2000


class NotAConfiguration(SetupError):
    """A file holds nothing that the checker can read. The message says what the file is not."""


class Reading(NamedTuple):
    """What the readers of one file share with the search."""

    files: Files
    root: str | None
    at: str | None
    is_named: bool
    skipped: list[ReportedProblem]
    """What seems to hold settings, but was passed over."""
    deployed: dict[str, set[Version | None]]
    """By real path: the files and directories that images are given, and the images' versions."""

    def versions_for(self, path: str) -> set[Version | None]:
        """Those of the images that are given a file, or a directory above it."""
        real = f"{os.path.realpath(path)}/" if self.deployed else ""
        above = (real[: slash.start()] for slash in re.finditer("/", real))
        return {version for each in above for version in self.deployed.get(each, ())}

    def skip(self, place: guc.Entry | str, reason: str) -> None:
        """List a line, or a whole file, as not checked."""
        place = guc.Entry("", "", place) if isinstance(place, str) else place
        self.skipped.append(located(not_checked(place, reason)))


class Position(NamedTuple):
    """Where an entry stands in its line of YAML or SQL, and how that language writes a change."""

    text_column: int
    name: Span
    value: Span | None
    spell: Callable[[str], str | None] | None = None
    """Gives the source text for a value. None where the value cannot be replaced."""
    comment: str | None = None
    """What comments the line out, if the entry has the line to itself."""


class Statement(NamedTuple):
    """A setting that is judged by itself."""

    entry: guc.Entry
    verb: str
    """What would fail: SET, one of the ALTERs, or "a connection". Empty for a line of a conf."""
    is_conditional: bool = False


class Configuration:
    """The settings of one server. A file may hold several, and one may span several files."""

    def __init__(
        self, path: str, kind: str, config: guc.Config | None = None, *, name: str | None = None
    ) -> None:
        self.path = path
        self.kind = kind
        self.label = f"{path} ({restore(name)})" if name else path
        self.config = config or guc.Config()
        self.statements: list[Statement] = []
        self.version: Version | None = None
        """What the file says that it runs on, supported or not."""
        self.likely_versions: set[Version] = set()
        """Failing that: those of the images that are given the file, or what its paths suggest."""
        self.traits: guc.Traits | None = None
        self.is_named = False
        self.content: bytes | None = None
        """What came from standard input or another pipe."""
        self.is_on_disk = False
        """Whether it is a conf that a server on this host would read in the same way."""
        self.data_dir: str | None = None
        self.positions: dict[guc.Entry, Position] = {}
        self.implied: set[guc.Entry] = set()
        self.notes: list[ReportedProblem] = []
        """What the reader itself found. A note without majors holds on all of them."""
        self.failure: ReportedProblem | None = None
        """Why the file gets no verdict: it is past a limit, or does not parse."""
        self.reword: Callable[[Diagnostic], guc.Problem] | None = None
        """Adapts a problem of the model to what the tool in front of the server does."""
        self.reads: set[str] = set()
        """The real paths of the confs that are part of it, and the identities of other parts."""
        self.identity: str | None = None
        """If it may be a part of another configuration, its name in their `reads`."""
        self.pinned: dict[str, tuple[str, int]] = {}
        """The file and line of each conf text whose own lines are not lines of that file."""

    @property
    def major(self) -> int | None:
        return self.version.major if self.version else None

    def notes_on(self, major: int) -> list[ReportedProblem]:
        return [note for note in self.notes if major in (note.majors or [major])]

    def evaluate(self, major: int, minor: int | None = None) -> guc.Result:
        """What the model makes of it. Raises ConfError if the file could not be read."""
        if self.failure:
            error = guc.LimitError if self.failure.code == "limit" else guc.ConfError
            raise error(guc.Problem(*self.failure[:8]))
        return guc.evaluate_config(self.config, guc.catalog(major).at_minor(minor), self.traits)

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
        source.count("settings", 1, MAX_SETTINGS)
        line = source.line(name_range[0])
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

        entry = guc.Entry(restore(name), restore(value), source.path, line, source.text[first:last])
        value_span = columns(value_range) if value_range else None
        self.positions[entry] = Position(
            first - start + 1, columns(name_range), value_span, spell, comment
        )
        if has_placeholder(value):
            self.config.placeholders.add(entry)
        return entry

    def imply(self, settings: Mapping[str, str]) -> None:
        """Add what the tool sets by itself, which stands on no line."""
        entries = [guc.Entry(name, value, self.path) for name, value in settings.items()]
        self.config.add(entries)
        self.implied.update(entries)

    def note(
        self,
        entry: guc.Entry,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        severity: Severity = "warning",
        part: str = "name",
        fix: Fix | None = None,
        majors: tuple[int, ...] = (),
    ) -> None:
        problem = problem_at(entry, code, message, hint, severity)
        self.notes.append(self.locate(problem, entry, part)._replace(fix=fix, majors=majors))

    def locate(self, problem: guc.Problem, entry: guc.Entry, part: str) -> ReportedProblem:
        """`problem`, placed at the name or at the value of an entry from `entry_at`."""
        if not (position := self.positions.get(entry)):
            return located(problem)
        span = (position.value if part == "value" else None) or position.name
        if mask_value(entry.name, entry.value) != entry.value:
            # The line may not show that the value is a secret: it may be folded, or an alias.
            masked = mask_problem(problem._replace(text=f"{entry.name} = {entry.value!r}"))
            kept = position.value[0] if position.value else position.name[1]
            text = problem.text and problem.text[: kept - position.text_column] + MASK
            problem = masked._replace(text=text)
        return located(problem, span)._replace(text_column=position.text_column)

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


def without_verdict(source: SourceText, kind: str, error: Unreadable) -> Configuration:
    """A configuration that has one error and no settings. No text is quoted: it may be secret."""
    message, hint, line, span = str(error), error.hint, None, None
    if error.code == "limit":
        message = f"not checked: {message} (a limit of this checker, not of PostgreSQL)"
        hint = "check that it is the file you meant"
    if error.offset is not None:
        line = source.line(error.offset)
        column = error.offset - source.bounds(line)[0] + 1
        span = column, column + 1
    configuration = Configuration(source.path, kind)
    problem = guc.Problem(error.code, "error", source.path, line, None, message, hint)
    configuration.failure = located(problem, span)
    return configuration
