"""Reduce one line of a conf. It is split loosely, since the line may be a syntax error."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.names import DIRECTIVES, name_features, simpler_names
from pytest_walshadow.conform.roles.texts import kind, simpler_texts, text_cause
from pytest_walshadow.guc.text import fold
from pytest_walshadow.subjects.findings import Cause

# Two, because a line can only be seen to override another if their values differ.
PLAIN_VALUES = ("'x'", "'y'")
PLAIN_GAP = " = "

_LINE = re.compile(
    r"([ \t\r]*)([^ \t\r='#]*)([ \t\r]*=?[ \t\r]*)"
    r"('(?:[^'\\]|\\.|'')*'|(?:[^#]*[^# \t\r])?)([ \t\r]*)(#.*)?",
    re.DOTALL,
)
_QUOTED = re.compile(r"'.*'", re.DOTALL)


class Line(NamedTuple):
    indent: str
    name: str
    gap: str
    value: str
    blanks: str
    comment: str

    @classmethod
    def split(cls, text: str) -> "Line":
        match = _LINE.fullmatch(text)
        assert match
        return cls(*match.groups(""))

    def __str__(self) -> str:
        return "".join(self)

    @property
    def is_directive(self) -> bool:
        return fold(self.name) in DIRECTIVES

    @property
    def is_quoted(self) -> bool:
        return bool(_QUOTED.fullmatch(self.value))


def simpler_lines(line: Line, catalog: guc.Catalog) -> Iterator[Line]:
    yield line._replace(indent="", blanks="", comment="")
    yield from (line._replace(indent=""), line._replace(blanks=""), line._replace(comment=""))
    if line.name:
        yield line._replace(gap=" " if line.is_directive else PLAIN_GAP)
        if line.gap not in (PLAIN_GAP, " "):
            yield line._replace(gap=re.sub("[\t\r]", " ", line.gap))
            yield from (line._replace(gap=gap) for gap in _one_less(line.gap))
        if line.is_directive:
            yield from _simpler_directives(line)
        else:
            yield from (line._replace(name=name) for name in simpler_names(line.name, catalog))
            yield from (line._replace(value=value) for value in _simpler_values(line))
    if line.comment:
        yield from (line._replace(comment=f"#{text}") for text in simpler_texts(line.comment[1:]))


def _one_less(text: str) -> Iterator[str]:
    return (text[:index] + text[index + 1 :] for index in range(len(text)))


def _simpler_directives(line: Line) -> Iterator[Line]:
    """Its argument is never cut: what is left could name a file outside the tree."""
    yield line._replace(name="include")
    yield line._replace(name=fold(line.name))
    if line.value and not line.is_quoted:
        yield line._replace(value=f"'{line.value}'")


def _simpler_values(line: Line) -> Iterator[str]:
    if line.value in PLAIN_VALUES:
        yield from PLAIN_VALUES[: PLAIN_VALUES.index(line.value)]
        return
    yield from PLAIN_VALUES
    if line.is_quoted:
        yield from (f"'{text}'" for text in simpler_texts(line.value[1:-1]))
    else:
        yield f"'{line.value}'"
        yield from simpler_texts(line.value)


def line_cause(line: Line, catalog: guc.Catalog) -> Cause:
    features = {"indent"} if line.indent else set()
    features |= {"crlf" if "\r" in line.blanks else "trailing-blank"} if line.blanks else set()
    if line.comment:
        features |= {f"comment-{name}" for name in text_cause(line.comment[1:]).features} or {
            "comment"
        }
    if not (line.name or line.value or "=" in line.gap):
        return Cause(frozenset(features or {"blank-line"}))
    features |= _gap_features(line)
    if line.is_directive:
        features.add(fold(line.name).replace("_", "-"))
        features |= {"name-upper-case"} if line.name != fold(line.name) else set()
        return Cause(frozenset(features | (set() if line.is_quoted else {"bare"})))
    features |= name_features(line.name, catalog)
    setting = catalog.find(line.name)
    if line.value in PLAIN_VALUES or (setting and setting.type != "string"):
        return Cause(frozenset(features))
    value = text_cause(line.value[1:-1] if line.is_quoted else line.value)
    features |= value.features | (set() if line.is_quoted else {"bare"})
    return Cause(frozenset(features), value.qualifier)


def _gap_features(line: Line) -> set[str]:
    if line.gap == (" " if line.is_directive else PLAIN_GAP):
        return set()
    features = {f"gap-{kind(char)}" for char in line.gap if char in "\t\r"}
    if "  " in line.gap:
        features.add("gap-wide")
    if ("=" in line.gap) == line.is_directive:
        features.add("equals" if line.is_directive else "no-equals")
    return features | ({"gap-narrow"} if not features or not line.gap else set())
