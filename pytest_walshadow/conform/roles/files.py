"""The conf files that `read` and `edit` are given: their classes, and how they are put on disk."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from pytest_walshadow.conform import trees
from pytest_walshadow.conform.display import PLACINGS
from pytest_walshadow.conform.findings import Case
from pytest_walshadow.conform.roles.base import SEVERAL, Reply, Role
from pytest_walshadow.conform.sweep import Input
from pytest_walshadow.conform.trees import (
    BARE,
    BLANK,
    COMMENT,
    CRLF,
    DUPLICATE,
    INCLUDE,
    INCLUDE_DIR,
    MAIN,
    MISSING,
    SIMILAR,
    UNENDED,
    Line,
    Tree,
)
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.strategies import classes, vocabulary
from pytest_walshadow.strategies.classes import NAME_CASE, InputClass, Labelled

AUTO_FILE = "postgresql.auto.conf"
LINK_PLACINGS = ("linked-main", "symbolic-link")
# They differ, so that a tool cannot pass by taking one for the other.
_OTHER_USER, _OTHER_GROUP = 65534, 65533
_DIRECTIVES = (
    (INCLUDE, "include", "f", "f"),
    (trees.IF_EXISTS, "include_if_exists", "f", "f"),
    (INCLUDE_DIR, "include_dir", "d", "d/f.conf"),
)
_X, _Y = "a.b = 'x'\n", "a.b = 'y'\n"

LabelledTree = tuple[InputClass | None, Tree]

_LINE_END = InputClass("comment-line-end", classes.LINE_ENDS, is_exotic=True)
_TWICE = InputClass("included-twice", "A file may be included twice; that is no loop.")
_DEEP = InputClass("deep", "Includes may nest 10 levels deep.", is_exotic=True)
_FILE_NAME = InputClass(
    "file-name", "An include's argument is quoted like any value, and is a plain path."
)
_LINKS = "The server reads through a symbolic link, and looks for includes beside the link."
PLACED = {name: InputClass(name, _LINKS * (name in LINK_PLACINGS), (), "(?!)") for name in PLACINGS}
PLACED["absolute-path"] = InputClass("absolute-path", "An include may name an absolute path.")

TOKENS: Sequence[Labelled] = (
    *((None, "'x'"), (classes.EMPTY, "''"), (classes.LENGTH, f"'{'x' * 1100}'")),
    *((classes.character(text[1])[0], f"'{text}'") for text in ("x x", "x''x", "x=x", "x\\\\x")),
    *((None, f"'{text}'") for text in (" x ", "x\\'x", "x''", '"x"', "x\\\\", "x\\nx", "\\101")),
    *((None, f"'{text}'") for text in ("x #x", "a.b = y", "(x[*+$", "é")),
    *(
        (BARE, text)
        for text in vocabulary.split("x on x-x-1 x/x:x.x 70 -1 0640 0x1F 1.5 1.5e-3 8MB")
    ),
)
"""A value as it stands in a file, in each kind of spelling."""
_WHY_FORM = {"comm": COMMENT.why, "crlf": CRLF.why}
FORMS: Sequence[Labelled] = [
    (
        None if name == "plain" else InputClass(name, _WHY_FORM.get(name[:4], trees.FORMS)),
        template,
    )
    for name, template in vocabulary.LINE_FORMS.items()
]
CONTEXTS: Sequence[LabelledTree] = (
    (None, {MAIN: "{line}\n"}),
    (SEVERAL, {MAIN: "a.a = 'y'\n\n{line}\n\na.c = 'y'\n"}),
    *((UNENDED, {MAIN: text}) for text in ("{line}", "{line}\na.c = 'y'", "{line}\n# x")),
    (CRLF, {MAIN: "# x\r\n{line}\r\na.c = 'y'\r\n"}),
    (COMMENT, {MAIN: "#{name} = 'y'\t\t# x\n{line}\n#{name} = 'y'\n"}),
    (COMMENT, {MAIN: " # {name} = 'y'\n{line}\n\t# {name} = 'w'\n"}),
    (COMMENT, {MAIN: "#{line}\n{line}\n#{line}\n"}),
    (COMMENT, {MAIN: "# {name} is it's own\n{line}\n# see {name}\n"}),
    (COMMENT, {MAIN: "a.a = 'y' # {name} = 1\n{line}\na.c = 1 # {name} = 1\n"}),
    (SIMILAR, {MAIN: "a.a = '{name} = y'\n{line}\na.c = '{name} = y'\n"}),
    (COMMENT, {MAIN: "# x\\\n{line}\n"}),
    (_LINE_END, {MAIN: "{line}\n# x\r{name} = 1\f{name} = 2\u2028{name} = 3\n"}),
    (classes.NOT_UTF8, {MAIN: "# \udce9\n{line}\n"}),
    (SIMILAR, {MAIN: "a.bb = 'y'\naa.b = 'y'\n{line}\na.b_c = 'y'\nb_a.b = 'y'\n"}),
    (DUPLICATE, {MAIN: "{name} = 'y'\n{line}\n"}),
    (DUPLICATE, {MAIN: "{line}\n{name} = 'y'\n"}),
    (DUPLICATE, {MAIN: "{line}\n{line}\na.c = 'y'\n{line}\n"}),
    (NAME_CASE, {MAIN: "{upper} = 'y'\n{line}\n"}),
    (NAME_CASE, {MAIN: "{line}\n{upper} = 'y'\n"}),
    (INCLUDE, {MAIN: "include 'f'\n{line}\n", "f": "{name} = 'y'\n"}),
    (INCLUDE, {MAIN: "{line}\ninclude 'f'\n", "f": "{name} = 'y'\n"}),
    (INCLUDE, {MAIN: "include 'f'\n{line}\na.c = 'w'\n", "f": "a.c = 'y'\n"}),
    (trees.IF_EXISTS, {MAIN: "include_if_exists 'f'\n", "f": "{line}\n"}),
    (INCLUDE, {MAIN: "include 'd/f'\n", "d/f": "include 'g'\n", "d/g": "{line}"}),
    (
        INCLUDE_DIR,
        {MAIN: "include_dir 'd'\n", "d/a.conf": "{name} = 'y'\n", "d/b.conf": "{line}\n"},
    ),
    (MISSING, {MAIN: "{line}\ninclude_if_exists 'f'\n"}),
    (COMMENT, {MAIN: "{line}\n#include 'f'\n", "f": "{name} = 'y'\na.c = 'y'\n"}),
)
"""What else the files hold, around one setting's line."""


