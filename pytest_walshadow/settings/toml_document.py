"""Read the [shadow] table out of one TOML file, with the line of each key."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import tomli

from pytest_walshadow import guc
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.settings.entries import Table, flatten
from pytest_walshadow.settings.faults import Origin, SettingsError
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.settings.toml_causes import encoding_cause, syntax_cause
from pytest_walshadow.settings.toml_outline import Keys, PastLimit, places

# tomli stops at its first error, so each further one costs a pass over the text.
_MAX_PASSES, _MAX_REPARSED_BYTES = 100, 1024 * 1024
_LONGEST_SHOWN = 2000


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
        except PastLimit as limit:
            hint = "is this the right file?"
            problem = Origin(file, limit.line).error("limit", None, limit.message, hint)
            raise SettingsError([problem]) from None

    def at(self, line: int | None) -> Origin:
        text = self.lines[line - 1] if line else ""
        # One line can hold a whole table, and each of its faults would repeat it.
        return Origin(self.file, line, text if 0 < len(text) <= _LONGEST_SHOWN else None)

    def locate(self, *keys: str) -> Origin:
        return self.at(self.line_of.get(keys))


def read_document(content: bytes, file: str) -> Table | None:
    """The file's [shadow] table; None if it has none and nothing is wrong with it."""
    content = content.removeprefix(codecs.BOM_UTF8)
    if cause := encoding_cause(content):
        line, message, hint = cause
        return Table(problems=(Origin(file, line).error("encoding", None, message, hint),))
    document = _Document(content.decode(), file)
    parsed, problems = _parse(document, passes=_MAX_REPARSED_BYTES // (len(content) + 1) + 1)
    problems += _misplaced(parsed, document)
    shadow = parsed.get("shadow")
    if not isinstance(shadow, dict):
        return Table(problems=tuple(problems)) if problems else None
    table = flatten(shadow, lambda keys: document.locate("shadow", *keys))
    return Table(table.entries, (*problems, *table.problems, *_windows_paths(table)))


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
        code, message, hint = syntax_cause(lines[line - 1], complaint)
        problems.append(document.at(line).error(code, key, message, hint))
        if not lines[line - 1] or not _stands_alone(lines[line - 1]):
            break
        lines[line - 1] = ""
    return {}, problems


def _stands_alone(line: str) -> bool:
    """Whether the lines that follow mean the same without this one."""
    return not re.search(r"""^\s*[\[\]}]|=\s*(?:[\[{]|\"\"\"|''')|,\s*$""", line)


def _misplaced(parsed: dict[str, Any], document: _Document) -> Iterator[guc.Problem]:
    """What was probably meant for [shadow], and would be lost without a word."""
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
    return guc.catalog(MAJORS[-1]).find(key) is not None and not ownership(key)


def _resembles_shadow(key: str) -> bool:
    """Whether `key` is `shadow` but for case, blanks, invisible characters and one slip."""
    word = "".join(filter(str.isprintable, key.partition(".")[0].strip().lower()))
    if len(word) == len("shadow"):
        return bool(_one_short(word) & _one_short("shadow"))
    return word in _one_short("shadow") or (len(word) == 7 and "shadow" in _one_short(word))


def _one_short(word: str) -> set[str]:
    return {word[:index] + word[index + 1 :] for index in range(len(word))}


def _windows_paths(table: Table) -> Iterator[guc.Problem]:
    for key, value, origin in table.entries:
        if re.search(r"(?<!\w)[A-Za-z]:[\b\t\n\f\r]", value or ""):
            message = "TOML read a backslash in this path as the start of a control character"
            hint = "use single quotes, in which a backslash stands for itself"
            yield origin.warning("escape", key, message, hint)
