"""How every shipped property is run."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, core
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

Test = Callable[..., None]


def forall(
    *positional: st.SearchStrategy[Any], scale: float = 1, **named: st.SearchStrategy[Any]
) -> Callable[[Test], Test]:
    """`hypothesis.given`, drawing the same examples on every run and leaving no file behind.

    The number of examples is `scale` times the profile's, so `--hypothesis-profile` resizes every
    property, and `--hypothesis-seed` draws others.
    """

    def decorate(test: Test) -> Test:
        settings = hypothesis.settings(
            max_examples=max(1, round(hypothesis.settings().max_examples * scale)),
            derandomize=False,  # it would overrule --hypothesis-seed
            database=None,
            deadline=None,
            suppress_health_check=[HealthCheck.too_slow],
        )
        seed = hypothesis.seed(f"{core.global_force_seed or 0} {test.__name__}")
        prop = seed(settings(hypothesis.given(*positional, **named)(test)))

        @functools.wraps(prop)
        def run(*args: Any, **kwargs: Any) -> None:
            with _without_local_constants():
                prop(*args, **kwargs)

        return run

    return decorate


def _without_local_constants() -> Any:
    """Hypothesis mixes in literals from whichever of the user's modules happen to be imported.

    That would tie the examples to the order of tests and to unrelated code, and it caches the
    literals in `.hypothesis/`. There is no setting for it.
    """
    nothing = providers.Constants()
    return mock.patch.multiple(
        providers,
        _get_local_constants=lambda: nothing,
        CONSTANTS_CACHE=providers.LRUCache(1024),
    )
