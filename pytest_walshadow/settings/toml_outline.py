"""What tomli does not tell: the line of each key, and how deep a file nests before it is parsed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import tomli

Keys = tuple[str, ...]

# Each string's end is optional, so that a broken file is still read in one linear pass.
_TOKEN = re.compile(
    r"""
    (?P<word> \"\"\" (?:[^"\\]+|\\[\s\S]?|"(?!""))* (?:"{3,5})?
            | ''' [\s\S]*? (?:'{3,5}|\Z)
            | " (?:[^"\\\n]+|\\.?)* "?
            | ' [^'\n]* '?
            | [^\s\[\]{}=,.\#"']+ )
    | \#.*
    | [\[\]{}=,\n]
    """,
    re.VERBOSE,
)


class Place(NamedTuple):
    """A table's header, or a key before its `=`."""

    keys: Keys
    line: int
    is_header: bool


class NestedTooDeep(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def places(text: str, max_depth: int) -> Iterator[Place]:
    """Every header and key of `text`, with its full path. On invalid TOML this is a best effort."""
    table: Keys = ()
    key: Keys = ()
    open_brackets: list[tuple[str, Keys]] = []
    words: list[str] = []
    in_key, line = True, 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match.lastgroup and in_key:
            words.append(token)
        elif token == "=" and in_key:
            key = (open_brackets[-1][1] if open_brackets else table) + tuple(map(_unquote, words))
            yield Place(key, line, is_header=False)
            words, in_key = [], False
        elif token == "]" and in_key and words:
            table, words = tuple(map(_unquote, words)), []
            yield Place(table, line, is_header=True)
        elif token == "{" or (token == "[" and not in_key):
            open_brackets.append((token, key))
            in_key = token == "{"
        elif token in ("]", "}") and open_brackets:
            key, in_key = open_brackets.pop()[1], False
        elif token == "," and open_brackets:
            in_key = open_brackets[-1][0] == "{"
        elif token == "\n" and not open_brackets:
            words, in_key = [], True
        is_dotted = words and text[max(match.start() - 1, 0)] != "\n"
        if max(len(key), len(open_brackets), len(words) if is_dotted else 0) > max_depth:
            raise NestedTooDeep(line)
        line += token.count("\n")


def _unquote(word: str) -> str:
    if word[0] not in "\"'":
        return word
    try:
        return str(tomli.loads(f"key = {word}")["key"]) if "\\" in word else word[1:-1]
    except tomli.TOMLDecodeError:
        return word
