"""Running a strategy as a user's `@given` does, the same way every time."""

import contextlib
import functools
from unittest import mock

import hypothesis
from hypothesis.internal.conjecture.providers import HypothesisProvider


def _no_constant(*args, **keywords):
    return None


def _run(test, strategy, seed, count):
    settings = hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    # Otherwise the examples would depend on the literals of whichever modules are imported.
    with mock.patch.object(HypothesisProvider, "_maybe_draw_constant", _no_constant):
        hypothesis.seed(seed)(settings(hypothesis.given(strategy)(test)))()


@functools.cache
def default_run(strategy, seed=0):
    """The examples that a default-sized run of a property would see."""
    seen = []
    _run(lambda example: seen.append(example), strategy, seed, 100)
    return seen


class _Found(Exception):
    pass


def minimal(strategy, condition=lambda example: True):
    """What a property that fails on `condition` would report."""
    found = []

    def fail_on(example):
        if condition(example):
            found.append(example)
            raise _Found

    with contextlib.suppress(_Found):
        _run(fail_on, strategy, 0, 500)
    assert found, "no example meets the condition"
    return found[-1]
