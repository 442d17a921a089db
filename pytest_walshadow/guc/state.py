"""What a server holds for each setting: while it starts, and as a session then sees it."""

from functools import cache

from pytest_walshadow.guc.catalogs import Catalog, Setting
from pytest_walshadow.guc.problems import Entry, Fault, InvalidValue
from pytest_walshadow.guc.traits import Traits, is_macos, lacks_prefetch
from pytest_walshadow.guc.values import Value, default_of, display, in_base_units, is_available

AUTOMATIC_SLRU_BUFFERS = (
    "commit_timestamp_buffers",
    "subtransaction_buffers",
    "transaction_buffers",
)
SLRU_BANK = 16
STACK_DEPTH = 2048
WAL_SEGMENT_MB = 16
PROCESS_COUNTS = (
    "max_connections",
    "autovacuum_max_workers",
    "max_worker_processes",
    "max_wal_senders",
)
_MAX_BACKENDS = 2**18 - 1
_AUXILIARY_PROCESSES = 38

IO_CONCURRENCY = ("effective_io_concurrency", "maintenance_io_concurrency")
OCTAL = ("unix_socket_permissions", "log_file_mode")

# What show hooks print over a unix socket, whatever the file says.
_FIXED: dict[str, Value] = {
    "seed": "unavailable",
    "tcp_keepalives_count": 0,
    "tcp_keepalives_idle": 0,
    "tcp_keepalives_interval": 0,
    "tcp_user_timeout": 0,
}
# Settings that show the value of another.
_MIRRORS = {
    "effective_wal_level": "wal_level",
    "transaction_deferrable": "default_transaction_deferrable",
    "transaction_isolation": "default_transaction_isolation",
    "transaction_read_only": "default_transaction_read_only",
}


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
        """The settings whose lines were refused, and which therefore stand at their defaults."""
        self.undecided: dict[str, str] = {}
        self.faults: list[Fault] = []
        """What stops the start."""
        self.warnings: list[Fault] = []
        """What is refused, or may be, without stopping it."""
        self.replaced: list[tuple[Entry, Entry]] = []
        """Each ALTER SYSTEM that a later one undid, with that one."""
        self.libraries: set[str] = set()
        """The known extensions that are loaded."""

    def __getitem__(self, key: str) -> Value:
        return self.values[key] if key in self.values else _default(self.catalog, key)

    def key(self, entry: Entry) -> str:
        """The setting that an entry names. ParseLongOption takes a hyphen for an underscore."""
        return self.catalog.key(entry.name.replace("-", "_"))

    def number(self, key: str) -> int:
        return int(self[key])

    def text(self, key: str) -> str:
        return str(self[key])

    def is_unknown(self, key: str) -> bool:
        """Whether a line sets it, but to a value that is not held here."""
        return key in self.refused or (key in self.undecided and key not in self.values)

    def last_entry(self, *keys: str) -> Entry:
        """The last line that set one of these."""
        return next(self.origins[key] for key in reversed(self.origins) if key in keys)

    def is_on(self, key: str) -> bool:
        """False, too, for a setting that this major lacks."""
        return key in self.catalog.settings and self[key] not in (False, "off")

    def assign(self, key: str, value: Value, entry: Entry) -> None:
        self.values[key] = value
        self.origins.pop(key, None)
        self.origins[key] = entry


def process_counts(state: State) -> list[str]:
    """The settings whose sum is MaxBackends."""
    if "autovacuum_worker_slots" not in state.catalog.settings:
        return list(PROCESS_COUNTS)
    return [key.replace("max_workers", "worker_slots") for key in PROCESS_COUNTS]


def backends(state: State) -> int:
    """Mirrors InitializeMaxBackends."""
    # The autovacuum launcher has a place too, and so has the slot sync worker where there is one.
    special = 1 + ("sync_replication_slots" in state.catalog.settings)
    return special + sum(map(state.number, process_counts(state)))


def require_room_for_processes(state: State, more: int = 0) -> None:
    excess = backends(state) + more - _MAX_BACKENDS
    if excess > 0:
        total = " + ".join(process_counts(state))
        raise InvalidValue(f"{total} is too large", f"lower the sum by {excess}", "conflict")


def wal_buffers(state: State) -> int:
    """Mirrors XLOGChooseNumBuffers."""
    return max(8, min(state.number("shared_buffers") // 32, WAL_SEGMENT_MB * 128))


def settle(state: State) -> None:
    """Work out the automatic sizes, as SimpleLruAutotuneBuffers and AioChooseMaxConcurrency do."""
    buffers = state.number("shared_buffers")
    if state["wal_buffers"] == -1:
        state.values["wal_buffers"] = wal_buffers(state)
    for key in AUTOMATIC_SLRU_BUFFERS:
        if key in state.catalog.settings and state[key] == 0:
            banks = buffers // 512 // SLRU_BANK
            state.values[key] = min(max(banks, 1) * SLRU_BANK, 1024)
    if "io_max_concurrency" in state.catalog.settings and state["io_max_concurrency"] == -1:
        share = buffers // (backends(state) + _AUXILIARY_PROCESSES)
        state.values["io_max_concurrency"] = min(max(share, 1), 64)
    state.values.setdefault("max_stack_depth", STACK_DEPTH)
    state.values.setdefault("timezone_abbreviations", "Default")


def spell(key: str, setting: Setting | None, value: Value) -> tuple[str, str]:
    """A value as pg_settings.setting and as SHOW print it."""
    if key in OCTAL:
        return (f"{value:04o}",) * 2
    return in_base_units(value), display(setting, value) if setting else str(value)


def spellings(key: str, state: State) -> tuple[str | None, str | None]:
    """What a session sees, as pg_settings.setting and as SHOW print it."""
    value = _visible_value(key, state)
    return (None, None) if value is None else spell(key, state.catalog.settings.get(key), value)


def _visible_value(key: str, state: State) -> Value | None:
    """What a session on a unix socket sees. None where the text and the major do not settle it."""
    setting = state.catalog.settings.get(key)
    if key in state.undecided:
        return None
    if setting is None:
        return state.values.get(key)
    if key in _MIRRORS:
        return _visible_value(_MIRRORS[key], state)
    if key in _FIXED:
        return _FIXED[key]
    if key == "archive_command" and not state.is_on("archive_mode"):
        return "(disabled)"
    if key in state.values:
        return state[key]
    if key in IO_CONCURRENCY and lacks_prefetch(state.traits, state.catalog.major):
        return 0
    if key == "wal_sync_method" and is_macos(state.traits):
        return "open_datasync"
    if setting.varies or not is_available(setting, setting.default or "", state.traits):
        return None
    return state[key]
