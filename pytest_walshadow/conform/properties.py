"""Running Hypothesis so that its examples depend on a seed alone, and no file is left behind.

Hypothesis's own engine mixes in literals from whichever local modules are imported, and caches
them on disk. Its `fuzz_one_input` entrance does neither: it draws from the bytes that it is given.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Unsatisfiable

T = TypeVar("T")
Test = Callable[..., None]


_BYTES_PER_EXAMPLE = 8192
_MAX_ATTEMPTS_PER_EXAMPLE = 20


def draw_examples(strategy: st.SearchStrategy[T], seed: str, count: int) -> list[T]:
    """The same seed gives the same examples, and a larger count only adds to them."""
    drawn: list[T] = []
    _search(lambda example: drawn.append(example), {"example": strategy}, seed, count)
    return drawn


def forall(
    *,
    scale: float = 1,
    examples: Iterable[Mapping[str, Any]] = (),
    **strategies: st.SearchStrategy[Any],
) -> Callable[[Test], Test]:
    """Like `hypothesis.given`, for a pytest test that draws the same examples on every run.

    It draws `scale` times the profile's number, so `--hypothesis-profile` resizes every property,
    and `--hypothesis-seed` draws others. `examples` are keyword arguments that are always tried.
    """
    examples = list(examples)

    def decorate(test: Test) -> Test:
        signature = inspect.signature(test)
        fixtures = [name for name in signature.parameters if name not in strategies]

        @functools.wraps(test)
        def run(**given: Any) -> None:
            __tracebackhide__ = True
            bound = functools.partial(test, **{name: given[name] for name in fixtures})
            for example in examples:
                bound(**example)
            seed = given["pytestconfig"].getoption("hypothesis_seed", None) or 0
            count = max(1, round(hypothesis.settings().max_examples * scale))
            _search(bound, strategies, f"{seed} {test.__name__}", count, test.__name__)

        run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
                for name in dict.fromkeys([*fixtures, "pytestconfig"])
            ]
        )
        return run

    return decorate


def _search(
    test: Test, strategies: Mapping[str, Any], seed: str, count: int, name: str = "draw"
) -> None:
    """Call `test` with `count` examples. Hypothesis's engine then shrinks the first that fails."""
    __tracebackhide__ = True

    last: list[tuple[str, object]] = []

    def call(**drawn: Any) -> None:
        __tracebackhide__ = True
        last[:] = drawn.items()
        test(**drawn)

    call.__name__ = name
    prop: Any = hypothesis.settings(
        database=InMemoryExampleDatabase(),  # it carries the failure to the engine
        deadline=None,
        derandomize=False,
        max_examples=max(count, 1),
        # Under --hypothesis-seed the engine reads no database, and must find the failure again.
        phases={Phase.reuse, Phase.generate} | {Phase.shrink} & set(hypothesis.settings().phases),
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )(hypothesis.given(**strategies)(call))
    random, left = Random(seed), count
    for _ in range(count * _MAX_ATTEMPTS_PER_EXAMPLE):
        try:
            left -= prop.hypothesis.fuzz_one_input(random.randbytes(_BYTES_PER_EXAMPLE)) is not None
        except Exception as error:
            failure, example = error, dict(last)
            break
        if not left:
            return
    else:
        if count and left == count:
            raise Unsatisfiable(f"{name}: the strategies' filters refused every example")
        return
    prop()
    print(f"This example failed, and Hypothesis could not shrink it: {example!a}")
    raise failure
