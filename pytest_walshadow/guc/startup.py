"""The last phase of a start: rules between settings, judged once the whole file is read."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_walshadow.guc import automatic
from pytest_walshadow.guc.hooks.lists import (
    MASKABLE_RESOURCES,
    items_if_well_formed,
    require_keywords,
    split_paths,
    split_words,
)
from pytest_walshadow.guc.problems import Fault, Refused
from pytest_walshadow.guc.state import State


class Conflict(NamedTuple):
    keys: tuple[str, ...]
    message: str
    hint: str | None
    code: str = "conflict"


def check_rules(state: State) -> None:
    """Blame each broken rule on the last line that took part in it."""
    for rule in _RULES:
        for keys, message, hint, code in rule(state):
            # Such a setting stands at its default here, which is not what the file asks for.
            if any(key in state.refused or _value_is_unknown(key, state) for key in keys):
                continue
            culprit = next(state.origins[key] for key in reversed(state.origins) if key in keys)
            state.faults.append(Fault(code, culprit, message, hint))


def _value_is_unknown(key: str, state: State) -> bool:
    return key in state.undecided and key not in state.values


def _connections(state: State) -> Iterator[Conflict]:
    keys = ("superuser_reserved_connections", "reserved_connections", "max_connections")
    superuser, reserved, connections = map(state.number, keys)
    if superuser + reserved >= connections:
        yield Conflict(
            keys,
            f"max_connections ({connections}) must exceed superuser_reserved_connections "
            f"({superuser}) plus reserved_connections ({reserved})",
            f"raise max_connections to {superuser + reserved + 1} or more",
        )
    try:
        automatic.require_room_for_processes(state)
    except Refused as refusal:
        yield Conflict(tuple(automatic.process_counts(state)), refusal.reason, refusal.hint)


def _wal_sizes(state: State) -> Iterator[Conflict]:
    least = 2 * automatic.WAL_SEGMENT_MB
    for key in ("min_wal_size", "max_wal_size"):
        if state.number(key) < least:
            message = f"{key} ({state[key]}MB) must hold at least two WAL segments"
            yield Conflict((key,), message, f"use at least {least}MB", "out-of-range")


def _minimal_wal(state: State) -> Iterator[Conflict]:
    if state["wal_level"] != "minimal":
        return
    needs_more_wal = {"max_wal_senders": "0", "archive_mode": "off", "summarize_wal": "off"}
    if "effective_wal_level" in state.catalog.settings:  # only then does replica suffice for it
        needs_more_wal["sync_replication_slots"] = "off"
    for key, off in needs_more_wal.items():
        if state.is_on(key):
            yield Conflict(
                ("wal_level", key),
                f"wal_level = minimal needs {key} = {off}",
                f"set {key} = {off}, or wal_level = replica",
            )


def _huge_pages(state: State) -> Iterator[Conflict]:
    if state["huge_pages"] == "on" and state["shared_memory_type"] == "sysv":
        yield Conflict(
            ("huge_pages", "shared_memory_type"),
            "huge_pages = on does not work with shared_memory_type = sysv",
            "set huge_pages = try, or shared_memory_type = mmap",
        )


def _tls_versions(state: State) -> Iterator[Conflict]:
    keys = ("ssl_min_protocol_version", "ssl_max_protocol_version")
    low, high = map(state.text, keys)
    if state["ssl"] and high and low > high:
        message = f"{keys[0]} ({low}) is above {keys[1]} ({high})"
        yield Conflict(("ssl", *keys), message, f"set {keys[1]} = '' for no upper bound")


def _consistency_checking(state: State) -> Iterator[Conflict]:
    """With no library to load, the words that the hook left open are settled."""
    key = "wal_consistency_checking"
    if key in state.values and key in state.undecided and not state["shared_preload_libraries"]:
        del state.undecided[key]
        try:
            require_keywords(split_words(state.text(key), state), MASKABLE_RESOURCES)
        except Refused as refusal:
            yield Conflict((key,), f"{key}: {refusal.reason}", refusal.hint, refusal.code)


def _sockets(state: State) -> Iterator[Conflict]:
    splitters = {"listen_addresses": split_words, "unix_socket_directories": split_paths}
    empty = []
    for key, split in splitters.items():
        try:
            empty.append(key in state.values and not split(state.text(key), state))
        except Refused as refusal:
            yield Conflict((key,), f"{key}: {refusal.reason}", refusal.hint, refusal.code)
    if empty == [True, True]:
        yield Conflict(
            tuple(splitters),
            "listen_addresses and unix_socket_directories are both empty, which leaves no socket",
            "fill in one of them",
        )


def _libraries(state: State) -> Iterator[Conflict]:
    key = "shared_preload_libraries"
    if "" in items_if_well_formed(key, split_paths, state):
        yield Conflict((key,), f"{key} names a library with no name", "write ''", "invalid-value")


_RULES: tuple[Callable[[State], Iterator[Conflict]], ...] = (
    _connections,
    _wal_sizes,
    _minimal_wal,
    _huge_pages,
    _tls_versions,
    _consistency_checking,
    _sockets,
    _libraries,
)
