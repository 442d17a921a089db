"""What a test asks for with its `shadow` marker."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import parse_majors

if TYPE_CHECKING:
    from pytest_walshadow.nodes.backups import Backup
    from pytest_walshadow.settings import Bridge


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The options that `shadow_db` heeds too."""

    source: Mapping[str, object] | None = None
    backup: Backup | None = None
    tcp: bool = False
    disk: bool = False


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ServerOptions):
    initdb: Sequence[str] = ()
    archive: bool = False
    preload: Sequence[str] = ()


@dataclass(frozen=True)
class PairOptions(SourceOptions):
    """The arguments of `shadow_factory`."""

    settings: Mapping[str, object] | None = None
    _: KW_ONLY
    config: str | os.PathLike[str] | None = None
    policy: str = "strict"
    walsender: bool = True
    bridge: Bridge | None = None
    materializer: object = None

    def part(self, kind: type[ServerOptions]) -> dict[str, Any]:
        """The options of a base class, as the arguments of what starts a primary."""
        options = {field.name: getattr(self, field.name) for field in fields(kind)}
        return {"settings": options.pop("source"), **options}


@dataclass(frozen=True, kw_only=True)
class Marker(PairOptions):
    """The marker's arguments. Its `backup` may also be the name of a fixture that gives one."""

    versions: tuple[int, ...] | None = None


DEFAULTS = {name: each.default for name, each in inspect.signature(Marker).parameters.items()}
_USAGE = 'write it like @pytest.mark.shadow({"work_mem": "8MB"}, versions=[17, 18])'


def read_marker(item: pytest.Item) -> Marker:
    """A module's, a class's and a test's markers as one: the closest wins, key by key."""
    merged: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("shadow"))):
        merged = _laid_over(merged, _arguments(mark))
    if "config" in merged:
        merged["config"] = _find_config(merged["config"], item)
    if "versions" in merged:
        merged["versions"] = _majors(merged["versions"])
    return Marker(**merged)


def marker_for(request: pytest.FixtureRequest) -> Marker:
    # Ignoring a parameter would run the test, perhaps green, on other settings than its author's.
    if hasattr(request, "param"):
        raise SetupError(
            f"{request.fixturename} takes no indirect parameter; give each case a marker, like "
            'pytest.param(..., marks=pytest.mark.shadow({"work_mem": "8MB"}))'
        )
    marker = read_marker(request.node)
    if isinstance(marker.backup, str):
        if (backup := request.getfixturevalue(marker.backup)) is None:
            raise SetupError(f"the fixture {marker.backup} must return a node's backup(), not None")
        return replace(marker, backup=backup)
    return marker


def _laid_over(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for name, value in above.items():
        are_tables = isinstance(value, Mapping) and isinstance(below.get(name), Mapping)
        merged[name] = _laid_over(below[name], value) if are_tables else value
    return merged


def _arguments(mark: pytest.Mark) -> dict[str, Any]:
    if len(mark.args) + ("settings" in mark.kwargs) > 1:
        raise SetupError(f"the shadow marker takes one table of settings; {_USAGE}")
    given = dict(zip(["settings"], mark.args, strict=False), **mark.kwargs)
    for name, value in given.items():
        if name not in DEFAULTS:
            known = ", ".join(DEFAULTS)
            raise SetupError(f"the shadow marker has no argument {name!r}, only {known}; {_USAGE}")
        if name in ("settings", "source") and not isinstance(value, Mapping | None):
            raise SetupError(f"the shadow marker's {name} must be a mapping; {_USAGE}")
        if isinstance(DEFAULTS[name], bool) and not isinstance(value, bool | None):
            raise SetupError(f"the shadow marker's {name} is True or False, not {value!r}")
    return {name: value for name, value in given.items() if value is not None}


def _find_config(path: object, item: pytest.Item) -> Path:
    """A relative path starts from the test's directory, or failing that from rootdir."""
    if not isinstance(path, str | os.PathLike):
        raise SetupError(f"the shadow marker's config must be the path of a TOML file: {path!r}")
    beside_test, in_root = item.path.parent / path, item.config.rootpath / path
    return next(filter(config_exists, (beside_test, in_root)), beside_test)


def config_exists(path: str | Path) -> bool:
    """Either the file or its directory of fragments will do."""
    return os.path.exists(path) or os.path.exists(f"{os.path.splitext(path)[0]}.d")


def _majors(versions: object) -> tuple[int, ...]:
    if isinstance(versions, Iterable) and not isinstance(versions, str):
        versions = ",".join(map(str, versions))
    try:
        return parse_majors(str(versions))
    except SetupError as error:
        raise SetupError(f"the shadow marker's versions: {error}") from None