def in_context(context: Tree, name: str, line: str) -> dict[str, str]:
    fields = {"line": line, "name": name, "upper": encode(name).upper().decode()}
    return {path: text.format(**fields) for path, text in context.items()}


def escapes() -> Iterator[Labelled]:
    """As they stand between quotes: each escape, then each before what could make another."""
    yield from ((classes.character("\\")[0], f"x{text}x") for text in vocabulary.ESCAPES)
    makers = ("\\\\", "\\'", "''", "\\134", "\\047")
    for pair in itertools.product(makers, (*makers, *"nrtbf", "101", "\\n", "\\156")):
        yield classes.ESCAPE, "x{}{}x".format(*pair)


def shapes() -> Iterator[LabelledTree]:
    """Each choice that the grammar leaves open around a.b, by itself. Most of them are valid."""
    for each, texts in _lone_files():
        yield from ((each, {MAIN: text}) for text in texts)
    for each, found in _includes():
        yield from ((each, tree) for tree in found)


def _lone_files() -> Iterator[tuple[InputClass | None, Iterable[str]]]:
    yield from ((None, [_X]), (BLANK, [""]), (UNENDED, ["a.c = 'y'"]))
    yield SEVERAL, [_X + "a.c = 'y'\n", "a.c = 'y'\n", "a.c = 'x'\n" + _X]
    for gap in vocabulary.GAPS:
        each = CRLF if "\r" in gap else trees.SPACING if "=" in gap else trees.NO_EQUALS
        yield each, (f"a.b{gap}'x'\n", f"a.b{gap}1\n", f"a.c{gap}'y'\n{_X}")
    yield trees.SPACING, (indent + _X for indent in vocabulary.INDENTS)
    for end in vocabulary.ENDINGS:
        each = COMMENT if "#" in end else CRLF if "\r" in end else trees.SPACING if end else UNENDED
        yield each, (f"a.b = 'x'{end}", f"a.b = x{end}")
    for text in vocabulary.COMMENTS:
        each = _LINE_END if re.search("[\r\f\u2028]", text) else COMMENT if "#" in text else BLANK
        yield each, (f"{text}\n{_X}", f"{_X}{text}\n", f"{_X}{text}\na.d = 'y'\n")
        yield UNENDED, (_X + text, text)
    for char in (*vocabulary.MARKS, "\x1c", "\x85", "\u2028", "é", "\udce9"):
        each = COMMENT if len(f"x{char}x".splitlines()) == 1 else _LINE_END
        texts = f"{_X}#x{char}a.c = 'y'\n", f"{_X}# a.c = {char}y\n"
        yield classes.NOT_UTF8 if char == "\udce9" else each, texts
    yield classes.LENGTH, [f"# {'x' * 9000}\n{_X}# {'x' * 9000}\na.c = 'y'\n"]
    yield DUPLICATE, (_X + _Y, _X + _X, _X + "a.c = 'x'\n" + _Y, _X + _Y + _X)
    yield DUPLICATE, [f"{_X}a.c = 'x'\na.c = 'y'\na.c = 'x'\n"]
    upper = "A.B = 'x'\n"
    yield NAME_CASE, (upper, upper + _X, upper + _Y, _Y + upper, upper + _Y.upper())
    # A tool that replaces text, and not a line, finds these too.
    yield SIMILAR, (f"{name} = 'y'\n{_X}" for name in ("a.bb", "aa.b", "a_b.b"))
    yield SIMILAR, (f"a{_X}{_X}", f"{_X}a{_X}", "a.c = 'a.b = 1'\na.b = 1\n")
    yield from ((each, [f"{n} = 'y'\n{_X}"]) for each, n in classes.members_of(classes.VALID_NAMES))
    others = ((classes.character(char)[0], f"'x{char}x'") for char in "#\r\f\t\udce9")
    for kind, token in (*TOKENS, *others, (BARE, "010"), (None, "'x  x'")):
        yield kind, [f"a.c = {token}\n{_X}"]


