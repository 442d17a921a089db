"""Read the [shadow] table out of one TOML file, and name the cause when TOML refuses a line."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import tomli

from pytest_walshadow import guc
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.masking import MASK
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.settings.table import Origin, SettingsError, Table, flatten
from pytest_walshadow.settings.toml_outline import Keys, OutlineLimitError, places

# tomli stops at its first error, so each further one costs a pass over the text.
_MAX_PASSES, _MAX_REPARSED_BYTES = 100, 1024 * 1024
_MAX_SHOWN_LINE = 2000

_PAIR = r"^\s*[^=\s][^=]*=\s*"
_PLAIN_VALUE = rf"{_PAIR}([^\s\"'\[{{#][^#]*)"

# The first pattern that matches the refused line names the cause. \1 is the value.
_CAUSES = [
    (r"\r", "lines end in a bare carriage return (CR)", "save it with LF or CRLF line endings"),
    (r"\ufeff", "a byte order mark (BOM) stands in the middle of the file", "remove it"),
    (r"[\x00-\x08\x0b-\x1f\x7f]", "the line holds a control character", "remove it"),
    (
        r"^[^\"'#]*[‘’‚“”„«»]|^[^#=]*=\s*[\"'][^\"']*[‘’“”]\s*$",
        "curly quotes are not quotes in TOML",
        'type straight ones: "',
    ),
    (
        r"""^(?:[^"'#]|"[^"]*"|'[^']*')*?[\xa0\u2000-\u200f\u202f\u2060\u3000]""",
        "the line holds a no-break or invisible space",
        "type a plain space",
    ),
    (r"^\s*(?:```|~~~)", "this is a Markdown code fence", "remove the line"),
    (r"^(?:<{7}|={7}|>{7})", "this is a merge conflict marker", "finish the merge"),
    (r"^\s*(?:;|//|--)", "a comment in TOML starts with #", "write # instead"),
    (rf"{_PAIR}(?:#|$)", "the key has no value", 'give it one, or write "" for an empty text'),
    (
        rf"{_PAIR}[-+]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)",
        "neither a thousands separator nor a decimal comma is TOML",
        "leave the comma out, or write a point if a fraction is meant",
    ),
    (rf"{_PAIR}([-+]?\d+),(\d+)\s*(?:#|$)", "a decimal comma is not TOML", r"write \1.\2"),
    (
        rf"{_PAIR}([-+]?\d+),(\d+ ?[A-Za-z]+)\s*(?:#|$)",
        "a decimal comma is not TOML, and a number with a unit needs quotes",
        r'write "\1.\2"',
    ),
    (r"""["'\d]\s*([;,])\s*$""", r'a line of TOML does not end with "\1"', "remove it"),
    (rf"{_PAIR}[-+]?0\d+\s*(?:#|$)", "a number in TOML has no leading zero", "put it in quotes"),
    (
        rf"{_PAIR}\"[^\"]*\\[^btnfr\"\\]",
        "a backslash in double quotes starts an escape",
        "use single quotes, in which a backslash stands for itself",
    ),
    (
        rf"{_PAIR}'[^']*''",
        "TOML has no doubled quote",
        "put a text that holds ' in double quotes",
    ),
    (r"^\s*[\w.]+(?:\s*:|\s+[^\s=])[^=]*$", "TOML needs = after a key", "write key = value"),
]


class _Document:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = text.replace("\r\n", "\n").split("\n")
        self.line_of: dict[Keys, int] = {}
        self.key_on: dict[int, Keys] = {}
        self.has_tables = False
        try:
            for keys, line, is_header in places(text):
                self.key_on.setdefault(line, keys)
                self.line_of.setdefault(keys[:1], line)
                self.line_of.setdefault(keys, line)
                self.has_tables |= is_header
        except OutlineLimitError as limit:
            hint = "is this the right file?"
            problem = Origin(file, limit.line).error("limit", None, limit.message, hint)
            raise SettingsError([problem]) from None

    def at(self, line: int | None) -> Origin:
        text = self.lines[line - 1] if line else ""
        # One line can hold a whole table, and each of its faults would repeat it.
        return Origin(self.file, line, text if 0 < len(text) <= _MAX_SHOWN_LINE else None)

    def locate(self, *keys: str) -> Origin:
        return self.at(self.line_of.get(keys))


