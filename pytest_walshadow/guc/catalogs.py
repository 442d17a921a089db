"""The settings of each major, minor and extension, as recorded from real servers."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import fold
from pytest_walshadow.majors import MAJORS, VERSIONS_DIR, data_file, require_supported

FORMAT = 1
EXTENSIONS_FILE = os.path.join(VERSIONS_DIR, "extensions.json")
_NOTHING: Mapping[str, str] = MappingProxyType({})


class Setting(NamedTuple):
    """A setting. `min`, `max` and `default` are in its base `unit`."""

    name: str
    type: Literal["bool", "integer", "real", "string", "enum"]
    context: str
    unit: str | None = None
    min: float | None = None
    max: float | None = None
    default: str | None = None
    values: Sequence[str] = ()
    """An enum's members, as pg_settings lists them."""
    spellings: Mapping[str, str] = _NOTHING
    """Every spelling of an enum in lower case, hidden ones too, and what SHOW gives for it."""
    needs: Mapping[str, str] = _NOTHING
    """The members that only some builds have, and the trait that each needs."""
    description: str = ""
    category: str = ""
    flags: Sequence[str] = ()
    varies: Literal["build", "host"] | None = None
    """What the default depends on. Such a default is not recorded."""

    @property
    def hidden(self) -> bool:
        """Whether pg_settings leaves it out."""
        return "NO_SHOW_ALL" in self.flags


class Extension(NamedTuple):
    """A library that defines settings."""

    library: str
    settings: Mapping[str, Setting]
    preload: Literal["shared", "any"] | None = None
    """The list that must name it: shared_preload_libraries, or any. None if it loads on use."""
    versions: Sequence[str] = ()
    """Those that were recorded. Empty if it ships with PostgreSQL, so that the major decides."""
    aliases: Sequence[str] = ()
    """What people call it, and so may write in place of the library's name."""
    loads: Sequence[str] = ()
    """The other libraries that it loads."""


class Catalog:
    """The settings of one major, as of one minor or else of the newest that was recorded."""

    def __init__(self, major: int, recorded: Mapping[str, Any], minor: int | None = None) -> None:
        self.major = major
        self.minor = minor
        self.release: str = recorded["release"]
        """The newest release of the major that was recorded."""
        self.settings: Mapping[str, Setting] = _settings(recorded["settings"])
        self.old_names: Mapping[str, str] = recorded["old_names"]
        self.rules = frozenset[str](recorded["rules"])
        self.least_autovacuum_work_mem: int = recorded["least_autovacuum_work_mem"]
        self.process_types: Sequence[str] = recorded["process_types"]
        self.encodings: Mapping[str, str] = recorded["encodings"]
        self.abbreviations: Mapping[str, str] = recorded["abbreviations"]
        self.is_exact = False
        """Whether the settings are those of one known server."""
        self._recorded = recorded

    def __repr__(self) -> str:
        release = self.release if self.minor is None else f"{self.major}.{self.minor}"
        return f"<Catalog of PostgreSQL {release}: {len(self.settings)} settings>"

    def key(self, name: str) -> str:
        """The one spelling that stands for all of a setting's: lower case, and the current name."""
        folded = fold(name)
        return self.old_names.get(folded, folded)

    def find(self, name: str) -> Setting | None:
        """Look a setting up as find_option does: in any case, and by an old name."""
        return self.settings.get(self.key(name))

    def at_minor(self, minor: int | None) -> "Catalog":
        """The built-in settings of one minor release. None stands for the newest recorded."""
        return _load(self.major) if minor is None else _at_minor(self.major, minor)

    def with_extensions(self, libraries: Iterable[str] | None = None) -> "Catalog":
        """This catalog with the settings of some libraries added, or of all that are known."""
        known = self.extensions.keys()
        return _extended(self, frozenset(known if libraries is None else known & set(libraries)))

    def with_settings(self, settings: Mapping[str, Setting]) -> "Catalog":
        """These rules with exactly the settings of one server, so that no name is in doubt."""
        exact = Catalog(self.major, {**self._recorded, "settings": {}, "older": {}})
        exact.settings, exact.is_exact = MappingProxyType(dict(settings)), True
        return exact

    @property
    def is_past_the_record(self) -> bool:
        """Whether the minor is newer than any recorded, and so may have settings of its own."""
        return self.minor is not None and self.minor > minor_of(self.release)

    @cached_property
    def arrivals(self) -> Mapping[str, tuple[int, int]]:
        """For each setting that a minor added: the last recorded without it, and the next."""
        found = {}
        newer = minor_of(self.release)
        for minor, changes in self._recorded.get("older", {}).items():
            for key, fields in changes.get("settings", {}).items():
                if fields is None:
                    found[key] = int(minor), newer
            newer = int(minor)
        return found

    @cached_property
    def back_patched(self) -> Mapping[str, str]:
        """Settings that a newer minor may have, because a minor of another major added them."""
        if self.is_exact or (self.minor is not None and not self.is_past_the_record):
            return {}
        others = [_load(major) for major in reversed(MAJORS) if major != self.major]
        return {
            key: f"{other.major}.{first}"
            for other in others
            for key, (_, first) in other.arrivals.items()
            if key not in self.settings
        }

    @property
    def fetched_minor(self) -> int | None:
        """The newest minor on conda-forge, which `install` fetches. It may lag behind `release`."""
        minor: int | None = self._recorded.get("fetched_minor")
        return minor

    @cached_property
    def time_zones(self) -> Mapping[str, str]:
        """The zones of the recorded server, by their lower-case names. A host may have others."""
        return {fold(name): name for name in self._recorded["time_zones"].split()}

    @property
    def extensions(self) -> Mapping[str, Extension]:
        """The known libraries that define settings."""
        return _libraries(self.major)[0]

    @property
    def shipped_libraries(self) -> frozenset[str]:
        """The libraries that come with this major, whether or not they define settings."""
        return _libraries(self.major)[1]