def plain_includes() -> list[Tree]:
    return [{MAIN: f"{name} '{target}'\n", path: _X} for _, name, target, path in _DIRECTIVES]


def placed_trees() -> list[Tree]:
    nested = {MAIN: "include 'f'\n", "f": "include 'g'\n", "g": _X}
    return [trees.PLAIN_TREE, *plain_includes(), nested]


def _includes() -> Iterator[tuple[InputClass, Iterable[Tree]]]:
    for each, directive, target, path in _DIRECTIVES:
        line = f"{directive} '{target}'\n"
        forms = {
            line: each,
            line.replace(directive, directive.upper()): NAME_CASE,
            **dict.fromkeys((f" {line}", line.replace(" ", " = ")), trees.SPACING),
            line.replace("'", ""): BARE,
            line[:-1]: UNENDED,
            line.replace("\n", " # x\n"): COMMENT,
        }
        yield from ((form, [{MAIN: main, path: _Y}]) for main, form in forms.items())
        for main in (_X + line, line + _X):
            yield each, [{MAIN: main, path: text} for text in (_Y, f"#{_Y}", _Y[:-1], "", "a.b\n")]
        for main in (f"{line}a.c = 'x'\n", f"a.c = 'x'\n{line}"):
            yield each, [{MAIN: main, path: "a.c = 'y'\n"}]
        yield MISSING, ({MAIN: _X + line}, {MAIN: line + _X}, {MAIN: f"{directive} ''\n"})
        yield INCLUDE, [{MAIN: "include 'e/g'\n", "e/g": line, f"e/{path}": _X, path: _Y}]
        yield each, [{MAIN: f"{directive} './{target}'\n", path: _X}]
        for name in (*vocabulary.FILE_NAMES, "f g"):
            main = f"{directive} {vocabulary.quoted(name)}\n"
            yield _FILE_NAME, [{MAIN: main, name + path[1:]: _X}]
        yield _TWICE, ({MAIN: line * 2, path: _Y}, {MAIN: "include 'g'\n", "g": line * 2, path: _Y})
    line = "include_dir 'd'\n"
    for entries in vocabulary.DIRECTORY_ENTRIES:
        files = {f"d/{name}": text for name, text in zip(entries, (_X, _Y), strict=False)}
        yield INCLUDE_DIR, [{MAIN: line, **files}]
    yield INCLUDE_DIR, ({MAIN: _X + line, "d/": ""}, {MAIN: line + _X, "d/": ""})
    # Each file overrides the one before, so no order that a file system lists is right by luck.
    chained = {f"d/{n}.conf": f"a.b{n} = 'x'\na.b{n + 1} = 'y'\n" for n in range(10)}
    yield INCLUDE_DIR, ({MAIN: line, **chained}, {MAIN: "include_dir 'd/'\n", "d/f.conf": _X})
    line = "include 'd/f.conf'\n"
    yield INCLUDE, [{MAIN: line, "d/f.conf": "include 'g'\n", "d/g": _X, "g": _Y}]
    yield INCLUDE, [{MAIN: line, "d/f.conf": "include '../g'\n", "g": _Y}]
    yield _DEEP, [{MAIN: f"include '{MAIN}'\n"}]
    for depth in (2, 10, 11):
        chain = {f"f{level}": f"include 'f{level + 1}'\n" for level in range(1, depth)}
        yield _DEEP if depth > 2 else INCLUDE, [{MAIN: "include 'f1'\n", **chain, f"f{depth}": _X}]


def assignments_in(tree: Tree) -> list[tuple[str, str]]:
    """Each line's name with its value: as it is written, and with the blanks that it escapes."""
    lines = [line for line in trees.lines_of(tree) if line.name or line.value]
    written = [(each.name, each.text.replace("''", "'")) for each in lines if not each.is_directive]
    meant = ((name, re.sub(r"\\[ntrf]", "\n", text)) for name, text in written)
    return [*written, *meant]


