"""The last phase of a start: the rules between settings, and what only the host can judge."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_walshadow.guc.hooks.lists import (
    MASKABLE_RESOURCES,
    items_if_well_formed,
    require_keywords,
    split_paths,
    split_words,
)
from pytest_walshadow.guc.problems import Fault, InvalidValue
from pytest_walshadow.guc.state import (
    WAL_SEGMENT_MB,
    State,
    backends,
    process_counts,
    require_room_for_processes,
)
from pytest_walshadow.guc.text import excerpt

_EVERY_HOST_HAS = ("*", "localhost", "127.0.0.1", "0.0.0.0")
# A list's punctuation in a file's own name, or a comma before a second path.
_NO_LIBRARY = r"""[,;'"\[\]{}][^/,;'"\[\]{}]*$|,\s*[/$]"""
_PLAIN_FILE_NAME = r"(?!\.)(?:[A-Za-z0-9_.-]|%[aAbBdFHjmMSuwyY]){1,50}"
_PATHS = {
    "config_file": "the server shows the file that it was started with",
    "data_directory": "the directory must hold a cluster",
    "hba_file": "the file must exist and load",
    "ident_file": "the server shows it as an absolute path",
    "hosts_file": "the server shows it as an absolute path",
}

# Roughly what one of each costs in shared memory, and how much any host is assumed to grant.
_BYTES_EACH = {
    "shared_buffers": 8192,
    "wal_buffers": 8192,
    "min_dynamic_shared_memory": 2**20,
    "max_replication_slots": 400,
}
_BYTES_PER_LOCK = 300
_BYTES_PER_PROCESS = 16_000
_MAX_ASSUMED_MEMORY = 16 * 2**30


class Clash(NamedTuple):
    """Settings that do not go together."""

    keys: tuple[str, ...]
    message: str
    hint: str | None
    code: str = "conflict"


def check_rules(state: State, *, partial: bool = False) -> None:
    """Blame each broken rule on the last line that took part in it.

    In a `partial` configuration, a clash with a default is only a warning.
    """
    for rule in _RULES:
        for keys, message, hint, code in rule(state):
            if any(map(state.is_unknown, keys)):
                continue
            fault = Fault(code, state.last_entry(*keys), message, hint)
            if partial and not state.origins.keys() >= set(keys):
                unless = "; the server would not start unless that is set elsewhere"
                state.warnings.append(fault._replace(consequence=unless))
            else:
                state.faults.append(fault)


def _connections(state: State) -> Iterator[Clash]:
    """Mirrors PostmasterMain and InitializeMaxBackends."""
    keys = ("superuser_reserved_connections", "reserved_connections", "max_connections")
    superuser, reserved, connections = map(state.number, keys)
    if superuser + reserved >= connections:
        yield Clash(
            keys,
            f"max_connections ({connections}) must exceed superuser_reserved_connections "
            f"({superuser}) plus reserved_connections ({reserved})",
            f"raise max_connections to {superuser + reserved + 1} or more",
        )
    try:
        require_room_for_processes(state)
    except InvalidValue as refusal:
        yield Clash(tuple(process_counts(state)), refusal.reason, refusal.hint)


def _wal_sizes(state: State) -> Iterator[Clash]:
    """Mirrors ReadControlFile."""
    least = 2 * WAL_SEGMENT_MB
    for key in ("min_wal_size", "max_wal_size"):
        if state.number(key) < least:
            message = f"{key} ({state[key]}MB) must hold at least two WAL segments"
            yield Clash((key,), message, f"use at least {least}MB", "out-of-range")


def _minimal_wal(state: State) -> Iterator[Clash]:
    """Mirrors PostmasterMain."""
    if state["wal_level"] != "minimal":
        return
    needs_more_wal = {"max_wal_senders": "0", "archive_mode": "off", "summarize_wal": "off"}
    if "effective_wal_level" in state.catalog.settings:  # from 19 on, a start checks this too
        needs_more_wal["sync_replication_slots"] = "off"
    for key, off in needs_more_wal.items():
        if state.is_on(key):
            yield Clash(
                ("wal_level", key),
                f"wal_level = minimal needs {key} = {off}",
                f"set {key} = {off}, or wal_level = replica",
            )


def _huge_pages(state: State) -> Iterator[Clash]:
    """Mirrors PGSharedMemoryCreate."""
    if state["huge_pages"] == "on" and state["shared_memory_type"] == "sysv":
        yield Clash(
            ("huge_pages", "shared_memory_type"),
            "huge_pages = on does not work with shared_memory_type = sysv",
            "set huge_pages = try, or shared_memory_type = mmap",
        )


def _tls_versions(state: State) -> Iterator[Clash]:
    """Mirrors be_tls_init."""
    keys = ("ssl_min_protocol_version", "ssl_max_protocol_version")
    low, high = map(state.text, keys)
    if state["ssl"] and high and low > high:
        message = f"{keys[0]} ({low}) is above {keys[1]} ({high})"
        hint = f"set {keys[1]} = '' for no upper bound"
        yield Clash(("ssl", *keys), message, hint)


def _consistency_checking(state: State) -> Iterator[Clash]:
    """Mirrors InitializeWalConsistencyChecking: with no library, only built-in names pass."""
    key = "wal_consistency_checking"
    if key in state.values and key in state.undecided and not state["shared_preload_libraries"]:
        del state.undecided[key]
        try:
            require_keywords(split_words(state.text(key), state), MASKABLE_RESOURCES)
        except InvalidValue as refusal:
            yield Clash((key,), f"{key}: {refusal.reason}", refusal.hint, refusal.code)


def _sockets(state: State) -> Iterator[Clash]:
    """Mirrors PostmasterMain."""
    splitters = {"listen_addresses": split_words, "unix_socket_directories": split_paths}
    empty = []
    for key, split in splitters.items():
        try:
            empty.append(key in state.values and not split(state.text(key), state))
        except InvalidValue as refusal:
            yield Clash((key,), f"{key}: {refusal.reason}", refusal.hint, refusal.code)
    if empty == [True, True]:
        yield Clash(
            tuple(splitters),
            "listen_addresses and unix_socket_directories are both empty, which leaves no socket",
            "fill in one of them",
        )


def _libraries(state: State) -> Iterator[Clash]:
    """Mirrors load_libraries."""
    key = "shared_preload_libraries"
    paths = items_if_well_formed(key, split_paths, state)
    if "" in paths:
        yield Clash((key,), f"{key} names a library with no name", "write ''", "invalid-value")
    elif lists := [path for path in paths if re.search(_NO_LIBRARY, path)]:
        yield garbled_library(key, lists[0])


def garbled_library(key: str, path: str) -> Clash:
    if "," in path:
        message = f"{excerpt(path)} is the name of one library, comma and all"
        return Clash((key,), message, "remove the double quotes", "quoted-list")
    message = f"{excerpt(path)} is read as the name of one library"
    hint = "write the names with nothing but commas between them"
    return Clash((key,), message, hint, "library-name")


_RULES: tuple[Callable[[State], Iterator[Clash]], ...] = (
    _connections,
    _wal_sizes,
    _minimal_wal,
    _huge_pages,
    _tls_versions,
    _consistency_checking,
    _sockets,
    _libraries,
)


def note_host_demands(state: State) -> None:
    """Mark as undecided whatever needs a file, an address or memory of the host."""
    for key, reason in _PATHS.items():
        if key in state.values:
            state.undecided[key] = reason
    _note_sockets(state)
    _note_log_file(state)
    _note_memory(state)
    if state["ssl"]:
        state.undecided["ssl"] = "the build needs SSL, and the certificate and key must load"
    if state["huge_pages"] == "on":
        state.undecided["huge_pages"] = "the host must have enough huge pages reserved"
    if state["client_encoding"] == "MULE_INTERNAL":
        state.undecided["client_encoding"] = "sessions fail unless the database converts to it"
    if state.values.get("timing_clock_source") == "auto":
        state.undecided["timing_clock_source"] = "the server shows the clock that it chose"
    if state.values.get("io_method") == "io_uring":
        state.undecided["io_method"] = "the host's kernel must allow io_uring"


def _note_sockets(state: State) -> None:
    addresses = items_if_well_formed("listen_addresses", split_words, state)
    if addresses and not set(addresses) & set(_EVERY_HOST_HAS):  # one that binds is enough
        state.undecided["listen_addresses"] = "the host must have one of these addresses"
    if items_if_well_formed("unix_socket_directories", split_paths, state):
        state.undecided["unix_socket_directories"] = "the server must be able to write there"
    if state["unix_socket_group"]:
        state.undecided["unix_socket_group"] = "the server's account must be in that group"


def _note_log_file(state: State) -> None:
    if not state["logging_collector"]:
        return
    directory, file = state.text("log_directory"), state.text("log_filename")
    if directory not in ("log", "pg_log", "logs"):
        state.undecided["log_directory"] = "the server must be able to create and write to it"
    if not re.fullmatch(_PLAIN_FILE_NAME, file):
        state.undecided["log_filename"] = "the server must be able to create that file"


def _note_memory(state: State) -> None:
    processes = backends(state) + state.number("max_prepared_transactions")
    locks = sum(map(state.number, ("max_locks_per_transaction", "max_pred_locks_per_transaction")))
    each = _BYTES_PER_PROCESS + locks * _BYTES_PER_LOCK
    each += state.number("track_activity_query_size")
    total = processes * each + sum(state.number(key) * size for key, size in _BYTES_EACH.items())
    if total > _MAX_ASSUMED_MEMORY:
        state.undecided["shared_memory_size"] = (
            f"the host must grant about {total / 2**30:,.0f} GB of shared memory"
        )
