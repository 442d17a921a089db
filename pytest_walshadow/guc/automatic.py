"""Sizes that the server works out for itself."""

from pytest_walshadow.guc.problems import Refused
from pytest_walshadow.guc.state import State

SLRU_BUFFERS = ("commit_timestamp_buffers", "subtransaction_buffers", "transaction_buffers")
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


def process_counts(state: State) -> list[str]:
    """The settings whose sum is the number of back ends."""
    if "autovacuum_worker_slots" not in state.catalog.settings:
        return list(PROCESS_COUNTS)
    return [key.replace("max_workers", "worker_slots") for key in PROCESS_COUNTS]


def backends(state: State) -> int:
    # The autovacuum launcher has a place too, and so has the slot sync worker where there is one.
    special = 1 + ("sync_replication_slots" in state.catalog.settings)
    return special + sum(map(state.number, process_counts(state)))


def require_room_for_processes(state: State, more: int = 0) -> None:
    excess = backends(state) + more - _MAX_BACKENDS
    if excess > 0:
        total = " + ".join(process_counts(state))
        raise Refused(f"{total} is too large", f"lower the sum by {excess}", "conflict")


def wal_buffers(state: State) -> int:
    return max(8, min(state.number("shared_buffers") // 32, WAL_SEGMENT_MB * 128))


def settle(state: State) -> None:
    """Replace each value that means `choose for me`."""
    buffers = state.number("shared_buffers")
    if state["wal_buffers"] == -1:
        state.values["wal_buffers"] = wal_buffers(state)
    for key in SLRU_BUFFERS:
        if key in state.catalog.settings and state[key] == 0:
            banks = buffers // 512 // SLRU_BANK
            state.values[key] = min(max(banks, 1) * SLRU_BANK, 1024)
    if "io_max_concurrency" in state.catalog.settings and state["io_max_concurrency"] == -1:
        share = buffers // (backends(state) + _AUXILIARY_PROCESSES)
        state.values["io_max_concurrency"] = min(max(share, 1), 64)
    state.values.setdefault("max_stack_depth", STACK_DEPTH)
    state.values.setdefault("timezone_abbreviations", "Default")
