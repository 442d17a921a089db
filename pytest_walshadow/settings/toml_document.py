"""Read the [shadow] table out of one TOML file."""

import re
from collections.abc import Iterator
from typing import Any

import tomli

from pytest_walshadow import guc
from pytest_walshadow.guc.advice.refusals import stray_character
from pytest_walshadow.guc.text import nearest
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.masking import MASK
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.settings.table import Origin, Table, flatten
from pytest_walshadow.settings.toml_outline import MAX_SHOWN_LINE, Outline

_BARE_VALUE = re.compile(r"[^=]*=\s*([^\s\"'\[{#][^#]*)")


def read_document(content: bytes, file: str) -> Table | None:
    """The file's [shadow] table; None if it has none and nothing is wrong with it."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        return _not_utf8(error.object, error.start, file)
    if "\0" in text:  # valid UTF-8, yet no text: one message is better than one for every line
        return _not_utf8(content, content.index(0), file)
    outline = Outline(text, file)
    try:
        parsed = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        return Table(problems=(_refused(error, outline),))
    problems = list(_misplaced(parsed, outline))
    shadow = parsed.get("shadow")
    if not isinstance(shadow, dict):
        return Table(problems=tuple(problems)) if problems else None
    table = flatten(shadow, lambda keys: outline.locate("shadow", *keys))
    return Table(table.entries, (*problems, *table.problems, *_windows_paths(table)))


def _not_utf8(content: bytes, offset: int, file: str) -> Table:
    origin = Origin(file, content.count(b"\n", 0, offset) + 1)
    column = offset - content.rfind(b"\n", 0, offset)
    message = f"the file is not UTF-8 text: byte {column} of this line is 0x{content[offset]:02X}"
    hint = "save it as UTF-8, not as UTF-16 or Windows-1252"
    return Table(problems=(origin.error("encoding", None, message, hint),))


def _refused(error: tomli.TOMLDecodeError, outline: Outline) -> guc.Problem:
    """tomli's complaint, with its place and what stands there."""
    line, origin = outline.lines[error.lineno - 1], outline.at(error.lineno)
    keys = outline.key_on.get(error.lineno, ())
    key = ".".join(keys[1:] if keys[:1] == ("shadow",) else keys) or None
    # The daemon's other tables hold credentials, under names that we do not know.
    is_secret = "=" in line and len(keys) > 1 and keys[0] != "shadow"
    if is_secret:
        origin = origin._replace(text=f"{line.partition('=')[0]}= {MASK}")
    message = f"this is not valid TOML: {error.msg}, at column {error.colno}"
    if re.search("overwrite|twice|Duplicate", error.msg):
        return origin.error("duplicate", key, message, "keep one of them")
    hint = 'write key = "value"; a text with a backslash goes in single quotes'
    if "\r" in line:
        hint = "a carriage return does not end a line: save the file with LF or CRLF line endings"
    elif stray := stray_character(line.partition("#")[0]):
        message, hint = f"{message}; {stray[0]}", stray[1]
    elif bare := _BARE_VALUE.match(line[:MAX_SHOWN_LINE]):
        value = bare[1].rstrip()
        is_shown = not is_secret and re.fullmatch(r"[\w .,%/+*-]+", value)
        hint = f'put it in quotes: "{value}"' if is_shown else "put it in quotes"
        if re.match("[-+]?[0-9]+,[0-9]", value):
            hint = "TOML has no decimal comma or thousands separator: write a point, or nothing"
    return origin.error("toml", key, message, hint)


def _misplaced(parsed: dict[str, Any], outline: Outline) -> Iterator[guc.Problem]:
    """What was probably meant for [shadow], and would be ignored silently."""
    for key, value in parsed.items():
        origin = outline.locate(key)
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
            report = origin.warning if outline.has_tables else origin.error
            message = "this setting stands outside [shadow], so the shadow would never see it"
            yield report("table", key, message, "put it under a [shadow] line")


def _is_tunable(key: str) -> bool:
    return guc.catalog(DEFAULT_MAJORS[-1]).find(key) is not None and not ownership(key)


def _resembles_shadow(key: str) -> bool:
    """Whether `key` is `shadow` but for case, blanks, invisible characters and one slip."""
    word = "".join(filter(str.isprintable, key.partition(".")[0].strip().lower()))
    return len(word) <= len("shadow") + 2 and nearest("shadow", [word], 0.82) is not None


def _windows_paths(table: Table) -> Iterator[guc.Problem]:
    for key, value, origin in table.entries:
        if re.search(r"(?<!\w)[A-Za-z]:[\b\t\n\f\r]", value or ""):
            message = "TOML read a backslash in this path as the start of a control character"
            hint = "use single quotes, in which a backslash stands for itself"
            yield origin.warning("escape", key, message, hint)
