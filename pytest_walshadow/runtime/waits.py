"""Waiting, always with a time limit and a diagnosis. A frozen or mocked clock changes nothing."""

from collections.abc import Callable
from time import CLOCK_MONOTONIC

from pytest_walshadow.errors import SetupError, WaitTimeout
from pytest_walshadow.runtime.unpatched import System

DEFAULT_TIMEOUT = 60.0

_MAX_TIMEOUT = 10**9
_MIN_PAUSE, _MAX_PAUSE = 0.001, 0.05


def now() -> float:
    """Seconds on a clock that only moves forward."""
    return System.clock_gettime(CLOCK_MONOTONIC)


def sleep(seconds: float) -> None:
    System.sleep(seconds)


def time_limit(given: float | None, default: float) -> float:
    """A caller's `timeout` argument, checked: NaN or infinity would never expire."""
    if given is not None and not (isinstance(given, int | float) and 0 <= given < _MAX_TIMEOUT):
        raise SetupError(f"timeout is a finite number of seconds, zero or more, not {given!r}")
    return default if given is None else given


def poll(is_done: Callable[[], object], timeout: float) -> bool:
    """Whether `is_done` came true in time."""
    started = now()
    while not is_done():
        waited = now() - started
        if waited >= timeout:
            return False
        # Pausing for a fiftieth of the time so far overshoots by at most as much.
        sleep(min(max(waited / 50, _MIN_PAUSE), _MAX_PAUSE))
    return True


def wait_until(
    is_done: Callable[[], object], *, timeout: float, what: str, diagnose: Callable[[], str]
) -> None:
    if not poll(is_done, timeout):
        raise WaitTimeout(f"waited {timeout:g} s for {what}\n{diagnose()}")
