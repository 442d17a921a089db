"""What is expected of a [shadow] table and of the conf made from it.

This states the specification a second time, on purpose: nothing here comes from `settings/`, and
whatever PostgreSQL decides is asked of a real server.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.conform.cached_oracle import CachedOracle, Objection, Pair, conf
from pytest_walshadow.guc.text import fold
from pytest_walshadow.servers.oracle import Answer

Table = Mapping[str, Any]

# shared_buffers has a default too, which follows the memory limit.
DEFAULTS = {
    "max_wal_size": "8GB",
    "min_wal_size": "128MB",
    "wal_init_zero": "off",
    "wal_recycle": "on",
}
STANDBY = {
    "hot_standby": "on",
    "wal_level": "replica",
    "autovacuum": "off",
    "fsync": "on",
    "full_page_writes": "on",
    "listen_addresses": "",
}
RECOVERY = {"recovery_target_timeline": "latest", "wal_retrieve_retry_interval": "100ms"}
FLOOR = (
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    "max_prepared_transactions",
    "max_locks_per_transaction",
)
OWNED = (
    *STANDBY,
    *("unix_socket_directories", "port", "restore_command", "wal_retrieve_retry_interval"),
    *("shared_preload_libraries", "dynamic_library_path"),
    *FLOOR,
    *("config_file", "data_directory", "hba_file", "ident_file"),
    *("include", "include_if_exists", "include_dir"),
)
OWNED_PREFIXES = ("primary_", "recovery_", "walshadow.")
NEED_A_UNIT = ("shared_buffers", "max_wal_size", "min_wal_size", "checkpoint_timeout")

# At its start the server compares these with the floor, which only the layout gives.
_FLOOR_BOUND = (
    "autovacuum_max_workers",
    "autovacuum_worker_slots",
    "reserved_connections",
    "superuser_reserved_connections",
)
# At its start the server compares these with one another, or with the size of a WAL segment.
INTERDEPENDENT = (*_FLOOR_BOUND, "max_wal_size", "min_wal_size", "log_statement_stats")
# The B of 0x1B is a digit.
_WITHOUT_UNIT = re.compile(r"\s*([+-]?0x[0-9a-f.]+|.*[0-9.])\s*", re.IGNORECASE | re.DOTALL)


class Rules:
    """The specification's, or those that a materializer declares in its `hello`."""

    def __init__(self, server: CachedOracle, declared: Mapping[str, Any] | None = None) -> None:
        self._server, self._key = server, server.catalog.key
        declared = declared or {}
        self.defaults: Table | None = declared.get("defaults")
        self.owned: Sequence[str] | None = declared.get("owned")
        self.validates: Sequence[str] | None = declared.get("validates")

    def owns(self, name: str) -> bool:
        return is_owned(name) if self.owned is None else self._is_among(name, self.owned)

    def checks(self, name: str) -> bool:
        return self.validates is None or self._is_among(name, self.validates)

    def _is_among(self, name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(self._key(name), self._key(each)) for each in patterns)

    def objection_to_form(self, table: Table) -> Objection | None:
        """What every policy must refuse, short of the server's verdict on names and values."""
        for name, value in leaves(table):
            if self.owns(name):
                return Objection("owned", f"must not be given {name}, which is owned")
            if not isinstance(value, str | int | float):
                return Objection("value-type", f"has no use for an array or a date as {name}")
        if objection := self._server.why_unwritable(pairs(table)):
            return objection
        keys = [self._key(name) for name, _ in leaves(table)]
        if len(set(keys)) < len(keys):
            return Objection("duplicate", "takes two of these keys for one setting")
        return None

    def objection_to_values(self, table: Table, floor: Mapping[str, int]) -> Objection | None:
        """What the server has against the values that the subject claims to check."""
        server, checked = self._server, (pair for pair in pairs(table) if self.checks(pair[0]))
        claimed = {name: text for name, text in checked if not server.depends_on_host(name, text)}
        if objection := server.why_invalid(claimed.items()):
            return objection
        # Rules between settings are held against a tool that claims to check everything.
        if self.validates is None and any(self._key(name) in INTERDEPENDENT for name in claimed):
            plain = {name: server.plainly(name, text) for name, text in claimed.items()}
            for problem in ask_server(plain, floor, server).problems:
                return Objection.of(problem, "conflict")
        return None


def is_owned(name: str) -> bool:
    return fold(name) in OWNED or fold(name).startswith(OWNED_PREFIXES)


def leaves(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A sub-table is another way to write dotted names."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_text(value: str | float) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value if isinstance(value, str) else format(Decimal(repr(value)), "f")


def pairs(table: Table) -> list[Pair]:
    return [(name, as_text(value)) for name, value in leaves(table)]


def meets_the_floor(table: Table) -> bool:
    return any(fold(name) in _FLOOR_BOUND for name, _ in leaves(table))


def ask_server(table: Table, floor: Mapping[str, int], server: CachedOracle) -> Answer:
    """What the server does with a table's own entries."""
    beneath = [(name, str(floor[name])) for name in FLOOR] if meets_the_floor(table) else []
    return server.oracle.evaluate(conf([*beneath, *pairs(table)]))


def depends_on_host(table: Table, server: CachedOracle) -> bool:
    return any(server.depends_on_host(name, text) for name, text in pairs(table))


def harmless_value(name: str, version: int) -> str:
    """A valid value, so that only the name can be a reason to refuse."""
    setting = guc.catalog(version).find(name)
    return "1" if setting is None or setting.default is None else setting.default


def why_not_strict(table: Table) -> str | None:
    for name, text in pairs(table):
        if name != fold(name):
            return f"{name} is not lower case"
        if name in NEED_A_UNIT and _WITHOUT_UNIT.fullmatch(text):
            return f"{name} has no unit"
    return None
