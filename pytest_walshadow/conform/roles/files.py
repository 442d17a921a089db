"""The conf files that `read` and `edit` are given: their classes, and how they are put on disk."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_walshadow.conform.display import PLACINGS
from pytest_walshadow.conform.tree_causes import MAIN, Line, Tree, is_closed
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.strategies import vocabulary

AUTO_FILE = "postgresql.auto.conf"
LINK_PLACINGS = ("linked-main", "symbolic-link")
_NUMBERS = itertools.count()
# They differ, so that a tool cannot pass by taking one for the other.
_OTHER_USER, _OTHER_GROUP = 65534, 65533
_DIRECTIVES = (
    ("include", "f", "f"),
    ("include_if_exists", "f", "f"),
    ("include_dir", "d", "d/f.conf"),
)
_X, _Y = "a.b = 'x'\n", "a.b = 'y'\n"

CONTEXTS: Mapping[str, Tree] = {
    "alone": {MAIN: "{line}\n"},
    "among others": {MAIN: "a.a = 'y'\n\n{line}\n\na.c = 'y'\n"},
    "no final newline": {MAIN: "{line}"},
    "no final newline, after another": {MAIN: "{line}\na.c = 'y'"},
    "no final newline, after a comment": {MAIN: "{line}\n# x"},
    "CRLF": {MAIN: "# x\r\n{line}\r\na.c = 'y'\r\n"},
    "commented out before": {MAIN: "#{name} = 'y'\t\t# x\n{line}\n"},
    "commented out after": {MAIN: "{line}\n#{name} = 'y'\n"},
    "commented out with blanks": {MAIN: " # {name} = 'y'\n{line}\n\t# {name} = 'w'\n"},
    "commented-out copy": {MAIN: "#{line}\n{line}\n#{line}\n"},
    "named in prose": {MAIN: "# {name} is it's own\n{line}\n# see {name}\n"},
    "named in another's comment": {MAIN: "a.a = 'y' # {name} = 1\n{line}\na.c = 1 # {name} = 1\n"},
    "named in another's value": {MAIN: "a.a = '{name} = y'\n{line}\na.c = '{name} = y'\n"},
    "comment that ends in a backslash": {MAIN: "# x\\\n{line}\n"},
    "comment with other line ends": {MAIN: "{line}\n# x\r{name} = 1\f{name} = 2\u2028{name} = 3\n"},
    "comment that is not UTF-8": {MAIN: "# \udce9\n{line}\n"},
    "longer names": {MAIN: "a.bb = 'y'\naa.b = 'y'\n{line}\na.b_c = 'y'\nb_a.b = 'y'\n"},
    "duplicate before": {MAIN: "{name} = 'y'\n{line}\n"},
    "duplicate after": {MAIN: "{line}\n{name} = 'y'\n"},
    "three copies": {MAIN: "{line}\n{line}\na.c = 'y'\n{line}\n"},
    "duplicate before, in upper case": {MAIN: "{upper} = 'y'\n{line}\n"},
    "duplicate after, in upper case": {MAIN: "{line}\n{upper} = 'y'\n"},
    "include before": {MAIN: "include 'f'\n{line}\n", "f": "{name} = 'y'\n"},
    "include after": {MAIN: "{line}\ninclude 'f'\n", "f": "{name} = 'y'\n"},
    "include of another setting": {MAIN: "include 'f'\n{line}\na.c = 'w'\n", "f": "a.c = 'y'\n"},
    "only in an include": {MAIN: "include_if_exists 'f'\n", "f": "{line}\n"},
    "only in a nested include": {MAIN: "include 'd/f'\n", "d/f": "include 'g'\n", "d/g": "{line}"},
    "in two files of a directory": {
        MAIN: "include_dir 'd'\n",
        "d/a.conf": "{name} = 'y'\n",
        "d/b.conf": "{line}\n",
    },
    "missing include": {MAIN: "{line}\ninclude_if_exists 'f'\n"},
    "commented-out include": {MAIN: "{line}\n#include 'f'\n", "f": "{name} = 'y'\na.c = 'y'\n"},
    "long file": {MAIN: f"# {'x' * 9000}\n{{line}}\n# {'x' * 9000}\na.c = 'y'\n"},
}
"""What else the files hold, around one setting's line."""


def in_context(context: str, name: str, line: str) -> dict[str, str]:
    fields = {"line": line, "name": name, "upper": encode(name).upper().decode()}
    return {path: text.format(**fields) for path, text in CONTEXTS[context].items()}


