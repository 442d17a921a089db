"""Greedy reduction of a failing input, for the conformance search and the fuzzer alike."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

MAX_ATTEMPTS = 400

_MAX_FINE_SIZE = 32
_MAX_PARTS = 4


def shrink(
    case: T,
    simpler: Callable[[T], Iterable[T]],
    still_fails: Callable[[T], bool],
    max_attempts: int = MAX_ATTEMPTS,
) -> T:
    """Take the first of `simpler(case)` that still fails, until none does. None is tried twice."""
    tried = {repr(case)}
    candidates = iter(simpler(case))
    while len(tried) <= max_attempts and (candidate := next(candidates, None)) is not None:
        if (key := repr(candidate)) not in tried:
            tried.add(key)
            if still_fails(candidate):
                case, candidates = candidate, iter(simpler(candidate))
    return case


def cuts(size: int) -> Iterator[tuple[int, int]]:
    """Spans to delete from a sequence, the widest first. A long one is cut finely at its ends."""
    width = 1 << max(size - 1, 1).bit_length() - 1
    while width:
        is_cheap = size <= _MAX_FINE_SIZE or size <= _MAX_PARTS * width
        starts = range(0, size, width) if is_cheap else (0, size - width)
        yield from ((start, start + width) for start in starts if width < size)
        width //= 2
