"""How every shipped property is run."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, configuration, core
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import HypothesisProvider

Test = Callable[..., None]


def forall(
    *positional: st.SearchStrategy[Any], scale: float = 1, **named: st.SearchStrategy[Any]
) -> Callable[[Test], Test]:
    """`hypothesis.given`, drawing the same examples on every run and leaving no file behind.

    The number of examples is `scale` times the profile's, so `--hypothesis-profile` resizes every
    property, and `--hypothesis-seed` draws others.
    """

    def decorate(test: Test) -> Test:
        profile = hypothesis.settings()
        settings = hypothesis.settings(
            max_examples=max(1, round(profile.max_examples * scale)),
            derandomize=False,  # it would overrule --hypothesis-seed
            database=None,
            deadline=None,
            phases=[phase for phase in profile.phases if phase is not Phase.explain],
            report_multiple_bugs=False,
            suppress_health_check=[HealthCheck.too_slow],
        )
        seed = hypothesis.seed(f"{core.global_force_seed or 0} {test.__name__}")
        prop = seed(settings(hypothesis.given(*positional, **named)(test)))

        # Unmarked, or Hypothesis's pytest plugin would scan for literals during collection.
        @functools.wraps(prop, updated=())
        def run(*args: Any, **kwargs: Any) -> None:
            with without_local_constants():
                prop(*args, **kwargs)

        return run

    return decorate


def without_local_constants() -> AbstractContextManager[object]:
    """Make the examples depend on the seed alone, and keep `.hypothesis/` from being written.

    Hypothesis mixes in literals from whichever local modules happen to be imported, and caches
    them on disk. It has no setting for that.
    """
    _load_unicode_tables()
    return mock.patch.object(HypothesisProvider, "_maybe_draw_constant", _no_constant, create=True)


def _no_constant(*args: object, **kwargs: object) -> None:
    return None


@functools.cache
def _load_unicode_tables() -> None:
    """Have Hypothesis build them while it cannot save them to `.hypothesis/`."""
    nowhere = Path(os.devnull)
    with mock.patch.object(configuration, "__hypothesis_home_directory", nowhere, create=True):
        st.characters().validate()
