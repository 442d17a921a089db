"""Waiting, always with a time limit and a diagnosis. A frozen or mocked clock changes nothing."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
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


@contextlib.contextmanager
def meanwhile(action: Callable[[], object], *, every: float) -> Iterator[None]:
    """While the block runs, call `action` from a thread at this interval, until it returns true.

    The thread is not one of `threading`, which a test may have mocked.
    """
    block_running, thread_running = System.lock(), System.lock()
    errors: list[Exception] = []

    def repeat() -> None:
        try:
            while not (block_running.acquire(timeout=every) or action()):
                pass
        except Exception as error:
            errors.append(error)
        finally:
            thread_running.release()

    block_running.acquire()
    thread_running.acquire()
    System.start_thread(repeat, ())
    try:
        yield
    finally:
        block_running.release()
        thread_running.acquire()
        if errors:
            raise errors[0]


def wait_until(
    is_done: Callable[[], object], *, timeout: float, what: str, diagnose: Callable[[], str]
) -> None:
    if not poll(is_done, timeout):
        raise WaitTimeout(f"waited {timeout:g} s for {what}\n{diagnose()}")


class LogSearch:
    """A pattern to await in a growing log, which is read again only when its size has changed.

    `read` gives the text in pieces. Three are held at a time, so a match may be as long as one.
    """

    def __init__(
        self,
        pattern: str | re.Pattern[str],
        offset: int,
        size: Callable[[], object],
        read: Callable[[], Iterable[str]],
    ) -> None:
        self.wanted = re.compile(pattern, re.MULTILINE) if isinstance(pattern, str) else pattern
        self._offset, self._size, self._read = offset, size, read
        self._searched_size: object = -1
        self.end = -1

    def has_matched(self) -> bool:
        if (size := self._size()) != self._searched_size:
            self.end, self._searched_size = self._search(), size
        return self.end >= 0

    def _search(self) -> int:
        """A piece is searched between its neighbours, so that `^` and `$` see no false edge."""
        start, before = 0, ""
        for piece, after in pairwise(chain(self._read(), [""])):
            skipped = len(before) + max(self._offset - start, 0)
            found = self.wanted.search(before + piece + after, skipped)
            if found and found.start() <= len(before) + len(piece):
                return start - len(before) + found.end()
            start, before = start + len(piece), piece
        return -1
