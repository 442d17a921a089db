"""What tomli does not tell: the line of each key, and whether a file is safe to parse at all."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import tomli

from pytest_walshadow.guc.problems import Span
from pytest_walshadow.settings.table import MAX_NESTING

MAX_TOKENS = 600_000
MAX_UNQUOTED = 1000

Keys = tuple[str, ...]

# Each string's end is optional, so that a broken file is still read in one linear pass.
_TOKEN = re.compile(
    r"""
    (?: (?P<string> \"\"\" (?:[^"\\]+|\\[\s\S]?|"(?!""))* (?:"{3,5})?
                  | ''' [\s\S]*? (?:'{3,5}|\Z)
                  | " (?:[^"\\\n]+|\\.?)* "?
                  | ' [^'\n]* '? )
      | (?P<bare> [^\s\[\]{}=,.\#"']+ )
    ) (?P<dot> [ \t]*\. )?
    | (?P<newline> (?:\#.*|\n) \s* )
    | [\[\]{}=,]
    """,
    re.VERBOSE,
)


class Place(NamedTuple):
    """A table's header, or a key before its `=`."""

    keys: Keys
    line: int
    is_header: bool


class OutlineLimitError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def places(text: str) -> Iterator[Place]:
    """Every header and key of `text`, with its full path. On invalid TOML this is a best effort."""
    if text.count("\\") + text.count('"') > MAX_TOKENS:  # each costs memory, even inside a string
        message = f"the TOML has more than the limit of {MAX_TOKENS:,} quotes and backslashes"
        raise OutlineLimitError(1, message)
    scanner = _Scanner()
    tokens = _TOKEN.finditer(text)
    for match in islice(tokens, MAX_TOKENS):
        if place := scanner.take(match):
            yield place
    if next(tokens, None):
        raise OutlineLimitError(
            scanner.line, f"the TOML has more than the limit of {MAX_TOKENS:,} tokens"
        )


def span_of(line: str, part: str) -> Span | None:
    """The columns of the `name` or the `value` on a line that holds one key and one plain value."""
    tokens = [token for token in islice(_TOKEN.finditer(line), 99) if not token["newline"]]
    marks = [n for n, token in enumerate(tokens) if token[0] == "="]
    if len(marks) != 1:
        return None
    side = tokens[: marks[0]] if part == "name" else tokens[marks[0] + 1 :]
    return (side[0].start() + 1, side[-1].end() + 1) if side else None


class _Scanner:
    def __init__(self) -> None:
        self.line = 1
        self._table: Keys = ()
        self._key: Keys = ()
        self._words: Keys = ()
        self._after_dot = False
        self._in_key = True
        self._open: list[tuple[str, Keys]] = []  # each bracket, with the key of its value

    def take(self, match: re.Match[str]) -> Place | None:
        place = None
        if word := match["bare"] or match["string"]:
            self._word(word, is_bare=not match["string"])
        elif not match["newline"]:
            place = self._mark(match[0])
        elif not self._open:
            self._words, self._in_key = (), True
        self._after_dot = bool(match["dot"])
        self.line += match[0].count("\n")
        return place

    def _word(self, word: str, *, is_bare: bool) -> None:
        if self._in_key:
            part = word if is_bare else _unquote(word)
            self._words = (*self._words, part) if self._after_dot else (part,)
            self._require_depth(len(self._words))
        elif is_bare and len(word) > MAX_UNQUOTED:
            message = f"an unquoted value is longer than the limit of {MAX_UNQUOTED} characters"
            raise OutlineLimitError(self.line, message)

    def _mark(self, mark: str) -> Place | None:
        words, self._words = self._words, ()
        if mark == "=" and self._in_key:
            self._key = (self._open[-1][1] if self._open else self._table) + words
            self._require_depth(len(self._key))
            self._in_key = False
            return Place(self._key, self.line, is_header=False)
        if mark == "]" and words:
            self._table = words
            return Place(words, self.line, is_header=True)
        if mark == "{" or (mark == "[" and not self._in_key):
            self._open.append((mark, self._key))
            self._require_depth(len(self._open))
            self._in_key = mark == "{"
        elif mark in "]}" and self._open:
            self._key, self._in_key = self._open.pop()[1], False
        elif mark == "," and self._open:
            self._in_key = self._open[-1][0] == "{"
        return None

    def _require_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise OutlineLimitError(
                self.line, f"the TOML nests past the limit of {MAX_NESTING} levels"
            )


def _unquote(string: str) -> str:
    try:
        return str(tomli.loads(f"key = {string}")["key"]) if "\\" in string else string[1:-1]
    except tomli.TOMLDecodeError:
        return string
