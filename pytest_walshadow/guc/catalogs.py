"""Each major's settings, as versions/record_catalogs.py recorded them from a real server."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import fold
from pytest_walshadow.majors import data_file, require_supported

FORMAT = 1
_NOTHING: Mapping[str, str] = MappingProxyType({})


class Setting(NamedTuple):
    """A built-in setting. `min`, `max` and `default` are in its base `unit`."""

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


class Catalog:
    def __init__(self, major: int, recorded: Mapping[str, Any]) -> None:
        self.major = major
        self.release: str = recorded["release"]
        self.settings: Mapping[str, Setting] = MappingProxyType(
            {key: Setting(**fields) for key, fields in recorded["settings"].items()}
        )
        self.old_names: Mapping[str, str] = recorded["old_names"]
        self.rules = frozenset[str](recorded["rules"])
        self.least_autovacuum_work_mem: int = recorded["least_autovacuum_work_mem"]
        self.process_types: Sequence[str] = recorded["process_types"]
        self.encodings: Mapping[str, str] = recorded["encodings"]
        self.abbreviations: Mapping[str, str] = recorded["abbreviations"]

    def __repr__(self) -> str:
        return f"<Catalog of PostgreSQL {self.release}: {len(self.settings)} settings>"

    def key(self, name: str) -> str:
        """The one spelling that stands for all of a setting's: lower case, and the current name."""
        folded = fold(name)
        return self.old_names.get(folded, folded)

    def find(self, name: str) -> Setting | None:
        """Look a setting up as the server does: in any case, and by an old name."""
        return self.settings.get(self.key(name))


def catalog(version: int) -> Catalog:
    """The built-in settings of one major."""
    return _load(require_supported(version))


@cache
def _load(major: int) -> Catalog:
    path = data_file(major, "catalog.json")
    with open(path, "rb") as file:
        recorded = json.load(file)
    if recorded.get("format") != FORMAT:
        raise SetupError(
            f"{path} has format {recorded.get('format')!r}, and this version reads {FORMAT}; "
            "reinstall pytest-walshadow"
        )
    return Catalog(major, recorded)


def canonical_name(name: str, *, version: int) -> str:
    """The spelling on which two names agree exactly when they name one setting."""
    return catalog(version).key(name)
