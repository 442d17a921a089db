"""Walk a repository, leaving out what Git ignores and what the project excludes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pytest_walshadow.check.classifier import is_searched
from pytest_walshadow.check.project import Project
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.output import shown

MAX_FILES = 1_000_000
SHADOW_FILE = "ch-config.toml"

_NOT_SEARCHED = frozenset(
    (".git", ".hg", ".svn", ".terraform", ".tox", "__pycache__", "node_modules", "site-packages")
)

_Rules = list[tuple[str, re.Pattern[str], Any]]
"""The innermost first: a directory, what a path must hold to be worth matching, the patterns."""


def search(top: str, project: Project, unreadable: Callable[[OSError], None]) -> Iterator[str]:
    """The files under `top` that may hold settings."""
    count = 0
    inherited = {top: _rules_above(top)}
    for directory, subdirectories, names in os.walk(top, onerror=unreadable):
        count += len(names) + 1
        if count > MAX_FILES:
            raise SetupError(f"{shown(top)} holds over {MAX_FILES:,} files; name a part of it")
        absolute, rules = os.path.abspath(directory), inherited.pop(directory)
        if ".gitignore" in names:
            rules = _rules_in(absolute, ".gitignore") + rules
        if "pyvenv.cfg" in names or ("PG_VERSION" in names and is_data_directory(directory)):
            names, subdirectories[:], rules = [MAIN_FILE] * (MAIN_FILE in names), [], []
        if "ch-config.d" in subdirectories:
            subdirectories.remove("ch-config.d")
            names = [*{*names, SHADOW_FILE}]
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if name not in _NOT_SEARCHED
            and not _is_ignored(f"{absolute}/{name}/", rules)
            and not project.excludes(os.path.join(directory, name))
        )
        inherited.update((os.path.join(directory, name), rules) for name in subdirectories)
        for name in sorted(name for name in names if is_searched(directory, name)):
            path = os.path.normpath(os.path.join(directory, name))
            if _is_ignored(f"{absolute}/{name}", rules) or project.excludes(path):
                continue
            # Some packages hold hundreds of links to one huge script.
            is_alias = name.endswith(".sql") and os.path.islink(path)
            if not (is_alias and re.fullmatch(r"[^/]*\.sql", os.readlink(path))):
                yield path


def is_data_directory(directory: str) -> bool:
    """A repository may have a PG_VERSION of its own, to pin what it builds."""
    return os.path.lexists(os.path.join(directory, "PG_VERSION")) and any(
        os.path.lexists(os.path.join(directory, name)) for name in (MAIN_FILE, "global")
    )


def upwards(directory: str, levels: int) -> Iterator[str]:
    """A directory and those above it, within its repository."""
    for _ in range(levels + 1):
        yield directory
        if os.path.lexists(os.path.join(directory, ".git")):
            return
        directory = os.path.normpath(os.path.join(directory, os.pardir))


def listed(directory: str, pattern: str) -> list[str]:
    """The files of a directory that have such names."""
    names = sorted(os.listdir(directory or ".")) if os.access(directory or ".", os.R_OK) else []
    paths = (os.path.join(directory, name) for name in names if re.fullmatch(pattern, name))
    return [os.path.normpath(path) for path in paths if os.path.isfile(path)]


def _rules_above(top: str) -> _Rules:
    """Those of the enclosing repository. A directory that was named is searched in any case."""
    top = os.path.abspath(top)
    chain = list(upwards(top, top.count(os.sep)))
    if not os.path.lexists(os.path.join(chain[-1], ".git")):
        return []
    rules = [rule for above in chain[1:] for rule in _rules_in(above, ".gitignore")]
    rules += _rules_in(chain[-1], ".git/info/exclude")
    return [] if _is_ignored(f"{top}/", rules) else rules


def _rules_in(directory: str, name: str) -> _Rules:
    path, lines = os.path.join(directory, name), []
    if os.path.isfile(path):
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = re.findall(r"(?m)^[^#\n].*", file.read(1 << 20))
    if not lines:
        return []
    from pathspec import GitIgnoreSpec  # noqa: PLC0415 (slow)

    patterns: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git passes over a malformed pattern too
            patterns += GitIgnoreSpec.from_lines([_marked(line)]).patterns
    literals = (max(re.split(r"\[.*\]|[*?/!\\\s]", line), key=len) for line in lines)
    return [(directory, re.compile("|".join(map(re.escape, literals))), GitIgnoreSpec(patterns))]


def _marked(pattern: str) -> str:
    """With a NUL after the last name, which paths get too.

    Git goes by the last pattern for a path itself. Unmarked, pathspec also weighs its parents'.
    """
    name, end = re.split(r"(?=/?(?:(?<!\\) +)?$)", pattern, maxsplit=1)
    return re.sub(r"/\*\*$", "/**/*", name) + "\0" + end


def _is_ignored(path: str, rules: _Rules) -> bool:
    path = path[:-1] + "\0/" if path.endswith("/") else path + "\0"
    inside = ((path[len(base) + 1 :], literals, spec) for base, literals, spec in rules)
    verdicts = (spec.check_file(each).include for each, words, spec in inside if words.search(each))
    return next((verdict for verdict in verdicts if verdict is not None), False)
