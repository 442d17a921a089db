"""Reading a value back from a configuration that starts, with no more effort than it needs."""

from collections.abc import Sequence

from pytest_walshadow.guc import Entry
from pytest_walshadow.guc.text import fold
from pytest_walshadow.servers.oracle import routes
from pytest_walshadow.servers.oracle.facts import Fact
from pytest_walshadow.servers.oracle.judges import Judges
from pytest_walshadow.servers.oracle.live import OWN_SETTINGS
from pytest_walshadow.servers.oracle.reading import Reading
from pytest_walshadow.servers.oracle.starter import Outcome

_DISABLED = "(disabled)"
_FROM_SIZES = ("num_os_semaphores", "shared_memory_size", "shared_memory_size_in_huge_pages")

_MEMORY = {"TB": 2**40, "GB": 2**30, "MB": 2**20, "8kB": 2**13, "kB": 2**10, "B": 1}
_TIME = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}


class LazyValues:
    def __init__(
        self, judges: Judges, reading: Reading, held: frozenset[str], started: Outcome | None
    ) -> None:
        """`started` is the real start that was asked for; values then come from it if they can."""
        self._judges = judges
        self._facts = judges.live.facts
        self._reading = reading
        self._held = held
        self._started = started
        self._known: dict[tuple[str, bool], str | None] = {}

    def get(self, name: str, *, shown: bool) -> str | None:
        if "." in name:
            return self._custom(fold(name))
        key = self._facts.built_in(name)
        if key is None:
            return None
        fact = self._facts.listed.get(key)
        shown = shown or fact is None or fact.unit is None
        if (key, shown) not in self._known:
            value = None if self._started or fact is None else self._quickly(key, fact, shown)
            self._known[key, shown] = self._from_start(key, shown) if value is None else value
        return self._known[key, shown]

    def _custom(self, key: str) -> str | None:
        entry = self._reading.entry(key)
        preloads = self._reading.entry("shared_preload_libraries")
        if key.startswith("plpgsql.") and preloads and preloads.value == "plpgsql":
            # The running server has that one loaded anyway. A value that it refuses is dropped.
            live = self._judges.live
            value = live.as_set(key, entry.value, shown=True) if entry else None
            return live.as_set(key, None, shown=True) if value is None else value
        if self._started and self._started.values:
            return self._started.values.get(key, (None, None))[1]
        return entry.value if entry else None

    def _quickly(self, key: str, fact: Fact, shown: bool) -> str | None:
        entries = self._entries_of(key)
        if not entries or key in routes.SHOWN_OTHERWISE or key.startswith("tcp_"):
            return None
        is_plain = key not in self._held and not routes.misjudged_live([key])
        if is_plain and len({entry.name for entry in entries}) == 1:
            live, value = self._judges.live, entries[-1].value
            if fact.context in ("user", "superuser") and key != "transaction_timeout":
                return live.as_set(key, value, shown=shown)
            if fact.context == "sighup" and key not in OWN_SETTINGS:
                return live.as_reloaded(key, value, shown=shown)
        # Only a session spells units, modes and zones as SHOW does.
        return (
            None if fact.unit or key.endswith(("_mode", "timezone")) else self._printed(key, shown)
        )

    def _from_start(self, key: str, shown: bool) -> str | None:
        built_in = [entry for entry in self._reading.entries if "." not in entry.name]
        outcome = self._started or self._judges.judge(built_in, routes.Means.START, self._held)
        if outcome.values is None or (outcome.too_large and key in _FROM_SIZES):
            return None
        setting, show = outcome.values.get(key, (None, None))
        if key in outcome.overridden and (key, show) != ("archive_command", _DISABLED):
            if key == "client_encoding" and not self._entries_of(key):  # then the database's
                return show
            return self._printed(key, shown)
        return show if shown else setting

    def _printed(self, key: str, shown: bool) -> str | None:
        if key in ("config_file", "data_directory"):
            return None  # both are the scratch cluster's
        built_in = [entry for entry in self._reading.entries if "." not in entry.name]
        value = self._judges.printed(built_in, key, self._held)
        unit = self._facts.listed[key].unit
        if value is None or (key in routes.AUTOMATIC and int(value) <= 0):
            return None
        return _with_unit(int(value), unit) if shown and unit else value

    def _entries_of(self, key: str) -> Sequence[Entry]:
        return [entry for entry in self._reading.entries if self._facts.key(entry.name) == key]


def _with_unit(number: int, unit: str) -> str:
    """SHOW's spelling, for the few numbers that no session may be given."""
    units = _MEMORY if unit in _MEMORY else _TIME
    amount = number * units[unit]
    fits = (name for name, size in units.items() if name != "8kB" and amount % size == 0)
    largest = next(fits)
    return f"{amount // units[largest]}{largest}" if number > 0 else str(number)
