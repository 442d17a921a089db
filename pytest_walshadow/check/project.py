"""A repository's own options: `[tool.walshadow]`, and `# walshadow: ignore[CODE]` on a line."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pytest_walshadow.check.codes import CODES
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import nearest
from pytest_walshadow.majors import Version, parse_versions
from pytest_walshadow.output import shown

_FILES = ("walshadow.toml", "pyproject.toml")
_TYPES = {"ignore": list, "exclude": list, "strict": bool, "pg": str, "root": str}
_EXAMPLES = {list: '["a", "b"]', bool: "true", str: "a string"}
_COMMENT = rb"(?:#|--)[ \t]*walshadow:[ \t]*ignore\[([^\]\n]{0,500})\]"


class Project(NamedTuple):
    directory: str = os.curdir
    ignore: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    strict: bool = False
    versions: tuple[Version, ...] = ()
    root: str | None = None

    def excludes(self, path: str) -> bool:
        if not self.exclude:
            return False
        relative = os.path.relpath(path, self.directory)
        names = (relative, os.path.basename(relative))
        return any(fnmatchcase(name, pattern) for pattern in self.exclude for name in names)


class Projects(dict[str, Project]):
    """By directory: the options that are nearest above it, within its repository."""

    def of(self, path: str) -> Project:
        path = os.path.abspath(path)
        return self[path if os.path.isdir(path) else os.path.dirname(path)]

    def __missing__(self, directory: str) -> Project:
        project = next(filter(None, (_read(directory, name) for name in _FILES)), None)
        parent = os.path.dirname(directory)
        is_top = parent == directory or os.path.lexists(os.path.join(directory, ".git"))
        return self.setdefault(directory, project or (Project() if is_top else self[parent]))


def _read(directory: str, name: str) -> Project | None:
    path = os.path.join(directory, name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        content = file.read(1 << 20)
    is_ours = name == _FILES[0]
    if not is_ours and b"tool.walshadow" not in content:
        return None
    # Slow to import, and most runs have no options to read.
    import tomli  # noqa: PLC0415

    try:
        document = tomli.loads(content.decode("utf-8-sig"))
        tools = document.get("tool")
        table = tools.get("walshadow") if isinstance(tools, dict) else None
        if table is None and (not is_ours or "shadow" in document):
            return None
        return _project(directory, document if table is None else table)
    except (UnicodeDecodeError, tomli.TOMLDecodeError, RecursionError, SetupError) as error:
        raise SetupError(f"{shown(os.path.relpath(path))}: {shown(str(error))}") from None


def _project(directory: str, table: Any) -> Project:
    if not isinstance(table, dict):
        raise SetupError("tool.walshadow must be a table")
    table = {**table, "pg": str(table["pg"])} if type(table.get("pg")) is int else table
    for key, value in table.items():
        if key not in _TYPES:
            raise SetupError(f"there is no option {key}; choose from {', '.join(_TYPES)}")
        items = value if isinstance(value, list) else []
        if not isinstance(value, _TYPES[key]) or not all(isinstance(each, str) for each in items):
            raise SetupError(f"{key} must be like {_EXAMPLES[_TYPES[key]]}")
    return Project(
        directory,
        parse_codes(table.get("ignore", ())),
        tuple(os.path.normpath(pattern) for pattern in table.get("exclude", ())),
        table.get("strict", False),
        parse_versions(table["pg"]) if "pg" in table else (),
        os.path.relpath(os.path.join(directory, table["root"])) if "root" in table else None,
    )


def parse_codes(texts: Iterable[str]) -> frozenset[str]:
    """The codes to ignore, each given alone or in a list with commas."""
    codes = frozenset(code.strip() for text in texts for code in text.split(",") if code.strip())
    for code in sorted(codes - CODES.keys()):
        close = nearest(code.lower(), CODES, 0.6)
        advice = f"did you mean {close}?" if close else "a code stands in brackets in a report"
        raise SetupError(f"cannot ignore {shown(code)}, as there is no such code; {advice}")
    return codes


def ignored_by_line(content: bytes) -> dict[int, set[str]]:
    """The codes that each line's comment ignores."""
    found: dict[int, set[str]] = {}
    line, position = 1, 0
    for match in re.finditer(_COMMENT, content):
        line += content.count(b"\n", position, match.start())
        position = match.start()
        found.setdefault(line, set()).update(match[1].decode("latin-1").replace(",", " ").split())
    return found
