"""The cheapest way to read a value back from a server's two probes."""

from collections.abc import Sequence

from pytest_walshadow.guc.problems import Entry
from pytest_walshadow.guc.text import fold
from pytest_walshadow.servers.oracle.answers import Reading, ServerSetting, Shown
from pytest_walshadow.servers.oracle.routes import AUTOMATIC, SHOWN_AFTER_A_START, ProbeLevel
from pytest_walshadow.servers.oracle.running import RunningProbe, with_unit
from pytest_walshadow.servers.oracle.startup import ProbeResult, StartupProbe

_FROM_SIZES = ("num_os_semaphores", "shared_memory_size", "shared_memory_size_in_huge_pages")
_WITH_SHOW_HOOK = ("log_file_mode", "log_timezone", "timezone", "timing_clock_source")


class LazyValues:
    """The values of a configuration that starts, each fetched when it is first asked for."""

    def __init__(
        self,
        running: RunningProbe,
        startup: StartupProbe,
        reading: Reading,
        held: frozenset[str],
        started: ProbeResult | None,
    ) -> None:
        """`started` is a real start with this configuration, if there has been one."""
        self._running, self._startup = running, startup
        self._catalog = running.catalog
        self._reading = reading
        self._held = held
        self._started = started

    def get(self, name: str) -> Shown | None:
        if "." in name:
            return self._custom(fold(name))
        if (key := self._catalog.built_in(name)) is None:
            return None
        setting = self._catalog.listed.get(key)
        quick = self._without_start(key, setting) if setting and not self._started else None
        return quick or self._from_start(key)

    def _custom(self, key: str) -> Shown | None:
        entry = self._reading.entry(key)
        preloads = self._reading.entry("shared_preload_libraries")
        if key.startswith("plpgsql.") and preloads and preloads.value == "plpgsql":
            # The running probe has that library loaded anyway. A value that it refuses is dropped.
            running = self._running
            return (entry and running.after_set(key, entry.value)) or running.after_set(key, None)
        if self._started and self._started.values and key in self._started.values:
            return self._started.values[key]
        return Shown(entry.value, entry.value) if entry else None

    def _without_start(self, key: str, setting: ServerSetting) -> Shown | None:
        entries = self._entries_of(key)
        if not entries or key in SHOWN_AFTER_A_START:
            return None
        running = self._running
        # Lines that spell a name differently are all applied, and a hook may combine them.
        if running.routes.is_readable_in_a_session(key) and len({e.name for e in entries}) == 1:
            read = running.after_reload if setting.context == "sighup" else running.after_set
            return read(key, entries[-1].value)
        return None if key in _WITH_SHOW_HOOK else self._printed(key)

    def _from_start(self, key: str) -> Shown | None:
        result = self._started or self._startup.judge_lines(
            self._built_in_entries(), ProbeLevel.START, self._held
        )
        if result.values is None or (result.too_large and key in _FROM_SIZES):
            return None
        value = result.values.get(key)
        is_disabled = key == "archive_command" and value == ("(disabled)",) * 2
        is_from_the_database = key == "client_encoding" and not self._entries_of(key)
        if key in result.overridden and not (is_disabled or is_from_the_database):
            return self._printed(key)
        return value

    def _printed(self, key: str) -> Shown | None:
        if key in ("config_file", "data_directory"):
            return None  # both are the scratch cluster's
        setting = self._catalog.listed[key]
        text: str | None = setting.default or ""
        if self._entries_of(key) or key.endswith("_file"):
            text = self._startup.printed(self._built_in_entries(), key, self._held)
        is_unsettled = text is not None and key in AUTOMATIC and int(text) <= 0
        if text is None or is_unsettled or (setting.unit and setting.type == "real"):
            return None
        return Shown(text, with_unit(text, setting.unit) if setting.unit else text)

    def _built_in_entries(self) -> Sequence[Entry]:
        return [entry for entry in self._reading.entries if "." not in entry.name]

    def _entries_of(self, key: str) -> Sequence[Entry]:
        return [entry for entry in self._reading.entries if self._catalog.key(entry.name) == key]
