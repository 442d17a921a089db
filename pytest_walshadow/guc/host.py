"""What a start asks of its host. None of it can be judged from the text, so it is undecided."""

import posixpath
import re

from pytest_walshadow.guc import automatic
from pytest_walshadow.guc.hooks.lists import items_if_well_formed, split_paths, split_words
from pytest_walshadow.guc.state import State

_PRELOADS = ("shared_preload_libraries", "session_preload_libraries", "local_preload_libraries")
_EVERY_HOST_HAS = ("*", "localhost", "127.0.0.1", "0.0.0.0")
_PLAIN_FILE_NAME = r"(?!\.)(?:[A-Za-z0-9_.-]|%[aAbBdFHjmMSuwyY]){1,50}"
_PATHS = {
    "config_file": "the server shows the file that it was started with",
    "data_directory": "the folder must hold a cluster",
    "hba_file": "the file must exist and load",
    "ident_file": "the server shows it as an absolute path",
    "hosts_file": "the server shows it as an absolute path",
}
# Libraries shipped with PostgreSQL, whose settings all begin with the library's own name.
_SHIPPED_LIBRARIES = ("auto_explain", "pg_prewarm", "pg_stat_statements", "plpgsql")

# Roughly what one of each costs in shared memory, and how much of that goes without saying.
_BYTES_EACH = {
    "shared_buffers": 8192,
    "wal_buffers": 8192,
    "min_dynamic_shared_memory": 2**20,
    "max_replication_slots": 400,
}
_BYTES_A_LOCK = 300
_BYTES_A_PROCESS = 16_000
_UNREMARKABLE_MEMORY = 16 * 2**30


def note_demands(state: State) -> None:
    for key, reason in _PATHS.items():
        if key in state.values:
            state.undecided[key] = reason
    _note_sockets(state)
    _note_libraries(state)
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


def _note_libraries(state: State) -> None:
    libraries: set[str] = set()
    for key in _PRELOADS:
        if paths := items_if_well_formed(key, split_paths, state):
            state.undecided[key] = "each library must be installed on the host"
            libraries.update(posixpath.basename(path).partition(".")[0] for path in paths)
    if not libraries:
        return
    any_prefix = not libraries.issubset(_SHIPPED_LIBRARIES)
    for key in state.values:
        if "." in key and (any_prefix or key.partition(".")[0] in libraries):
            state.undecided[key] = "a preloaded library may define it, and would judge its value"


def _note_log_file(state: State) -> None:
    if not state["logging_collector"]:
        return
    folder, file = state.text("log_directory"), state.text("log_filename")
    if folder not in ("log", "pg_log", "logs"):
        state.undecided["log_directory"] = "the server must be able to create and write to it"
    if not re.fullmatch(_PLAIN_FILE_NAME, file):
        state.undecided["log_filename"] = "the server must be able to create that file"


def _note_memory(state: State) -> None:
    processes = automatic.backends(state) + state.number("max_prepared_transactions")
    locks = sum(map(state.number, ("max_locks_per_transaction", "max_pred_locks_per_transaction")))
    each = _BYTES_A_PROCESS + locks * _BYTES_A_LOCK + state.number("track_activity_query_size")
    total = processes * each + sum(state.number(key) * size for key, size in _BYTES_EACH.items())
    if total > _UNREMARKABLE_MEMORY:
        state.undecided["shared_memory_size"] = (
            f"the host must grant about {total / 2**30:,.0f} GB of shared memory"
        )
