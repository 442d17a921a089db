"""Warnings: lines that let the server start, but may not mean what their author meant."""

import io
import re
from collections.abc import Iterator

from pytest_walshadow.guc.advice.characters import stray_character
from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.hooks.lists import split_paths
from pytest_walshadow.guc.lexer import match_statement
from pytest_walshadow.guc.problems import Entry, Problem, Refused, problem_at
from pytest_walshadow.guc.reader import Reader
from pytest_walshadow.guc.session import OCTAL, spell
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import NAME_BYTES, decode, encode, excerpt
from pytest_walshadow.guc.values import Value, display, parse, split_number

_CONTROL_NAMES = {
    "b": "a backspace",
    "f": "a form feed",
    "n": "a newline",
    "r": "a carriage return",
    "t": "a tab",
}
_PATH_NAME = "(?i)(?:dir|directory|directories|file|filename|path|command)$"
_PATH_VALUE = r"(?<![A-Za-z])[A-Za-z]:\\[^\\]|^'\\\\[^\\]+\\[^\\]"
_FALSE_LINE_ENDS = {
    b"\r": "a lone CR",
    b"\\n": "a backslash and an n",
    "\x85".encode(): "U+0085",
    "\u2028".encode(): "U+2028",
}
_WITHOUT_EFFECT = (
    *("config_file", "seed"),
    *("transaction_deferrable", "transaction_isolation", "transaction_read_only"),
)


def _warning(entry: Entry, code: str, message: str, hint: str) -> Problem:
    return problem_at(entry, code, message, hint, "warning")


def in_values(state: State) -> Iterator[Problem]:
    for key, entry in state.origins.items():
        setting = state.catalog.settings.get(key)
        if stray := stray_character(entry.name) or _wrongly_quoted(entry):
            message = f"{excerpt(entry.name)} is not read as it looks: {stray[0]}"
            yield _warning(entry, "stray-character", message, stray[1])
        if key.endswith("_preload_libraries") and setting:
            yield from _in_library_list(entry, state)
        if setting is None:
            continue
        if key in _WITHOUT_EFFECT:
            instead = f"set default_{key}" if key.startswith("transaction") else "remove the line"
            yield _warning(entry, "no-effect", f"{key} has no effect in a file", instead)
        elif key == "data_directory" and entry.name != key:
            message = f"{entry.name} has no effect: this one name counts in lower case only"
            yield _warning(entry, "no-effect", message, f"write {key}")
        elif setting.type in ("integer", "real"):
            yield from _in_number(key, setting, entry, state)
        elif "IS_NAME" in setting.flags and len(encode(entry.value)) > NAME_BYTES:
            message = f"{setting.name} is cut to {NAME_BYTES} bytes"
            yield _warning(entry, "truncated", message, "shorten it")


def _wrongly_quoted(entry: Entry) -> tuple[str, str] | None:
    """Curly quotes or a no-break space around a bare word become part of it."""
    is_bare = entry.text is not None and "'" not in entry.text.partition("#")[0]
    return stray_character(entry.value) if is_bare else None


def _in_library_list(entry: Entry, state: State) -> Iterator[Problem]:
    try:
        libraries = split_paths(entry.value, state)
    except Refused:
        message = f"{entry.name} is not a well-formed list, so no library is loaded"
        yield _warning(entry, "no-effect", message, "put one comma between the names")
        return
    if library := next((library for library in libraries if "," in library), None):
        message = f"{excerpt(library)} is the name of one library, comma and all"
        yield _warning(entry, "quoted-list", message, "remove the double quotes")


def _in_number(key: str, setting: Setting, entry: Entry, state: State) -> Iterator[Problem]:
    number, unit = split_number(setting, entry.value, state.traits)
    value = parse(setting, entry.value, state.traits)
    typed, shown = entry.value.strip(), spell(key, setting, value)[1]
    subject = f"{setting.name} = {typed if len(typed) < 40 else excerpt(typed)}"
    octal = setting.type == "integer" and re.match(r"[+-]?0+([1-7][0-7]+)(?![0-9.eE])", typed)
    if key in OCTAL:
        if re.fullmatch("[1-7][0-7]{2}", typed):
            message = f"{subject} is read as decimal, which is mode {shown}"
            yield _warning(entry, "octal", message, f"write 0{typed}")
    elif octal:
        message = f"{subject} is read as octal because of its leading zero, and means {shown}"
        yield _warning(entry, "octal", message, "drop the leading zero")
    if number and not value:
        least = display(setting, 1) if setting.type == "integer" else "1us"
        hint = f"use at least {least}, or write 0" if number > 0 else "write 0 or -1"
        yield _warning(entry, "rounded-to-zero", f"{subject} is rounded to 0", hint)
    elif setting.unit and not unit and float(value) > 0:
        message = f"{subject} has no unit, so it means {_meaning(setting, value)}"
        yield _warning(entry, "bare-number", message, f'write "{shown}" if that is what you meant')


