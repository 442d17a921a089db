"""The grammar of a conf (guc-file.l), on bytes. No files and no settings are known here."""

import re
from collections.abc import Iterator

from pytest_walshadow.guc.problems import ConfError, Span
from pytest_walshadow.guc.text import decode, encode, fold

INCLUDES = ("include", "include_if_exists", "include_dir")

_BLANK = r"[ \t\r]"
_LETTER = r"[A-Za-z_\x80-\xff]"
_WORD_BYTE = r"[A-Za-z_\x80-\xff0-9.:/-]"
_IDENTIFIER = rf"{_LETTER}[A-Za-z_\x80-\xff0-9]*"

# The server takes the longest token, and on a tie prefers a name. The lookaheads say the same.
_NAME = rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})?(?!{_WORD_BYTE})"
_WORD = rf"(?!{_IDENTIFIER}\.{_IDENTIFIER}(?!{_WORD_BYTE})){_LETTER}{_WORD_BYTE}*"
_INTEGER = r"[+-]?(?:0x[0-9A-Fa-f]+(?![0-9A-Fa-f])|[0-9]+)[A-Za-z]*"
_REAL = r"[+-]?[0-9]*\.[0-9]*(?:[Ee][+-]?[0-9]+)?"
_STRING = r"'[^']*'"  # once its inner quotes are masked

_STATEMENT = re.compile(
    rf"{_BLANK}*(?P<name>{_NAME}){_BLANK}*(?:={_BLANK}*)?"
    rf"(?P<value>{_STRING}|{_WORD}|{_INTEGER}|{_REAL}){_BLANK}*(?:#.*)?".encode()
)
_WHOLE_NAME = re.compile(_NAME.encode())
_LINE_WITH_CONTENT = re.compile(rf"\n{_BLANK}*[^ \t\r\n#].*".encode())
_ESCAPE = re.compile(rb"''|\\([0-7]{1,3})|\\(.?)")
_CONTROL_BYTES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"": b"\0"}


def is_valid_name(name: str) -> bool:
    """Whether a file can assign to this name: one identifier or two, and not a directive."""
    try:
        return bool(_WHOLE_NAME.fullmatch(encode(name))) and fold(name) not in INCLUDES
    except ConfError:
        return False


def content_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each line that is neither blank nor a comment, with its number."""
    data = b"\n" + data
    number = position = 0
    for match in _LINE_WITH_CONTENT.finditer(data):
        start = match.start() + 1
        number += data.count(b"\n", position, start)
        position = start
        yield number, match[0][1:]


def match_statement(line: bytes) -> re.Match[bytes] | None:
    """Find a line's `name` and `value`. Use the spans: the match is made on a masked copy."""
    return _STATEMENT.fullmatch(mask_inner_quotes(line))


def split_statement(line: bytes) -> tuple[str, bytes] | None:
    """A line's name, and its value as it is written. None for a syntax error."""
    match = match_statement(line)
    return match and (decode(match["name"]), line[match.start("value") : match.end("value")])


def span_of(text: str, part: str) -> Span:
    """The columns of a line's `name` or `value`, or else of all that stands on it."""
    line = encode(text)
    if part == "line" or not (match := match_statement(line)):
        return len(text) - len(text.lstrip(" \t")) + 1, len(text.rstrip(" \t")) + 1
    start, end = (len(decode(line[:offset])) + 1 for offset in match.span(part))
    return start, end


def mask_inner_quotes(line: bytes) -> bytes:
    """Replace escaped quotes and backslashes by `__`. A regex would need memory for each."""
    head, quote, rest = line.partition(b"'")
    if not quote:
        return line
    return head + quote + rest.replace(b"\\\\", b"__").replace(b"\\'", b"__").replace(b"''", b"__")


def read_value(token: bytes) -> bytes:
    """The bytes that a value token stands for: DeescapeQuotedString."""
    if token[:1] != b"'":
        return token
    # The server drops the last byte before the first NUL, taking it for the closing quote.
    body = token[1:].partition(b"\0")[0]
    return _ESCAPE.sub(_unescape, body)[:-1].partition(b"\0")[0]


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, other = match.groups()
    if octal:
        return bytes([int(octal, 8) & 0xFF])
    return b"'" if other is None else _CONTROL_BYTES.get(other, other)
