"""What a server says: about its own settings, about a configuration, and in its log."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from pytest_walshadow.guc.outcome import StartOutcome
from pytest_walshadow.guc.problems import Entry, Problem, problem_at
from pytest_walshadow.guc.text import fold
from pytest_walshadow.masking import mask_problem, mask_value
from pytest_walshadow.servers.oracle.tree import MAIN, ConfTree
from pytest_walshadow.servers.oracle.wire import ServerMessage

_CODES = {
    "syntax": re.compile(r"(too many )?syntax error"),
    "unknown-setting": re.compile(r"unrecognized configuration parameter"),
    "read-only": re.compile(r'parameter "\w+" cannot be changed$'),
    "out-of-range": re.compile(r"\S+( \w+)? is outside the valid range"),
    "invalid-value": re.compile(r'invalid value for parameter|parameter "\w+" requires'),
}
_LOCATION = re.compile(r' (?:in|at) file "(.*?)" line (\d+)')
_LOG_ENTRY = re.compile(r"^(?:([A-Z]+):  |(postgres): )", re.MULTILINE)
_SUMMARY = re.compile(r'configuration file ".*" contains errors', re.DOTALL)


class ServerSetting(NamedTuple):
    """A row of pg_settings. `default` is its boot_val."""

    name: str
    type: str
    context: str
    unit: str | None
    default: str | None
    min: str | None
    max: str | None
    values: Sequence[str]


class Shown(NamedTuple):
    """A value as pg_settings.setting and as SHOW spell it."""

    setting: str
    show: str


class ServerCatalog:
    """The built-in settings of one running server."""

    def __init__(
        self, listed: Iterable[ServerSetting], resolve: Callable[[str], str | None]
    ) -> None:
        """`resolve` gives the current name of a hidden or renamed setting, else None."""
        self.listed: Mapping[str, ServerSetting] = {fold(each.name): each for each in listed}
        self._resolve = cache(resolve)

    def key(self, name: str) -> str:
        """A setting's current name, in lower case."""
        return self.built_in(name) or fold(name)

    def built_in(self, name: str) -> str | None:
        """The key, if the name is that of a built-in setting."""
        folded = fold(name)
        if folded in self.listed:
            return folded
        return self._resolve(folded) if folded.isascii() and folded.isidentifier() else None


class Reading:
    """What the server's lexer reads, as pg_file_settings lists it. No name or value is judged."""

    def __init__(
        self, entries: Sequence[Entry], problems: Sequence[Problem], catalog: ServerCatalog
    ) -> None:
        self.entries = tuple(entries)
        """Every assignment in the order in which the server meets it, overridden ones too."""
        self.problems = tuple(problems)
        """The include errors and each file's first syntax error, where its reading stops."""
        self._catalog = catalog

    def __repr__(self) -> str:
        pairs = [(entry.name, mask_value(entry.name, entry.value)) for entry in self.entries]
        return f"<Reading {pairs!a}{_first_few(self.problems)}>"

    @property
    def ok(self) -> bool:
        """Whether every file was found and has no syntax error."""
        return not self.problems

    @property
    def values(self) -> Mapping[str, str]:
        """The text that wins for each name, by its current spelling in lower case."""
        return {key: entry.value for key, entry in self._winners.items()}

    def entry(self, name: str) -> Entry | None:
        """The assignment that wins for a name."""
        return self._winners.get(self._catalog.key(name))

    @cached_property
    def _winners(self) -> dict[str, Entry]:
        return {self._catalog.key(entry.name): entry for entry in self.entries}


class Answer(StartOutcome):
    """What one server does when it is started with a configuration.

    Its problems are all errors, in the server's own words. The server stops at the first phase
    that fails, so there may be more. The undecided names are those that were held back: their
    values are checked, but not their effect.
    """

    def __init__(
        self,
        version: int,
        reading: Reading,
        catalog: ServerCatalog,
        problems: Sequence[Problem],
        reasons: Mapping[str, str],
        read_back: Callable[[str], Shown | None],
    ) -> None:
        self.version = version
        self.entries = reading.entries
        self.problems = tuple(problems)
        self.reasons = reasons
        self._reading = reading
        self._catalog = catalog
        self._read_back = read_back

    def __repr__(self) -> str:
        held = f"; held back: {', '.join(sorted(self.reasons))}" if self.reasons else ""
        verdict = "ok" if self.ok else "refused"
        return f"<Answer of {self.version}: {verdict}{_first_few(self.problems)}{held}>"

    @property
    def is_readable(self) -> bool:
        return self._reading.ok

    def _key(self, name: str) -> str:
        return self._catalog.key(name)

    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        return (None if self.problems else self._read_back(name)) or (None, None)


class ReloadAnswer(NamedTuple):
    """What a new session sees after a real reload. Names that were held back are left out."""

    is_applied: bool
    """False if the server threw the whole file away, or stopped."""
    is_running: bool
    """False if the reload stopped the server."""
    values: Mapping[str, Shown]
    """By name in lower case: the `setting` and `show` of each."""
    pending_restart: frozenset[str]
    log: str
    """What the server logged meanwhile."""


def _first_few(problems: Sequence[Problem]) -> str:
    return "".join(f"; {mask_problem(problem)}" for problem in problems[:3])


def as_problem(message: ServerMessage, entry: Entry, tree: ConfTree, default_code: str) -> Problem:
    """A server's message about one line, with the model's code for that kind of error."""
    code = next((code for code, start in _CODES.items() if start.match(message.text)), default_code)
    text = _LOCATION.sub("", message.text, count=1)
    if message.detail:
        text += f": {message.detail}"
    entry = entry._replace(text=tree.line(entry.file, entry.line))
    if code == "include":
        text = tree.why_unreadable(text, entry.file) or text
    return problem_at(entry, code, text, message.hint)


def blame(
    messages: Sequence[ServerMessage], entries: Sequence[Entry], tree: ConfTree
) -> list[Problem]:
    """A log's messages as problems. Few of them say which line is meant."""
    return [
        as_problem(message, _culprit(message, entries, tree.names[MAIN]), tree, "start")
        for message in messages
    ]


def _culprit(message: ServerMessage, entries: Sequence[Entry], file: str) -> Entry:
    """The line whose number the message gives, else the last that it names, else the only one."""
    if location := _LOCATION.search(message.text):
        at = (location[1], int(location[2]))
        return next((entry for entry in entries if entry[2:4] == at), Entry("", "", *at))
    words = set(re.findall(r"\w+", fold(f"{message.text} {message.detail or ''}")))
    named = [entry for entry in entries if fold(entry.name) in words]
    if named or len(entries) == 1:
        return (named or entries)[-1]
    return Entry("", "", file)


def refusals(log: str) -> list[ServerMessage]:
    """Why a server did not start, from its log. The list is never empty."""
    parts = _LOG_ENTRY.split(log)[1:]
    notes: list[ServerMessage] = []
    fatal: list[ServerMessage] = []
    last: list[ServerMessage] = []
    for level, text in zip(parts[::3], map(str.rstrip, parts[2::3]), strict=True):
        if level == "DETAIL" and last:
            last[-1] = last[-1]._replace(detail=text)
        elif level == "HINT" and last:
            last[-1] = last[-1]._replace(hint=text)
        elif not text.startswith("skipping missing configuration file"):
            last = notes if level in ("LOG", "WARNING") else fatal
            last.append(ServerMessage(text))
    if fatal and _SUMMARY.fullmatch(fatal[0].text):
        return notes or fatal
    return fatal or [ServerMessage(f"the server ended with no reason: {log.strip()[-500:]}")]
