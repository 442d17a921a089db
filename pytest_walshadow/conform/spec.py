"""What is expected of a [shadow] table and of the conf made from it.

This states the specification a second time, on purpose: nothing here comes from `settings/`, and
whatever PostgreSQL decides is asked of a real server. The model says only what a host decides.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.conform.agreement import is_for_another_release
from pytest_walshadow.oracle import Answer, Oracle

Table = Mapping[str, Any]
Pair = tuple[str, str]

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

# A start weighs these against the floor, which is not known until the conf is written.
_FLOOR_BOUND = (
    "autovacuum_max_workers",
    "autovacuum_worker_slots",
    "reserved_connections",
    "superuser_reserved_connections",
)
_OCTAL = str.maketrans({char: f"\\{ord(char):03o}" for char in "'\\\n"})
# The B of 0x1B is a digit.
_WITHOUT_UNIT = re.compile(r"\s*([+-]?0x[0-9a-f.]+|.*[0-9.])\s*", re.IGNORECASE | re.DOTALL)


def fold(name: str) -> str:
    return re.sub("[A-Z]", lambda match: match[0].lower(), name)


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


def conf(assignments: Iterable[Pair]) -> str:
    """What cannot stand in quotes is written in octal, which shares no rule with `guc.render`."""
    return "".join(f"{name} = '{text.translate(_OCTAL)}'\n" for name, text in assignments)


def meets_the_floor(table: Table) -> bool:
    return any(fold(name) in _FLOOR_BOUND for name, _ in leaves(table))


def ask_server(table: Table, floor: Mapping[str, int], oracle: Oracle) -> Answer:
    """What the server does with a table's own entries."""
    beneath = [(name, str(floor[name])) for name in FLOOR] if meets_the_floor(table) else []
    return oracle.evaluate(conf([*beneath, *pairs(table)]))


def may_start_elsewhere(table: Table, refusal: Answer, oracle: Oracle) -> bool:
    """Whether another build, host or minor release might accept what this server refuses."""
    model = guc.evaluate(conf(pairs(table)), version=oracle.version)
    return bool(model.ok and model.undecided) or is_for_another_release(oracle, refusal)


def harmless_value(name: str, version: int) -> str:
    """One that leaves the verdict to the name."""
    setting = guc.catalog(version).find(name)
    return "1" if setting is None or setting.default is None else setting.default


def why_always_refused(table: Table, oracle: Oracle) -> str | None:
    """A fault that both policies must find, short of the server's verdict on names and values."""
    for name, value in leaves(table):
        if is_owned(name):
            return f"walshadow owns {name}"
        if not isinstance(value, str | int | float):
            return f"the value of {name} is no string, Boolean or number"
        if "\0" in as_text(value):
            return f"the value of {name} holds a NUL"
    names = [name for name, _ in leaves(table)]
    reading = oracle.read(conf((name, "1") for name in names))
    if not reading.ok or [entry.name for entry in reading.entries] != names:
        return "the grammar cannot carry a name"
    return "two keys name one setting" if len(reading.values) < len(names) else None


def why_not_strict(table: Table) -> str | None:
    for name, text in pairs(table):
        if name != fold(name):
            return f"{name} is not lower case"
        if name in NEED_A_UNIT and _WITHOUT_UNIT.fullmatch(text):
            return f"{name} has no unit"
    return None
