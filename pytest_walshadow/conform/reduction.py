"""The greedy reducer, and its moves for a text, a table and a tree of files.

The moves lead to the forms that the sweep lists: the name `a.b`, with `x` around what matters.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pytest_walshadow import guc
from pytest_walshadow.conform import trees
from pytest_walshadow.conform.trees import MAIN, Line, Tree
from pytest_walshadow.guc.text import encode, fold
from pytest_walshadow.strategies.spellings import TYPICAL, kind_of

T = TypeVar("T")

_MAX_ATTEMPTS = 400
_FEW = 32
_PLAIN_NAMES = ("a.b", "a.c")
# Two, because a line can only be seen to override another if their values differ.
_PLAIN_VALUES = ("'x'", "'y'")


def reduced(item: T, simpler: Callable[[T], Iterable[T]], still_fails: Callable[[T], bool]) -> T:
    """Take the first of `simpler(item)` that still fails, until none does. None is tried twice."""
    tried = {repr(item)}
    candidates = iter(simpler(item))
    while len(tried) <= _MAX_ATTEMPTS and (candidate := next(candidates, None)) is not None:
        if (key := repr(candidate)) not in tried:
            tried.add(key)
            if still_fails(candidate):
                item, candidates = candidate, iter(simpler(candidate))
    return item


def cuts(size: int) -> Iterator[tuple[int, int]]:
    """Spans to delete from a sequence, the widest first. A long one is cut finely at its ends."""
    width = 1 << max(size - 1, 1).bit_length() - 1
    while width:
        starts = range(0, size, width) if size <= max(_FEW, 4 * width) else (0, size - width)
        yield from ((start, start + width) for start in starts if width < size)
        width //= 2


def simpler_texts(text: str) -> Iterator[str]:
    if text == "x":
        return
    yield "x"
    core = text.strip("x")
    if len(text) > _FEW or not core:
        yield "x" * len(encode(text))
        yield from (text[:start] + text[end:] for start, end in cuts(len(text)))
    else:  # a side that cannot be padded shows that the place matters
        left, right = "x" * text.startswith("x"), "x" * text.endswith("x")
        yield from (f"x{core}x", f"x{core}{right}", f"{left}{core}x", left + core + right)
        yield from (left + core[:start] + core[end:] + right for start, end in cuts(len(core)))
    yield from (text.replace(char, "x") for char in sorted(set(core) - {"x"})[:_FEW])


def simpler_names(name: str, catalog: guc.Catalog) -> Iterator[str]:
    if name in _PLAIN_NAMES:
        yield from _PLAIN_NAMES[: _PLAIN_NAMES.index(name)]
        return
    yield from (*_PLAIN_NAMES, fold(name))
    if setting := catalog.find(name):
        yield TYPICAL[kind_of(setting)]
    else:
        yield from (name[:start] + name[end:] for start, end in cuts(len(name)))


def simpler_tables(table: Mapping[str, Any], catalog: guc.Catalog) -> Iterator[Mapping[str, Any]]:
    items = list(table.items())
    yield from (dict(items[:start] + items[end:]) for start, end in cuts(len(items)))
    for index, (name, value) in enumerate(items if len(items) <= 4 else ()):
        others = [(other, value) for other in simpler_names(name, catalog) if other not in table]
        texts = simpler_texts(value) if isinstance(value, str) else ["x"]
        for item in (*others, *((name, text) for text in texts)):
            yield dict([*items[:index], item, *items[index + 1 :]])


def simpler_trees(tree: Tree, catalog: guc.Catalog) -> Iterator[Tree]:
    return filter(trees.is_closed, _simpler_trees(tree, catalog))


def _simpler_trees(tree: Tree, catalog: guc.Catalog) -> Iterator[Tree]:
    for path, text in trees.parts(tree)[1].items():
        rest = {name: tree[name] for name in tree if name != path}
        yield from ({MAIN: tree[MAIN]}, {MAIN: text}, rest, {**rest, MAIN: text})
    for path, text in tree.items():
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        yield from ({**tree, path: "".join(lines[:i] + lines[j:])} for i, j in cuts(len(lines)))
        if text and not path.endswith("/"):
            yield {**tree, path: text.replace("\r\n", "\n").removesuffix("\n") + "\n"}
    for name, new in renamings([line.name for line in trees.lines_of(tree)], catalog):
        yield renamed(tree, name, new)
    for path, text in tree.items():
        lines = text.split("\n")
        for index, line in enumerate(lines if len(lines) <= _FEW else ()):
            for other in _simpler_lines(Line.split(line)) if line else ():
                yield {**tree, path: "\n".join([*lines[:index], str(other), *lines[index + 1 :]])}


def _simpler_lines(line: Line) -> Iterator[Line]:
    yield line._replace(indent="", blanks="", comment="")
    yield from (line._replace(indent=""), line._replace(blanks=""), line._replace(comment=""))
    if line.name:
        yield line._replace(gap=" " if line.is_directive else " = ")
        yield line._replace(name=fold(line.name))
    # A directive's argument is never cut: what is left could name a file outside the tree.
    if line.name and not line.is_directive and line.value != _PLAIN_VALUES[0]:
        yield from (line._replace(value=value) for value in _PLAIN_VALUES)
        if line.value not in _PLAIN_VALUES:
            form = "'{}'" if line.is_quoted else "{}"
            yield line._replace(value=f"'{line.text}'")
            yield from (line._replace(value=form.format(text)) for text in simpler_texts(line.text))
    if line.comment:
        yield from (line._replace(comment=f"#{text}") for text in simpler_texts(line.comment[1:]))


def renamings(names: Iterable[str], catalog: guc.Catalog) -> Iterator[tuple[str, str]]:
    """Each name in lower case, with each simpler one that is still free."""
    taken = dict.fromkeys(fold(name) for name in names if name)
    for name in taken if len(taken) <= _FEW else ():
        if not name.startswith("include") or "." in name:
            yield from ((name, new) for new in simpler_names(name, catalog) if new not in taken)


def renamed(tree: Tree, name: str, new: str) -> Tree:
    """With every line of one setting under another name, which has capitals where it had."""

    def rename(line: Line) -> str:
        other = new if line.name == name else new.capitalize()
        return str(line._replace(name=other) if fold(line.name) == name else line)

    return {
        path: "\n".join(rename(Line.split(line)) for line in text.split("\n"))
        for path, text in tree.items()
    }