def catalog(version: int) -> Catalog:
    """The built-in settings of one major."""
    return _load(require_supported(version))


def canonical_name(name: str, *, version: int) -> str:
    """The spelling on which two names agree exactly when they name one setting."""
    return catalog(version).key(name)


def minor_of(release: str) -> int:
    """4 for `17.4`, and -1 for a beta or a release candidate."""
    return int(release.partition(".")[2] or -1)


def as_of_minor(recorded: Mapping[str, Any], minor: int) -> dict[str, Any]:
    """Undo what the minors after `minor` changed. An unrecorded one counts as the next newer."""
    older = dict(recorded)
    for number, changes in recorded.get("older", {}).items():
        if int(number) >= minor:
            settings = {**older["settings"], **changes.get("settings", {})}
            older.update(changes, settings={key: row for key, row in settings.items() if row})
    return older


def read_record(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        recorded: dict[str, Any] = json.load(file)
    if recorded.get("format") != FORMAT:
        raise SetupError(
            f"{path} has format {recorded.get('format')!r}, and this version reads {FORMAT}; "
            "reinstall pytest-walshadow"
        )
    return recorded


def _settings(rows: Mapping[str, Any]) -> Mapping[str, Setting]:
    return MappingProxyType({key: Setting(**fields) for key, fields in rows.items()})


@cache
def _load(major: int) -> Catalog:
    return Catalog(major, read_record(data_file(major, "catalog.json")))


@cache
def _at_minor(major: int, minor: int) -> Catalog:
    recorded = as_of_minor(_load(major)._recorded, minor)
    number = major * 10000 + max(minor, 0)
    version = {**recorded["settings"]["server_version_num"], "min": number, "max": number}
    recorded["settings"] = {**recorded["settings"], "server_version_num": version}
    return Catalog(major, recorded, minor)


@lru_cache(64)
def _extended(base: Catalog, libraries: frozenset[str]) -> Catalog:
    extended = Catalog(base.major, {**base._recorded, "settings": {}}, base.minor)
    settings = dict(base.settings)
    for library in sorted(libraries):
        settings.update(base.extensions[library].settings)
    extended.settings, extended.is_exact = MappingProxyType(settings), base.is_exact
    return extended


@cache
def _libraries(major: int) -> tuple[Mapping[str, Extension], frozenset[str]]:
    contrib = read_record(data_file(major, "contrib.json"))
    rows = contrib["extensions"] | read_record(EXTENSIONS_FILE)["extensions"]
    extensions = {
        library: Extension(library, **{**fields, "settings": _settings(fields["settings"])})
        for library, fields in rows.items()
    }
    return extensions, frozenset(contrib["libraries"].split())
