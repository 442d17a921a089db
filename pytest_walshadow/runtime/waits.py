"""Waiting, always with a time limit and a diagnosis."""

import time
from collections.abc import Callable

from pytest_walshadow.errors import SetupError, WaitTimeout

DEFAULT_TIMEOUT = 60.0

_LONGEST_TIMEOUT = 10**9
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


def time_limit(given: float | None, default: float) -> float:
    """A caller's `timeout` argument, checked: NaN or infinity would never expire."""
    if given is not None and not (isinstance(given, int | float) and 0 <= given < _LONGEST_TIMEOUT):
        raise SetupError(f"timeout is a finite number of seconds, zero or more, not {given!r}")
    return default if given is None else given


def poll(is_done: Callable[[], object], timeout: float) -> bool:
    """Whether `is_done` came true in time."""
    started = time.monotonic()
    while not is_done():
        waited = time.monotonic() - started
        if waited >= timeout:
            return False
        # Pausing for a fiftieth of the time so far overshoots by at most as much.
        time.sleep(min(max(waited / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE))
    return True


def wait_until(
    is_done: Callable[[], object], *, timeout: float, what: str, diagnose: Callable[[], str]
) -> None:
    if not poll(is_done, timeout):
        raise WaitTimeout(f"waited {timeout:g} s for {what}\n{diagnose()}")