def read_document(content: bytes, file: str) -> Table | None:
    """The file's [shadow] table; None if it has none and nothing is wrong with it."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        return _not_utf8(error.object, error.start, file)
    if "\0" in text:  # valid UTF-8, yet no text: one message is better than one for every line
        return _not_utf8(content, content.index(0), file)
    document = _Document(text, file)
    parsed, problems = _parse(document, passes=_MAX_REPARSED_BYTES // (len(content) + 1) + 1)
    problems += _misplaced(parsed, document)
    shadow = parsed.get("shadow")
    if not isinstance(shadow, dict):
        return Table(problems=tuple(problems)) if problems else None
    table = flatten(shadow, lambda keys: document.locate("shadow", *keys))
    return Table(table.entries, (*problems, *table.problems, *_windows_paths(table)))


def _not_utf8(content: bytes, offset: int, file: str) -> Table:
    origin = Origin(file, content.count(b"\n", 0, offset) + 1)
    column = offset - content.rfind(b"\n", 0, offset)
    message = f"the file is not UTF-8 text: byte {column} of this line is 0x{content[offset]:02X}"
    hint = "save it as UTF-8, not as UTF-16 or Windows-1252"
    return Table(problems=(origin.error("encoding", None, message, hint),))


def _parse(document: _Document, passes: int) -> tuple[dict[str, Any], list[guc.Problem]]:
    """Parse, leaving out each line that TOML refuses, so that one run reports them all."""
    lines = list(document.lines)
    problems: list[guc.Problem] = []
    for _ in range(min(passes, _MAX_PASSES)):
        try:
            return tomli.loads("\n".join(lines)), problems
        except tomli.TOMLDecodeError as error:
            line, complaint = error.lineno, error.msg
        keys = document.key_on.get(line, ())
        key = ".".join(keys[1:] if keys[:1] == ("shadow",) else keys) or None
        code, message, hint = _syntax_cause(lines[line - 1], complaint)
        origin = document.at(line)
        if "=" in lines[line - 1] and len(keys) > 1 and keys[0] != "shadow":
            # The daemon's other tables hold credentials, under names that we do not know.
            origin = origin._replace(text=f"{lines[line - 1].partition('=')[0]}= {MASK}")
            hint = "put it in quotes" if hint.startswith(("put it in quotes", "write ")) else hint
        problems.append(origin.error(code, key, message, hint))
        if not lines[line - 1] or not _stands_alone(lines[line - 1]):
            break
        lines[line - 1] = ""
    return {}, problems


def _stands_alone(line: str) -> bool:
    """Whether the lines that follow mean the same without this one."""
    return not re.search(r"""^\s*[\[\]}]|=\s*(?:[\[{]|\"\"\"|''')|,\s*$""", line)


def _misplaced(parsed: dict[str, Any], document: _Document) -> Iterator[guc.Problem]:
    """What was probably meant for [shadow], and would be ignored silently."""
    for key, value in parsed.items():
        origin = document.locate(key)
        if key == "shadow":
            if not isinstance(value, dict):
                yield origin.error("table", key, "shadow must be one table", "write [shadow]")
        elif _resembles_shadow(key):
            is_sure = "shadow" not in parsed or key.partition(".")[0].strip().lower() == "shadow"
            report = origin.error if is_sure else origin.warning
            message = f'walshadow reads [shadow] only, and would ignore "{key}"'
            yield report("table", key, message, "did you mean [shadow]?")
        elif isinstance(value, dict):
            if sum(map(_is_tunable, value)) > len(value) / 2:
                message = f'"{key}" holds PostgreSQL settings, but only [shadow] reaches the shadow'
                yield origin.warning("table", key, message, "did you mean [shadow]?")
        elif _is_tunable(key):
            # Beside other tables, it may be one of the daemon's own keys.
            report = origin.warning if document.has_tables else origin.error
            message = "this setting stands outside [shadow], so the shadow would never see it"
            yield report("table", key, message, "put it under a [shadow] line")


def _is_tunable(key: str) -> bool:
    return guc.catalog(DEFAULT_MAJORS[-1]).find(key) is not None and not ownership(key)


def _resembles_shadow(key: str) -> bool:
    """Whether `key` is `shadow` but for case, blanks, invisible characters and one slip."""
    word = "".join(filter(str.isprintable, key.partition(".")[0].strip().lower()))
    return SequenceMatcher(a=word, b="shadow").ratio() > 0.82


def _windows_paths(table: Table) -> Iterator[guc.Problem]:
    for key, value, origin in table.entries:
        if re.search(r"(?<!\w)[A-Za-z]:[\b\t\n\f\r]", value or ""):
            message = "TOML read a backslash in this path as the start of a control character"
            hint = "use single quotes, in which a backslash stands for itself"
            yield origin.warning("escape", key, message, hint)


def _syntax_cause(line: str, complaint: str) -> tuple[str, str, str]:
    """The code, the cause and the fix for a line of which tomli made this complaint."""
    if re.search("overwrite|twice|Duplicate", complaint):
        return "duplicate", "TOML allows a key or a table only once in a file", "keep one of them"
    line = line[:1000]  # enough to tell, and it keeps the patterns quick
    for pattern, message, hint in _CAUSES:
        if match := re.search(pattern, line):
            return "toml", match.expand(message), match.expand(hint)
    if match := re.search(_PLAIN_VALUE, line):
        message = "an unquoted value in TOML must be a plain number, true or false"
        value = match[1].rstrip()
        is_simple = re.fullmatch(r"[\w .,%/+*-]+", value)
        return "toml", message, f'put it in quotes: "{value}"' if is_simple else "put it in quotes"
    return "toml", f"this is not valid TOML: {complaint}", "check its quotes and brackets"
