"""Running a strategy outside a property, the same way every time."""

import contextlib
import functools

from pytest_walshadow.conform.properties import forall


@functools.cache
def default_run(strategy, seed=0):
    """The examples that a default-sized run of a property would see."""
    seen = []

    def collect(example):
        seen.append(example)

    collect.__name__ += "_" * seed  # the name seeds a property
    forall(strategy)(collect)()
    return seen


class _Found(Exception):
    pass


def minimal(strategy, condition=lambda example: True):
    """What a property that fails on `condition` would report."""
    found = []

    @forall(strategy, scale=5)
    def fail_on(example):
        if condition(example):
            found.append(example)
            raise _Found

    with contextlib.suppress(_Found):
        fail_on()
    assert found, "no example meets the condition"
    return found[-1]
