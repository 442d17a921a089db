"""What a starting server holds while it works through the file."""

from functools import cache

from pytest_walshadow.guc.catalogs import Catalog
from pytest_walshadow.guc.problems import Entry, Fault
from pytest_walshadow.guc.traits import Traits
from pytest_walshadow.guc.values import Value, default_of


@cache
def _default(catalog: Catalog, key: str) -> Value:
    return default_of(catalog.settings[key])


class State:
    """Settings are known by `Catalog.key`. Those that no line has set yet have their defaults."""

    def __init__(self, catalog: Catalog, traits: Traits | None) -> None:
        self.catalog = catalog
        self.traits = traits or Traits()
        self.values: dict[str, Value] = {}
        self.origins: dict[str, Entry] = {}
        """The line that gave each value, in the order in which they were applied."""
        self.refused: set[str] = set()
        self.undecided: dict[str, str] = {}
        self.faults: list[Fault] = []

    def __getitem__(self, key: str) -> Value:
        return self.values[key] if key in self.values else _default(self.catalog, key)

    def number(self, key: str) -> int:
        return int(self[key])

    def text(self, key: str) -> str:
        return str(self[key])

    def is_on(self, key: str) -> bool:
        """False, too, for a setting that this major lacks."""
        return key in self.catalog.settings and self[key] not in (False, "off")

    def assign(self, key: str, value: Value, entry: Entry) -> None:
        self.values[key] = value
        self.origins.pop(key, None)
        self.origins[key] = entry
