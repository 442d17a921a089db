"""A subject's text in a report: no password, nothing invisible, and not too much of it."""

import re
from collections.abc import Iterator, Mapping

from pytest_walshadow.masking import mask_passwords, visible
from pytest_walshadow.subjects.findings import Case

_WIDTH = 400
_MOST_LINES = 16


def shown(text: str) -> str:
    """One line. A long run of one character is counted, and a long text loses its middle."""
    line = visible(re.sub(r"(?s)(.)\1{39,}", _count_run, mask_passwords(text)))
    if len(line) <= _WIDTH:
        return line
    half = _WIDTH // 2
    return f"{line[:half]}<{len(line) - _WIDTH} more>{line[-half:]}"


def _count_run(match: re.Match[str]) -> str:
    return f"<{match[1]} × {len(match[0])}>"


def block(text: str, indent: str = "") -> list[str]:
    return [indent + shown(line) for line in mask_passwords(text).split("\n")]


def quoted(text: str) -> str:
    """Marks that no conf uses, so that a value's own quotes and blanks stand out."""
    return f"«{text}»"


def describe(case: Case) -> list[str]:
    """A line for each text of an input."""
    lines = [line for key, value in case.items() for line in _leaves(key, value)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
    return [shown(line) for line in lines]


def _leaves(label: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            yield from _leaves(f"{label} {quoted(key)}", item)
    elif value != []:
        yield f"{label}: {quoted(value) if isinstance(value, str) else value}"
