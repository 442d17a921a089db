"""A tree of conf files: its lines, whether it stays in its directory, and the classes it holds."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_walshadow.guc import Catalog
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import classes
from pytest_walshadow.strategies.classes import InputClass
from pytest_walshadow.strategies.vocabulary import DIRECTIVES

Tree = Mapping[str, str]
"""Each file's text by its relative path. A path that ends in a slash is an empty directory."""

MAIN = "postgresql.conf"
PLAIN_TREE = {MAIN: "a.b = 'x'\n"}

_LINE = re.compile(
    r"([ \t\r]*)([^ \t\r='#]*)([ \t\r]*=?[ \t\r]*)"
    r"('(?:[^'\\]|\\.|'')*'|(?:[^#]*[^# \t\r])?)([ \t\r]*)(#.*)?",
    re.DOTALL,
)

# Their patterns see a file in which each name is `n`, each value `q` or `v`, each comment `#`.
FORMS = "The equals sign is optional, and blanks and tabs may stand around each part of a line."
NO_EQUALS = InputClass("no-equals", FORMS, pattern=r"(?m)^\s*n[^=\n]*[qv]")
SPACING = InputClass("spacing", FORMS, pattern=r"(?m)^[ \t]+\S|\t|  |\S=|=\S| $")
CRLF = InputClass("crlf", classes.LINE_ENDS, pattern="\r")
COMMENT = InputClass(
    "comment", "A # outside quotes starts a comment, and nothing in a comment counts.", (), "#"
)
UNENDED = InputClass(
    "no-final-newline", "A file's last line need not end in a newline.", (), r"[^\n]\Z"
)
BLANK = InputClass("empty-line", "A file or a line may be empty.", (), r"\A\Z|\A\n|\n\n")
BARE = InputClass(
    "bare", "Without quotes a value is still text, and may hold - . : / and a unit.", (), "v"
)
INCLUDE = InputClass(
    "include",
    "An included file is read where its directive stands, relative to the file that names it.",
    pattern="include",
    is_broad=True,
)
INCLUDE_DIR = InputClass(
    "include-dir",
    "include_dir reads the files named *.conf that are not hidden, in the order of bytes.",
    pattern="include_dir",
)
IF_EXISTS = InputClass("include-if-exists", INCLUDE.why, pattern="include_if_exists")
MISSING = InputClass(
    "missing", "include_if_exists skips a missing file; the other directives refuse it.", (), "(?!)"
)
DUPLICATE = InputClass(
    "duplicate",
    "The last line of a setting wins, and the one before it once that is removed.",
    pattern="(?!)",
)
SIMILAR = InputClass("similar-name", "Only the whole name counts, not a text that contains it.")
_OF_FILES = (
    NO_EQUALS,
    SPACING,
    CRLF,
    COMMENT,
    UNENDED,
    BLANK,
    BARE,
    INCLUDE,
    INCLUDE_DIR,
    IF_EXISTS,
)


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
        return len(self.value) > 1 and self.value[0] == self.value[-1] == "'"

    @property
    def text(self) -> str:
        """The value as it is written, without its quotes."""
        return self.value[1:-1] if self.is_quoted else self.value


def lines_of(tree: Tree) -> list[Line]:
    return [Line.split(line) for text in tree.values() for line in text.split("\n") if line]


def parts(tree: Tree) -> tuple[str, Tree]:
    return tree[MAIN], {path: text for path, text in tree.items() if path != MAIN}


def is_closed(tree: Tree) -> bool:
    """Whether it has a main file, and nothing in it leads out of its directory."""
    if len(tree) == 1 and "include" not in tree.get(MAIN, "include").lower():
        return True
    paths = (*map(posixpath.normpath, tree), *_included_paths(tree))
    return MAIN in tree and not any(re.match(r"/|\.\.(/|$)|.*[\\\0]", path) for path in paths)


def _included_paths(tree: Tree) -> Iterator[str]:
    for path, text in tree.items():
        for line in map(Line.split, re.findall(r"(?im)^[ \t\r]*include.*", text)):
            if line.is_directive:
                name = line.value.strip("'").replace("''", "'")
                yield posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


def in_tree(tree: Tree, catalog: Catalog) -> set[InputClass]:
    """The classes of its lines' forms, its comments and its includes."""
    found: set[InputClass] = set()
    for path, text in tree.items():
        outline = "\n".join(_outline(Line.split(line)) for line in text.split("\n"))
        found |= set() if path.endswith("/") else classes.matching(_OF_FILES, outline)
    lines = lines_of(tree)
    for line in lines:
        found.update([classes.NAME_CASE] * (line.name != fold(line.name)))
        odd = re.sub(r"[a-z0-9 ./]", "", line.comment[1:] + line.text * line.is_directive)
        found.update(each for char in set(odd) for each in classes.character(char))
    names = Counter(catalog.key(line.name) for line in lines if line.name and not line.is_directive)
    found.update([DUPLICATE] * (len(names) < names.total()))
    every_name = " ".join(names)
    found.update([SIMILAR] * any(every_name.count(name) > 1 for name in names))
    for target in _included_paths(tree):
        found.update([MISSING] * (not any(f"{path}/".startswith(f"{target}/") for path in tree)))
    return found


def _outline(line: Line) -> str:
    name = fold(line.name) if line.is_directive else "n" * bool(line.name)
    value = "q" if line.is_quoted else "v" * bool(line.value)
    return str(line._replace(name=name, value=value, comment=line.comment[:1]))
