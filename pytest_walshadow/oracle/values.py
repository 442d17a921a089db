"""Reading a value back from a configuration that starts, with no more effort than it needs."""

from collections.abc import Sequence

from pytest_walshadow.guc import Entry
from pytest_walshadow.guc.text import fold
from pytest_walshadow.oracle import routes
from pytest_walshadow.oracle.facts import Fact, Value
from pytest_walshadow.oracle.judges import Judges
from pytest_walshadow.oracle.reading import Reading
from pytest_walshadow.oracle.spelling import with_unit
from pytest_walshadow.oracle.starter import Outcome

_FROM_SIZES = ("num_os_semaphores", "shared_memory_size", "shared_memory_size_in_huge_pages")
_SHOWN_BY_HOOK = ("log_file_mode", "log_timezone", "timezone", "timing_clock_source")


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
        self._known: dict[str, Value | None] = {}

    def get(self, name: str) -> Value | None:
        key = fold(name) if "." in name else self._facts.built_in(name)
        if key is None:
            return None
        if key not in self._known:
            find = self._custom if "." in key else self._built_in
            self._known[key] = find(key)
        return self._known[key]

    def _custom(self, key: str) -> Value | None:
        entry = self._reading.entry(key)
        preloads = self._reading.entry("shared_preload_libraries")
        if key.startswith("plpgsql.") and preloads and preloads.value == "plpgsql":
            # The running server has that one loaded anyway. A value that it refuses is dropped.
            live = self._judges.live
            return (entry and live.as_set(key, entry.value)) or live.as_set(key, None)
        if self._started and self._started.values and key in self._started.values:
            return self._started.values[key]
        return Value(entry.value, entry.value) if entry else None

    def _built_in(self, key: str) -> Value | None:
        fact = self._facts.listed.get(key)
        quick = self._without_start(key, fact) if fact and not self._started else None
        return quick or self._from_start(key)

    def _without_start(self, key: str, fact: Fact) -> Value | None:
        entries = self._entries_of(key)
        if not entries or key in routes.SHOWN_OTHERWISE:
            return None
        # Lines that spell a name differently are all applied, and a hook may combine them.
        if routes.is_readable_live(key, self._facts) and len({e.name for e in entries}) == 1:
            live = self._judges.live
            read = live.as_reloaded if fact.context == "sighup" else live.as_set
            return read(key, entries[-1].value)
        return None if key in _SHOWN_BY_HOOK else self._printed(key)

    def _from_start(self, key: str) -> Value | None:
        outcome = self._started or self._judges.judge(
            self._built_in_entries(), routes.Means.START, self._held
        )
        if outcome.values is None or (outcome.too_large and key in _FROM_SIZES):
            return None
        value = outcome.values.get(key)
        is_disabled = key == "archive_command" and value == ("(disabled)",) * 2
        is_the_databases = key == "client_encoding" and not self._entries_of(key)
        if key in outcome.overridden and not (is_disabled or is_the_databases):
            return self._printed(key)
        return value

    def _printed(self, key: str) -> Value | None:
        if key in ("config_file", "data_directory"):
            return None  # both are the scratch cluster's
        fact = self._facts.listed[key]
        text: str | None = fact.default
        if self._entries_of(key) or key.endswith("_file"):
            text = self._judges.printed(self._built_in_entries(), key, self._held)
        is_unsettled = text is not None and key in routes.AUTOMATIC and int(text) <= 0
        if text is None or is_unsettled or (fact.unit and fact.type == "real"):
            return None
        return Value(text, with_unit(text, fact.unit) if fact.unit else text)

    def _built_in_entries(self) -> Sequence[Entry]:
        return [entry for entry in self._reading.entries if "." not in entry.name]

    def _entries_of(self, key: str) -> Sequence[Entry]:
        return [entry for entry in self._reading.entries if self._facts.key(entry.name) == key]
