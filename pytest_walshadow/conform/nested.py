"""Decode the grammars that a shadow's conf nests inside its own, without acting on any of them.

Each function returns what the value stands for, or None if it stands for nothing certain.
"""

import posixpath
import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

_BLANKS = r"[ \t\n\r\f]*"
_LIST_ITEM = re.compile(
    rf'{_BLANKS}(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>[^,"\s][^,]*?)){_BLANKS}(?:,(?!\Z)|\Z)'
)

SEGMENT, DESTINATION = "000000010000000000000002", "pg_wal/RECOVERYXLOG"
_PLACEHOLDERS = {"%f": SEGMENT, "%p": DESTINATION, "%r": SEGMENT, "%%": "%"}
_COPIERS = ("cp", "cat", "install", "rsync")
_SHELL_TOKEN = re.compile(
    r"""(?P<gap>[ \t\n;&|<>]+)
    | '(?P<literal>[^']*)'
    | "(?P<quoted>(?:[^"\\$`]|\\.)*)"
    | \\(?P<escaped>.)
    | (?P<plain>[^ \t\n;&|<>'"\\$`()*?\[]+)""",
    re.VERBOSE | re.DOTALL,
)


def tidy(path: str) -> str:
    return posixpath.normpath(re.sub("^/+", "/", path))


def _list_items(text: str) -> list[re.Match[str]] | None:
    items = list(_LIST_ITEM.finditer(text))
    return items if "".join(item[0] for item in items) == text else None


def directories(text: str) -> list[str] | None:
    """A comma-separated list of paths, each bare or double-quoted."""
    items = _list_items(text)
    if items is None:
        return None
    return [tidy(item["bare"] or item["quoted"].replace('""', '"')) for item in items]


def quoted_names(text: str) -> list[str] | None:
    items = _list_items(text)
    if items is None or any(item["bare"] for item in items):
        return None
    return [item["quoted"].replace('""', '"') for item in items]


def library_directories(text: str) -> list[str]:
    return [tidy(directory) for directory in text.split(":")]


def connection_options(text: str) -> dict[str, object] | None:
    """As libpq's own parser reads it."""
    try:
        return dict(conninfo_to_dict(text))
    except (psycopg.ProgrammingError, UnicodeError):
        return None


def shell_words(command: str) -> list[str] | None:
    """The words that `sh` would see; None if it would expand something, or meet an open quote."""
    words, position = [""], 0
    while position < len(command):
        if not (token := _SHELL_TOKEN.match(command, position)):
            return None
        if not words[-1] and token[0][0] == "~":  # a home directory
            return None
        position = token.end()
        if token["gap"]:
            words.append("")
        elif token["quoted"]:
            words[-1] += re.sub(r'\\\n|\\([\\$`"])', r"\1", token["quoted"])
        elif token["escaped"] != "\n":
            words[-1] += token["literal"] or token["escaped"] or token["plain"] or ""
    return words


def restored_from(command: str) -> str | None:
    """The directory from which a restore_command copies `%f` to `%p`."""
    try:
        expanded = re.sub("(?s)%.?", lambda match: _PLACEHOLDERS[match[0]], command)
    except KeyError:  # the server refuses any other placeholder
        return None
    words = shell_words(expanded) or []
    if DESTINATION not in words:
        return None
    *before, source = ["", *words[: words.index(DESTINATION)]]
    program = next((word for word in reversed(before) if not word.startswith("-")), "")
    is_option = source.startswith("-") and "--" not in before
    directory, file = posixpath.split(source)
    is_copy = posixpath.basename(program) in _COPIERS and file == SEGMENT and not is_option
    return tidy(directory) if is_copy else None
