"""Reduce a tree of conf files to the one form that stands for its cause, and name that form."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.conform.causes import (
    kind,
    name_features,
    simpler_names,
    simpler_texts,
    text_cause,
)
from pytest_walshadow.conform.findings import Cause
from pytest_walshadow.conform.shrinking import cuts
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies.vocabulary import DIRECTIVES

Tree = Mapping[str, str]
"""Each file's text by its relative path. A path that ends in a slash is an empty directory."""

MAIN = "postgresql.conf"
PLAIN_TREE = {MAIN: "a.b = 'x'\n"}

_FEW_LINES = 12
_DEEP = 4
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
    """It is split loosely, since it may be a syntax error."""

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


@lru_cache(maxsize=4096)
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
    features |= set() if line.is_quoted else {"bare"}
    if line.value in PLAIN_VALUES or (setting and setting.type != "string"):
        return Cause(frozenset(features))
    value = text_cause(line.value[1:-1] if line.is_quoted else line.value)
    return Cause(frozenset(features | value.features), value.qualifier)


def _gap_features(line: Line) -> set[str]:
    if line.gap == (" " if line.is_directive else PLAIN_GAP):
        return set()
    features = {f"gap-{kind(char)}" for char in line.gap if char in "\t\r"}
    if "  " in line.gap:
        features.add("gap-wide")
    if ("=" in line.gap) == line.is_directive:
        features.add("equals" if line.is_directive else "no-equals")
    return features | ({"gap-narrow"} if not features or not line.gap else set())


def is_closed(tree: Tree) -> bool:
    """Whether it has a main file, and nothing in it leads out of its directory."""
    paths = (*map(posixpath.normpath, tree), *_included_paths(tree))
    return MAIN in tree and not any(re.match(r"/|\.\.(/|$)|.*[\\\0]", path) for path in paths)


def _included_paths(tree: Tree) -> Iterator[str]:
    for path, text in tree.items():
        for line in map(Line.split, re.findall(r"(?im)^[ \t\r]*include.*", text)):
            if line.is_directive:
                name = line.value.strip("'").replace("''", "'")
                yield posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


def _exists(target: str, tree: Tree) -> bool:
    return any(f"{path}/".startswith(f"{target}/") for path in tree)


def parts(tree: Tree) -> tuple[str, Tree]:
    return tree[MAIN], {path: text for path, text in tree.items() if path != MAIN}


def simpler_trees(tree: Tree, catalog: guc.Catalog) -> Iterator[Tree]:
    return filter(is_closed, _simpler(tree, catalog))


def _simpler(tree: Tree, catalog: guc.Catalog) -> Iterator[Tree]:
    others = parts(tree)[1]
    if others:
        yield from ({MAIN: text} for text in tree.values())
    for path, text in others.items():
        rest = {name: tree[name] for name in tree if name != path}
        yield from (rest, {**rest, MAIN: text})
    yield from _plain_includes(tree)
    for path, text in tree.items():
        yield from ({**tree, path: other} for other in _fewer_lines(text))
    for path, text in tree.items():
        lines = text.split("\n")
        for index, line in enumerate(lines if len(lines) <= _FEW_LINES else ()):
            for other in simpler_lines(Line.split(line), catalog) if line else ():
                yield {**tree, path: "\n".join([*lines[:index], str(other), *lines[index + 1 :]])}


def _plain_includes(tree: Tree) -> Iterator[Tree]:
    """With one file, which the main file names directly, wherever it had a directive."""
    lines = [Line.split(line) for line in tree[MAIN].split("\n")]
    if not any(line.is_directive for line in lines):
        return
    main = "\n".join(
        str(line._replace(name=in_case_of(line.name, "include"), value="'f'"))
        if line.is_directive
        else str(line)
        for line in lines
    )
    yield from ({MAIN: main, "f": text} for text in (*parts(tree)[1].values(), ""))


def _fewer_lines(text: str) -> Iterator[str]:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    if lines:
        yield ""
    yield from ("".join(lines[:start] + lines[end:]) for start, end in cuts(len(lines)))
    if text and not text.endswith("\n"):
        yield text + "\n"
    yield text.replace("\r\n", "\n")


def lines_of(tree: Tree) -> list[Line]:
    texts = (text.removesuffix("\n") for text in tree.values() if text)
    return [Line.split(line) for text in texts for line in text.split("\n")]


def renamings(names: list[str], catalog: guc.Catalog) -> Iterator[tuple[str, str]]:
    """Each setting, with each simpler name that is still free."""
    keys = dict.fromkeys(catalog.key(name) for name in names if guc.is_valid_name(name))
    for key in keys if len(keys) <= _FEW_LINES else ():
        yield from ((key, new) for new in simpler_names(key, catalog) if new not in keys)


def renamed(
    tree: Tree, key: str, new: str, catalog: guc.Catalog, *, keeps_values: bool = False
) -> Tree:
    """With every line of one setting under a plain name, and by default with plain values."""
    values: dict[str, str] = {}

    def rename(text: str) -> str:
        line = Line.split(text)
        if catalog.key(line.name) != key:
            return text
        value = values.setdefault(line.value, PLAIN_VALUES[len(values) % len(PLAIN_VALUES)])
        line = line._replace(name=in_case_of(line.name, new))
        return str(line if keeps_values else line._replace(value=value))

    return {path: "\n".join(map(rename, text.split("\n"))) for path, text in tree.items()}


def in_case_of(old: str, new: str) -> str:
    return new if fold(old) == old else new.capitalize()


def tree_cause(tree: Tree, catalog: guc.Catalog) -> Cause:
    lines = lines_of(tree)
    causes = [line_cause(line, catalog) for line in lines]
    features = {feature for cause in causes for feature in cause.features}
    names = Counter(catalog.key(line.name) for line in lines if line.name and not line.is_directive)
    targets = Counter(line.value for line in lines if line.is_directive)
    shapes = {
        "empty-file": not lines,
        "many-lines": len(lines) > _FEW_LINES and len(tree) < _DEEP,
        "no-final-newline": any(text and not text.endswith("\n") for text in tree.values()),
        "duplicate": any(count > 1 for count in names.values()),
        "several-settings": len(names) > 1 and not targets,
        "included-twice": any(count > 1 for count in targets.values()),
        "missing": not all(_exists(target, tree) for target in _included_paths(tree)),
        "loop": f"'{MAIN}'" in targets,
        "nested": 1 < len(targets) < _DEEP,
        "deep": len(targets) >= _DEEP,
        "several-files": len(tree) - 1 > len(targets),
    }
    features |= {name for name, holds in shapes.items() if holds}
    features |= {feature for path in parts(tree)[1] for feature in _path_features(path)}
    return Cause(frozenset(features), max((cause.qualifier for cause in causes), default=""))


def _path_features(path: str) -> set[str]:
    # Named as in a value, so that a tool that mishandles # everywhere has one mistake.
    special = re.sub("[a-z0-9_. -]", "", path.partition("/")[0]).replace("'", "''")
    shapes = {
        "file-hidden": posixpath.basename(path).startswith("."),
        "folder-named-conf": ".conf/" in path,
        "folder-empty": path.endswith("/"),
        "path-special": bool(special),
        "file-other-suffix": "/" in path and not path.endswith((".conf", "/")),
    }
    features = {name for name, holds in shapes.items() if holds}
    return features | text_cause(special).features if special else features
