"""The statements that psql sends for a script, after psqlscan.l and its backslash commands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_walshadow.check.source import Unreadable

MAX_PIECES = 400_000

_LETTER = r"A-Za-z_\x80-\U0010ffff"
WORD = rf"[{_LETTER}][{_LETTER}0-9$]*"
_STRING = r"[Ee]'[^'\\]*(?:(?:\\.|'')[^'\\]*){0,999999}'|(?:[Uu]&)?'[^']*(?:''[^']*){0,999999}'"
# The arguments of a backslash command end with the line, or at the next backslash outside quotes.
_COMMAND = (
    r"\\(?:copy|!|[es][fv]\+?|h|help)(?![a-z])[^\n]*"
    r"""|\\[^\s\\;:]*(?:[^\n\\'"`]+|'(?:\\.|[^'\\\n])*'|"[^"\n]*"|`[^`\n]*`|['"`][^\n]*)*(?:\\\\)?"""
)
# Most of a dump. It stops before all that needs care: an escape, a comment, a dollar quote, ALTER.
_INSERT = (
    r"""(?i:insert\s+into)\b(?:[\s,.()*+=:<>|\[\]]+|-(?!-)|'[^']*'|"[^"]*"|[0-9][\w.]*"""
    rf"|(?!(?i:alter\b|e')){WORD}){{0,5000}}"
)
_PIECE = re.compile(
    rf"(?s)(?P<blank>[\s\ufeff]+|--[^\n\r]*)|(?P<comment>/\*)|(?P<end>\\?;)|(?P<command>{_COMMAND})"
    rf'|{_STRING}|"[^"]*(?:""[^"]*)*"|(?P<dollar>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)'
    r"""|\([^()'"\\$;/-]*(?:'[^'\\]*'[^()'"\\$;/-]*){0,500}\)"""  # a plain row of VALUES, at one go
    rf"""|(?P<open>[Ee]?'|")|{_INSERT}|{WORD}|[0-9][\w.]*|."""
)
# command_no_begin: what psql opens no transaction for, even with AUTOCOMMIT off.
_NO_BEGIN = r"$|alter system|vacuum|discard all|(create|drop) (database|tablespace)|.* concurrently"
_SENDS = r"\\(g|gx|gset|gexec|watch|crosstabview)"


class Token(NamedTuple):
    text: str
    start: int
    end: int

    @property
    def is_string(self) -> bool:
        return len(self.text) > 1 and self.text[-1] in "'$" and not re.fullmatch(WORD, self.text)


class Sent(NamedTuple):
    """A statement, and the state in which the server gets it."""

    tokens: list[Token]
    in_transaction: bool
    is_conditional: bool
    """Whether it stands in an \\if whose condition is not known."""


def tokens_of(
    text: str, start: int = 0, end: int | None = None
) -> Iterator[tuple[str | None, Token]]:
    """The tokens between two offsets, each with the name of its group in `_PIECE`, if any."""
    position, end = start, len(text) if end is None else end
    while match := _PIECE.match(text, position, end):
        kind, position = match.lastgroup, match.end()
        if kind == "comment":
            position = _comment_end(text, position, end)
        elif kind == "dollar":
            closing = text.find(match[0], position, end)
            position = closing + len(match[0]) if closing >= 0 else -1
        if kind == "open" or position < 0:
            message = "a quote or a comment that starts here is never closed"
            raise Unreadable("sql", message, "close it", match.start())
        if kind not in ("blank", "comment"):
            yield kind, Token(text[match.start() : position], match.start(), position)


def _comment_end(text: str, position: int, end: int) -> int:
    depth = 1
    for match in re.compile(r"/\*|\*/").finditer(text, position, end):
        depth += 1 if match[0] == "/*" else -1
        if not depth:
            return match.end()
    return -1


class Session:
    """Follows a script as psql runs it, up to the statement that holds the offset `last`."""

    def __init__(self, text: str, last: int) -> None:
        self._text = text
        self._last = last
        self._buffer: list[Token] = []
        self._in_transaction = False
        self._autocommit = True
        self._is_batch = False
        self._branches: list[list[bool | None]] = []
        """For each open \\if, the conditions so far. None is one that is not known."""

    def statements(self) -> Iterator[Sent]:
        position: int | None = 0
        count = 0
        while position is not None:
            start, position = position, None
            for kind, token in tokens_of(self._text, start):
                if (count := count + 1) > MAX_PIECES:
                    raise Unreadable("limit", f"over {MAX_PIECES:,} tokens precede a setting")
                if not self._buffer and token.start > self._last:
                    return
                name = re.split(r"\s", token.text, maxsplit=1)[0] if kind == "command" else ""
                is_sent = kind == "end" or re.fullmatch(_SENDS, name)
                if name and not is_sent and not self._obey(name, token.text[len(name) :].split()):
                    return
                words = " ".join(each.text for each in self._buffer[:500]) if is_sent else ""
                if re.match(
                    r"(?i)\\?copy\b.*\bfrom\s+stdin\b", words or (token.text if name else "")
                ):
                    position = self._after_data(token.end)
                if is_sent:
                    yield from self._send(is_batch=token.text == "\\;")
                elif not name and self._is_active is not False:
                    self._buffer.append(token)
                if position is not None:
                    break
        yield from self._send(is_batch=False)

    def _after_data(self, offset: int) -> int:
        match = re.compile(r"\n\\\.\r?(?=\n|$)").search(self._text, offset)
        return match.end() if match else len(self._text)

    @property
    def _is_active(self) -> bool | None:
        if any(each[-1] is False or True in each[:-1] for each in self._branches):
            return False
        return None if any(None in each for each in self._branches) else True

    def _obey(self, name: str, arguments: list[str]) -> bool:
        """Follow a backslash command. False if it ends the script."""
        values = [each.strip("'\\").lower() for each in arguments] or [""]
        truth = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
        if name == "\\if":
            self._branches.append([truth.get(values[0])])
        elif name in ("\\elif", "\\else") and self._branches:
            self._branches[-1].append(name == "\\else" or truth.get(values[0]))
        elif name == "\\endif":
            del self._branches[-1:]
        elif self._is_active is False:
            pass
        elif name in ("\\c", "\\connect"):
            self._in_transaction = False
        elif name in ("\\r", "\\reset", "\\gdesc"):
            self._buffer = []
        elif name in ("\\set", "\\unset") and arguments[:1] == ["AUTOCOMMIT"]:
            self._autocommit = name == "\\set" and truth.get(values[-1], True)
        return not (name in ("\\q", "\\quit") and self._is_active)

    def _send(self, *, is_batch: bool) -> Iterator[Sent]:
        """Statements that `\\;` joins share a transaction."""
        tokens, self._buffer = self._buffer, []
        words = " ".join(token.text.lower() for token in tokens[:5])
        if tokens:
            is_inside = self._in_transaction or is_batch or self._is_batch
            yield Sent(tokens, is_inside, self._is_active is None)
        self._is_batch = is_batch
        if re.match(r"(commit|end|rollback|abort)\b(?!.* to\b)|prepare transaction", words):
            self._in_transaction = words.endswith("and chain")
        elif re.match(r"begin\b|start\b", words) or not (
            self._autocommit or re.match(_NO_BEGIN, words)
        ):
            self._in_transaction = True
