"""Conf text that reads back exactly."""

from collections.abc import Mapping

from pytest_walshadow.guc.lexer import INCLUDES, is_valid_name, match_statement
from pytest_walshadow.guc.problems import ConfError, Entry, problem_at
from pytest_walshadow.guc.text import decode, encode, excerpt, fold

Scalar = str | bool | int | float

# A raw CR would do for the server, but not for whatever writes or reads the text as lines.
_ESCAPES = str.maketrans({"'": "''", "\\": "\\\\", "\n": "\\n", "\r": "\\r"})


def render(settings: Mapping[str, Scalar]) -> str:
    """One line a setting, in the mapping's order. Raises ConfError for what a file cannot carry."""
    return "".join(f"{entry.name} = {quote(entry.value)}\n" for entry in as_entries(settings))


def quote(value: str) -> str:
    """A value as a quoted string of the conf grammar."""
    _require_carried(Entry("", value))
    return f"'{value.translate(_ESCAPES)}'"


def rewrite_line(line: str, name: str | None = None, value: str | None = None) -> str:
    """A valid line with another name or value. Its layout and its comment are kept."""
    data = encode(line)
    match = match_statement(data)
    assert match
    if value is not None:
        data = data[: match.start("value")] + encode(quote(value)) + data[match.end("value") :]
    if name is not None:
        data = data[: match.start("name")] + encode(name) + data[match.end("name") :]
    return decode(data)


def as_entries(settings: Mapping[str, Scalar]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for name, value in settings.items():
        entry = Entry(name, _as_text(name, value))
        require_writable(entry)
        first = entries.setdefault(fold(name), entry)
        if first is not entry:
            message = f"{excerpt(first.name)} and {excerpt(name)} are one setting"
            raise ConfError(problem_at(entry, "duplicate", message, "keep one of them"))
    return list(entries.values())


def _as_text(name: str, value: Scalar) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return str(value)
    message = f"the value of {name} is a {type(value).__name__}"
    hint = "give a string, a Boolean or a number"
    raise ConfError(problem_at(Entry(name, ""), "unwritable", message, hint))


def require_writable(entry: Entry) -> None:
    if not is_valid_name(entry.name):
        what = "a directive" if fold(entry.name) in INCLUDES else "a syntax error"
        raise ConfError(
            problem_at(
                entry,
                "invalid-name",
                f"{excerpt(entry.name)} cannot name a setting: PostgreSQL reads it as {what}",
                "a name is one word of letters, digits and underscores, or two joined by a dot, "
                "and no word starts with a digit",
            )
        )
    _require_carried(entry)


def _require_carried(entry: Entry) -> None:
    if b"\0" in encode(entry.value):
        message = f"{entry.name or 'the value'} holds a NUL, at which PostgreSQL would cut it short"
        raise ConfError(problem_at(entry, "unwritable", message, "remove the NUL"))
