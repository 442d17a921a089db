"""Hypothesis, for a run that judges its examples in batches and is repeated by a seed."""

import contextlib
from collections.abc import Callable
from typing import TypeVar
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")

_MAX_SHRINKING_CALLS = 200


class _Failed(Exception):
    pass


class _Enough(BaseException):
    """Hypothesis takes an Exception for one more failure."""


def draw(strategy: SearchStrategy[T], seed: str, count: int) -> list[T]:
    """The same seed and count give the same examples."""
    drawn: list[T] = []
    _run(drawn.append, strategy, seed, count)
    return drawn


def shrink_drawn(
    strategy: SearchStrategy[T], seed: str, count: int, example: T, fails: Callable[[T], bool]
) -> T:
    """Draw again until one of `draw`'s examples comes up, and let Hypothesis shrink it."""
    failing: list[T] = []
    calls = iter(range(_MAX_SHRINKING_CALLS))

    def test(candidate: T) -> None:
        if failing and next(calls, None) is None:
            raise _Enough
        if candidate == example or (failing and fails(candidate)):
            failing.append(candidate)
            raise _Failed

    with contextlib.suppress(_Failed, _Enough, Flaky):
        _run(test, strategy, seed, count)
    return failing[-1] if failing else example


def _run(test: Callable[[T], None], strategy: SearchStrategy[T], seed: str, count: int) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        database=None,
        deadline=None,
        derandomize=False,
        max_examples=count,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run(example: T) -> None:
        test(example)

    # Hypothesis mixes in the literals of whichever local modules are imported, and has no setting
    # against it. The command and pytest would then draw other inputs from one seed.
    with mock.patch.object(HypothesisProvider, "_maybe_draw_constant", _no_constant, create=True):
        run()


def _no_constant(*_: object, **__: object) -> None:
    return None