def without_auto_file(tree: Tree) -> Tree:
    """A request names postgresql.conf alone, so a tool may or may not look beside it."""
    return {path: text for path, text in tree.items() if path != AUTO_FILE}


def can_change_owner() -> bool:
    """Root can, unless its user namespace lacks the other account."""
    with tempfile.TemporaryFile() as file:
        try:
            os.fchown(file.fileno(), _OTHER_USER, _OTHER_GROUP)
        except OSError:
            return False
    return os.geteuid() != _OTHER_USER


class FileRole(Role):
    """A role whose request is the path of a postgresql.conf."""

    directory = ""
    """Where the files of the current input go."""

    @cached_property
    def _scratch(self) -> str:
        return os.path.realpath(self.server.oracle.factory.supervisor.directory)

    def survey_if_narrow(self) -> list[Input]:
        """A tool that takes no custom name is tried on each built-in one."""
        return [] if self.claims.get(classes.PLAIN_NAME, True) else self.survey()

    def prepare(self, cases: Sequence[Case]) -> None:
        self.server.parse_ahead(case["files"].get(MAIN, "") for case in cases)

    def is_fair(self, case: Case) -> bool:
        return trees.is_closed(case["files"])

    def put(self, case: Case) -> Reply:
        """Each input has a new directory, which it shares with the request before it."""
        self.directory = f"{self._scratch}/subject-{os.urandom(6).hex()}"
        return super().put(case)

    def request_for_files(self, **fields: object) -> Reply:
        """A report and a baseline must not hold a path that changes from run to run."""
        reply = self.request(path=f"{self.directory}/{MAIN}", **fields)
        return {"refused": self.relative(reply["refused"])} if "refused" in reply else reply

    def relative(self, text: str) -> str:
        return text.replace(f"{self.directory}/", "")

    def classes_in(self, case: Case) -> set[InputClass]:
        placing = {PLACED[case["placing"]]} if case.get("placing") in PLACED else set()
        return trees.in_tree(case["files"], self.catalog) | placing


@contextlib.contextmanager
def on_disk(tree: Tree, directory: str, placing: str | None) -> Iterator[None]:
    if not trees.is_closed(tree) or placing not in (None, *PLACINGS):
        raise SetupError(f"the files of an input must hold {MAIN} and stay inside their directory")
    os.mkdir(directory)
    try:
        for name, text in tree.items():
            if "/" in name:
                os.makedirs(os.path.dirname(f"{directory}/{name}"), exist_ok=True)
            if name.endswith("/"):
                continue
            if placing:
                _place(Path(directory, name), text, placing, is_main=name == MAIN)
            else:
                with open(f"{directory}/{name}", "wb", buffering=0) as file:
                    file.write(encode(text))
        yield
    finally:
        try:  # most inputs have one file, and rmtree takes longer than a subject's answer
            os.unlink(f"{directory}/{MAIN}")
            os.rmdir(directory)
        except OSError:
            shutil.rmtree(directory, ignore_errors=True)


def _place(path: Path, text: str, placing: str, *, is_main: bool) -> None:
    if placing == "absolute-path":
        text = "\n".join(_absolute(Line.split(line), path.parent) for line in text.split("\n"))
    elif placing == ("linked-main" if is_main else "symbolic-link"):
        # In another directory, since the server looks for includes beside the link.
        path.with_name(".linked").mkdir(exist_ok=True)
        path.symlink_to(f".linked/{path.name}")
    path.write_bytes(encode(text))
    if placing in LINK_PLACINGS:
        path.chmod(0o644)  # whatever the umask
    elif placing.startswith("mode-"):
        path.chmod(int(placing.removeprefix("mode-"), 8))
    elif placing == "other-owner" and can_change_owner():
        os.chown(path, _OTHER_USER, _OTHER_GROUP)


def _absolute(line: Line, directory: Path) -> str:
    target = vocabulary.quoted(str(directory / line.value.strip("'")))
    return str(line._replace(value=target) if line.is_directive else line)


def from_disk(directory: str) -> Tree:
    """The files as they are now. Absolute includes that stay inside become relative again."""
    tree = {}
    for parent, directories, names in os.walk(directory):
        prefix = f"{parent}/".removeprefix(f"{directory}/")
        if prefix and not directories and not names:
            tree[prefix] = ""
        for name in names:
            if os.path.isfile(path := f"{parent}/{name}"):
                with open(path, "rb", buffering=0) as file:
                    text = decode(file.read()).replace(f"{parent}/", "")
                tree[prefix + name] = text.replace(f"{directory}/", "../" * prefix.count("/"))
    return dict(sorted(tree.items()))
