"""Trees of conf files, as `read` and `edit` are given one: on disk, and reduced to a cause."""

import contextlib
import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.lines import PLAIN_VALUES, Line, line_cause, simpler_lines
from pytest_walshadow.conform.roles.names import simpler_names
from pytest_walshadow.conform.roles.texts import cuts
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import encode, fold
from pytest_walshadow.subjects.findings import Cause

Tree = Mapping[str, str]

MAIN = "postgresql.conf"
PLAIN_TREE = {MAIN: "a.b = 'x'\n"}
PLACINGS = _ABSOLUTE, _LINKED = "absolute-path", "symbolic-link"

_AUTO = "postgresql.auto.conf"
_FEW_LINES = 12
_DEEP = 4


def without_auto_file(tree: Tree) -> Tree:
    """A request names postgresql.conf alone, so a tool may or may not look beside it."""
    return {path: text for path, text in tree.items() if path != _AUTO}


def is_closed(tree: Tree) -> bool:
    """Whether it has a main file, and nothing in it leads out of its folder."""
    targets = list(tree)
    for path, text in tree.items():
        for line in map(Line.split, re.findall(r"(?im)^[ \t\r]*include.*", text)):
            if line.is_directive:
                targets.append(posixpath.join(posixpath.dirname(path), line.value.strip("'")))
    tidy = map(posixpath.normpath, targets)
    return MAIN in tree and not any(re.match(r"/|\.\.(/|$)|.*[\\\0]", path) for path in tidy)


@contextlib.contextmanager
def on_disk(tree: Tree, parent: Path, placing: str | None = None) -> Iterator[Path]:
    """The path of its main file. A new folder each time defeats a cache in the subject."""
    if not is_closed(tree):
        raise SetupError(f"the files of an input must hold {MAIN} and stay inside their folder")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        for name, text in tree.items():
            path = Path(folder, name)
            if "/" in name:
                (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if placing == _ABSOLUTE:
                text = _with_absolute_paths(text, path.parent)
            elif placing == _LINKED and name != MAIN:
                path.symlink_to(f".{path.name}")
            if not name.endswith("/"):
                path.write_bytes(encode(text))
        yield Path(folder, MAIN)


def _with_absolute_paths(text: str, folder: Path) -> str:
    def placed(line: Line) -> Line:
        target = guc.quote(str(folder / line.value.strip("'")))
        return line._replace(value=target) if line.is_directive else line

    return "\n".join(str(placed(Line.split(line))) for line in text.split("\n"))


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


def renamed(tree: Tree, key: str, new: str, catalog: guc.Catalog) -> Tree:
    """With every line of one setting under a plain name, and with plain values."""
    values: dict[str, str] = {}

    def rename(text: str) -> str:
        line = Line.split(text)
        if catalog.key(line.name) != key:
            return text
        value = values.setdefault(line.value, PLAIN_VALUES[len(values) % len(PLAIN_VALUES)])
        return str(line._replace(name=in_case_of(line.name, new), value=value))

    return {path: "\n".join(map(rename, text.split("\n"))) for path, text in tree.items()}


def in_case_of(old: str, new: str) -> str:
    return new if fold(old) == old else new.capitalize()


def tree_cause(tree: Tree, catalog: guc.Catalog) -> Cause:
    lines = lines_of(tree)
    if len(lines) > _FEW_LINES and len(tree) < _DEEP:
        return Cause(frozenset({"many-lines"}))
    causes = [line_cause(line, catalog) for line in lines]
    features = {feature for cause in causes for feature in cause.features}
    names = Counter(catalog.key(line.name) for line in lines if line.name and not line.is_directive)
    targets = Counter(line.value for line in lines if line.is_directive)
    shapes = {
        "empty-file": not lines,
        "no-final-newline": any(text and not text.endswith("\n") for text in tree.values()),
        "duplicate": any(count > 1 for count in names.values()),
        "several-settings": len(names) > 1 and not targets,
        "included-twice": any(count > 1 for count in targets.values()),
        "missing": bool(targets) and len(tree) == 1 and f"'{MAIN}'" not in targets,
        "loop": f"'{MAIN}'" in targets,
        "nested": 1 < len(targets) < _DEEP,
        "deep": len(targets) >= _DEEP,
        "several-files": len(tree) - 1 > len(targets),
    }
    features |= {name for name, holds in shapes.items() if holds}
    features |= {feature for path in parts(tree)[1] for feature in _path_features(path)}
    return Cause(frozenset(features), max((cause.qualifier for cause in causes), default=""))


def _path_features(path: str) -> set[str]:
    shapes = {
        "file-hidden": posixpath.basename(path).startswith("."),
        "folder-named-conf": ".conf/" in path,
        "folder-empty": path.endswith("/"),
        "file-other-suffix": "/" in path and not path.endswith((".conf", "/")),
    }
    return {name for name, holds in shapes.items() if holds}


def tree_without(tree: Tree, smallest: Tree, catalog: guc.Catalog) -> Tree:
    """Less each line that has all that the smallest tree's lines have."""
    blamed = {name for line in lines_of(smallest) for name in line_cause(line, catalog).features}
    if not blamed:
        return tree

    def is_innocent(text: str) -> bool:
        return not blamed <= line_cause(Line.split(text.removesuffix("\n")), catalog).features

    return {
        path: "".join(filter(is_innocent, re.findall(r"[^\n]*\n|[^\n]+", text)))
        for path, text in tree.items()
    }