def _meaning(setting: Setting, value: Value) -> str:
    assert setting.unit
    count = f"{value:g}" if isinstance(value, float) else value
    plain = f"{count} × {setting.unit}" if setting.unit[0].isdigit() else f"{count}{setting.unit}"
    shown = display(setting, value)
    return plain if plain == shown else f"{plain} = {shown}"


def in_files(reader: Reader, state: State) -> Iterator[Problem]:
    yield from _overridden(reader, state)
    for entry in state.origins.values():
        if entry.text and ("\\" in entry.text or "\0" in entry.text):
            yield from _in_string(entry, entry.text)
    for path, data in reader.files.items():
        yield from _lines_lost_in_comments(path, data)
    for entry, error in reader.skipped:
        if not isinstance(error, FileNotFoundError):
            message = f"{excerpt(entry.value or entry.file or '')} is skipped: {error.strerror}"
            yield _warning(entry, "skipped-include", message, "let the server's account read it")


def _overridden(reader: Reader, state: State) -> Iterator[Problem]:
    keys = [state.catalog.key(entry.name) for entry in reader.entries]
    winners = dict(zip(keys, reader.entries, strict=True))
    for key, entry in zip(keys, reader.entries, strict=True):
        winner = winners[key]
        if winner != entry:
            place = "line " if winner.file == entry.file else f"{winner.file}:"
            message = f"{entry.name} is overridden by a later line ({place}{winner.line})"
            yield _warning(entry, "overridden", message, "remove one of the two")


def _in_string(entry: Entry, text: str) -> Iterator[Problem]:
    line = encode(text)
    match = match_statement(line)
    assert match
    token = decode(line[match.start("value") : match.end("value")])
    if "\0" in token or re.search(r"\\(?:0{1,2}(?![0-7])|[04]00)", token.replace("\\\\", "")):
        message = f"{entry.name} is cut short at a NUL"
        yield _warning(entry, "truncated", message, "remove it, or double the backslash")
    elif effect := _surprising_escape(entry.name, token):
        hint = "double each backslash, or write a path with forward slashes"
        yield _warning(entry, "escape", f"in {entry.name}, {effect}", hint)


def _surprising_escape(name: str, token: str) -> str | None:
    """`\\n` and its like are taken as meant, except in what looks like a path."""
    escaped = dict.fromkeys(re.findall(r"\\([^'])", token.replace("\\\\", "")))
    controls = [letter for letter in escaped if letter in _CONTROL_NAMES]
    dropped = [letter for letter in escaped if letter not in (*controls, *"01234567")]
    is_path = re.search(_PATH_VALUE, token) or re.search(_PATH_NAME, name)
    if controls and (is_path or dropped):
        return " and ".join(f"\\{letter} becomes {_CONTROL_NAMES[letter]}" for letter in controls)
    if dropped:
        return f"the backslash before {excerpt(dropped[0])} is dropped"
    return "a backslash and digits become one byte" if escaped and is_path else None


def _lines_lost_in_comments(path: str, data: bytes) -> Iterator[Problem]:
    """Where something that looks like the end of a line does not end a comment."""
    is_one_line = b"\n" not in data.rstrip()
    for mark, description in _FALSE_LINE_ENDS.items():
        if mark not in data or (mark == b"\\n" and not is_one_line):
            continue
        hidden_setting = re.compile(re.escape(mark) + rb"[ \t]*[A-Za-z_][\w.]*[ \t=]")
        if not hidden_setting.search(data):
            continue
        for number, line in enumerate(io.BytesIO(data), 1):
            code, _, comment = line.partition(b"#")
            if hidden_setting.search(comment) and code.count(b"'") % 2 == 0:
                lost = "whole file" if is_one_line and not code.strip() else "rest of the line"
                yield _warning(
                    Entry("", "", path, number, decode(line.partition(mark)[0])),
                    "one-long-comment",
                    f"the {lost} is one long comment, because {description} does not end a line",
                    "save the file with LF or CRLF line endings",
                )
                return