def shapes() -> Iterator[Tree]:
    """Each choice that the grammar leaves open around a.b, by itself. Most of them are valid."""
    texts = [_X, "", _X + "a.c = 'y'\n", "a.c = 'y'\n", "a.c = 'y'", "a.c 'y'\n" + _X]
    texts += [f"a.b{gap}{value}\n" for gap in vocabulary.GAPS for value in ("'x'", "1")]
    texts += [indent + _X for indent in vocabulary.INDENTS]
    texts += [f"a.b = {value}{ending}" for ending in vocabulary.ENDINGS for value in ("'x'", "x")]
    for comment in vocabulary.COMMENTS:
        texts += [f"{comment}\n{_X}", f"{_X}{comment}\n", _X + comment, comment]
    for char in (*vocabulary.MARKS, "\x1c", "\x85", "\u2028", "é", "\udce9"):
        texts += [f"{_X}#x{char}a.c = 'y'\n", f"{_X}# a.c = {char}y\n"]
    for first, second in itertools.product(("a.b", "A.B"), repeat=2):
        texts += [f"{first} = 'x'\n{second} = {value}\n" for value in ("'x'", "'y'")]
    texts += ["A.B = 'x'\n", _X + "a.c = 'x'\n" + _Y, _X + _Y + _X]
    texts += [f"{name} = 'y'\n{_X}" for name in ("a.bb", "aa.b", "a_b.b", *vocabulary.VALID_NAMES)]
    # A tool that replaces text, and not a line, finds these too.
    texts += [f"a{_X}{_X}", f"{_X}a{_X}", "a.c = 'a.b = 1'\na.b = 1\n", "a.c = 'x'\n" + _X]
    texts.append(f"{_X}a.c = 'x'\na.c = 'y'\na.c = 'x'\n")
    others = ("'x#x'", "'x\rx'", "'x\fx'", "'\udce9'", "010", "'x\tx'", "'x  x'")
    texts += [f"a.c = {value}\n{_X}" for value in (*vocabulary.TOKEN_CLASSES.values(), *others)]
    yield from ({MAIN: text} for text in texts)
    yield from _includes()


def plain_includes() -> Iterator[Tree]:
    for directive, target, path in _DIRECTIVES:
        yield {MAIN: f"{directive} '{target}'\n", path: _X}


def nested_include() -> Tree:
    return {MAIN: "include 'f'\n", "f": "include 'g'\n", "g": _X}


def _includes() -> Iterator[Tree]:
    for directive, target, path in _DIRECTIVES:
        line = f"{directive} '{target}'\n"
        spellings = [line, f" {line}", line.replace(" ", " = "), line.replace("'", ""), line[:-1]]
        spellings += [line.replace(directive, directive.upper()), line.replace("\n", " # x\n")]
        yield from ({MAIN: main, path: _Y} for main in (*spellings, line * 2))
        for main in (_X + line, line + _X):
            yield from ({MAIN: main, path: text} for text in (_Y, f"#{_Y}", _Y[:-1], "", "a.b\n"))
        yield {MAIN: f"{line}a.c = 'x'\n", path: "a.c = 'y'\n"}
        yield {MAIN: f"a.c = 'x'\n{line}", path: "a.c = 'y'\n"}
        yield from ({MAIN: _X + line}, {MAIN: line + _X}, {MAIN: f"{directive} ''\n"})
        yield {MAIN: "include 'e/g'\n", "e/g": line, f"e/{path}": _X, path: _Y}
        yield {MAIN: f"{directive} './{target}'\n", path: _X}
        for name in vocabulary.FILE_NAMES:
            yield {MAIN: f"{directive} {vocabulary.quoted(name)}\n", name + path[1:]: _X}
        yield {MAIN: "include 'g'\n", "g": line * 2, path: _Y}
    for entries in vocabulary.DIRECTORY_ENTRIES:
        files = {f"d/{name}": text for name, text in zip(entries, (_X, _Y), strict=False)}
        yield {MAIN: "include_dir 'd'\n", **files}
    yield {MAIN: f"{_X}include_dir 'd'\n", "d/": ""}
    yield {MAIN: f"include_dir 'd'\n{_X}", "d/": ""}
    # Each file overrides the one before, so no order that a file system lists is right by luck.
    chained = {f"d/{n}.conf": f"a.b{n} = 'x'\na.b{n + 1} = 'y'\n" for n in range(10)}
    yield {MAIN: "include_dir 'd'\n", **chained}
    yield {MAIN: "include_dir 'd/'\n", "d/f.conf": _X}
    yield {MAIN: "include 'd/f.conf'\n", "d/f.conf": "include 'g'\n", "d/g": _X, "g": _Y}
    yield {MAIN: "include 'd/f.conf'\n", "d/f.conf": "include '../g'\n", "g": _Y}
    yield {MAIN: "include 'f g'\n", "f g": _X}
    yield {MAIN: f"include '{MAIN}'\n"}
    for depth in (2, 10, 11):
        chain = {f"f{level}": f"include 'f{level + 1}'\n" for level in range(1, depth)}
        yield {MAIN: "include 'f1'\n", **chain, f"f{depth}": _X}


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


@contextlib.contextmanager
def on_disk(tree: Tree, parent: Path, placing: str | None = None) -> Iterator[Path]:
    """The directory that holds it. A new one each time defeats a cache in the subject."""
    if not is_closed(tree) or placing not in (None, *PLACINGS):
        raise SetupError(f"the files of an input must hold {MAIN} and stay inside their directory")
    directory = parent / str(next(_NUMBERS))
    directory.mkdir()
    try:
        for name, text in tree.items():
            path = directory / name
            if "/" in name:
                (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                _place(path, text, placing or "", is_main=name == MAIN)
        yield directory
    finally:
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


def from_disk(directory: Path) -> Tree:
    """The files as they are now. Absolute includes that stay inside become relative again."""
    tree = {}
    for parent, directories, names in os.walk(directory):
        prefix = f"{parent}/".removeprefix(f"{directory}/")
        if prefix and not directories and not names:
            tree[prefix] = ""
        for path in (Path(parent, name) for name in names):
            if path.is_file():
                text = decode(path.read_bytes()).replace(f"{parent}/", "")
                tree[prefix + path.name] = text.replace(f"{directory}/", "../" * prefix.count("/"))
    return dict(sorted(tree.items()))
