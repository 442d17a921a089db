"""What tomli does not tell: the line of each key, and whether a file is safe to parse at all."""

import re
from itertools import islice

import tomli

from pytest_walshadow.guc.problems import Span
from pytest_walshadow.settings.table import MAX_NESTING, Origin, SettingsError

MAX_TOKENS = 600_000
MAX_UNQUOTED = 1000
MAX_SHOWN_LINE = 2000
_TOO_MANY_QUOTES = "the TOML has more than the limit of {:,} quotes and backslashes"
_TOO_MANY_TOKENS = "the TOML has more than the limit of {:,} tokens"
_TOO_DEEP = "the TOML nests past the limit of {} levels"
_TOO_LONG = "an unquoted value is longer than the limit of {} characters"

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


def span_of(line: str, part: str) -> Span | None:
    """The columns of the `name` or the `value` on a line that holds one key and one plain value."""
    tokens = [token for token in islice(_TOKEN.finditer(line), 99) if not token["newline"]]
    marks = [n for n, token in enumerate(tokens) if token[0] == "="]
    if len(marks) != 1:
        return None
    side = tokens[: marks[0]] if part == "name" else tokens[marks[0] + 1 :]
    return (side[0].start() + 1, side[-1].end() + 1) if side else None


class Outline:
    """Where each header and key of a file stands. On invalid TOML this is a best effort.

    Raises SettingsError for a file that is past a limit.
    """

    def __init__(self, text: str, file: str) -> None:
        self.lines = text.replace("\r\n", "\n").split("\n")
        self.line_of: dict[Keys, int] = {}
        self.key_on: dict[int, Keys] = {}
        self.has_tables = False
        self._file, self._line = file, 1
        # Each costs memory, even inside a string.
        self._limit(text.count("\\") + text.count('"'), MAX_TOKENS, _TOO_MANY_QUOTES)
        self._scan(text)

    def at(self, line: int | None) -> Origin:
        text = self.lines[line - 1] if line else ""
        # One line can hold a whole table, and each of its faults would repeat it.
        return Origin(self._file, line, text if 0 < len(text) <= MAX_SHOWN_LINE else None)

    def locate(self, *keys: str) -> Origin:
        return self.at(self.line_of.get(keys))

    def _scan(self, text: str) -> None:
        table: Keys = ()
        key: Keys = ()
        words: Keys = ()  # the parts of the key that is being read
        brackets: list[tuple[str, Keys]] = []  # each open one, with the key of its value
        in_key, after_dot = True, False
        for count, token in enumerate(_TOKEN.finditer(text), 1):
            self._limit(count, MAX_TOKENS, _TOO_MANY_TOKENS)
            mark = token[0]
            if in_key and (token["bare"] or token["string"]):
                part = token["bare"] or _unquote(token["string"])
                words = (*words, part) if after_dot else (part,)
                self._limit(len(words), MAX_NESTING, _TOO_DEEP)
            elif token["bare"]:
                self._limit(len(token["bare"]), MAX_UNQUOTED, _TOO_LONG)
            elif token["newline"] and not brackets:
                words, in_key = (), True
            elif mark == "=" and in_key:
                key, in_key = (brackets[-1][1] if brackets else table) + words, False
                self._note(key)
            elif mark == "]" and words:
                table, self.has_tables = words, True
                self._note(table)
            elif mark == "{" or (mark == "[" and not in_key):
                brackets.append((mark, key))
                self._limit(len(brackets), MAX_NESTING, _TOO_DEEP)
                in_key = mark == "{"
            elif mark in ("]", "}") and brackets:
                key, in_key = brackets.pop()[1], False
            elif mark == "," and brackets:
                in_key = brackets[-1][0] == "{"
            if not token.lastgroup:  # any punctuation ends a key
                words = ()
            after_dot = bool(token["dot"])
            self._line += mark.count("\n")

    def _note(self, keys: Keys) -> None:
        self._limit(len(keys), MAX_NESTING, _TOO_DEEP)
        self.key_on.setdefault(self._line, keys)
        self.line_of.setdefault(keys[:1], self._line)
        self.line_of.setdefault(keys, self._line)

    def _limit(self, count: int, most: int, message: str) -> None:
        if count > most:
            origin, hint = Origin(self._file, self._line), "is this the right file?"
            raise SettingsError([origin.error("limit", None, message.format(most), hint)])


def _unquote(string: str) -> str:
    try:
        return str(tomli.loads(f"key = {string}")["key"]) if "\\" in string else string[1:-1]
    except tomli.TOMLDecodeError:
        return string
