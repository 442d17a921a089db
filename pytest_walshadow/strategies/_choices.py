"""Small combinators. In each, what comes first is what a failing example shrinks to."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TypeVar, cast

from hypothesis import strategies as st

T = TypeVar("T")
Factory = TypeVar("Factory", bound=Callable[..., object])

# Two draws in three get past the first error.
IS_FLAWED = st.sampled_from([False, True, False])


def cached(factory: Factory) -> Factory:
    """Like `functools.cache`, but type checkers still see the parameters."""
    return cast(Factory, functools.cache(factory))


def weighted(*options: tuple[int, st.SearchStrategy[T]]) -> st.SearchStrategy[T]:
    """Like `one_of`, which gives all its branches one share and ignores a repeated one."""
    shares = [strategy for _, strategy in options]
    shares += [strategy for weight, strategy in options for _ in range(weight - 1)]

    def share(index: int) -> st.SearchStrategy[T]:
        return shares[index]

    return st.sampled_from(range(len(shares))).flatmap(share)


def evenly(*options: st.SearchStrategy[T]) -> st.SearchStrategy[T]:
    """Like `one_of`, which would give a share to each branch of a nested one."""
    return weighted(*((1, option) for option in options))


def varied(strategy: st.SearchStrategy[T]) -> st.SearchStrategy[T]:
    """The same values, with fewer near copies in a run.

    Hypothesis spends most of a run on copying one part of an example over another, and so misses
    rare features. It does not do that inside a unique list.
    """
    return st.lists(strategy, min_size=1, max_size=1, unique_by=id).map(itemgetter(0))


def mostly(usual: T, *others: T) -> st.SearchStrategy[T]:
    """`usual` half of the time."""
    return st.sampled_from([usual, *others, *[usual] * (len(others) - 1)])


def joined(*parts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return st.tuples(*parts).map("".join)


def strings_of(
    pieces: Sequence[str], *, min_size: int = 0, max_size: int | None = None
) -> st.SearchStrategy[str]:
    """Like `text`, but a piece may be longer than a character, or listed twice to come oftener."""
    return st.lists(st.sampled_from(pieces), min_size=min_size, max_size=max_size).map("".join)


def words(text: str) -> st.SearchStrategy[str]:
    return st.sampled_from(text.split())


def _alternating(text: str) -> str:
    return "".join(char.upper() if index % 2 else char for index, char in enumerate(text))


_RECASINGS = (str.capitalize, str.upper, str.title, _alternating)


def recased(texts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    """The same ASCII texts, with capitals."""
    return st.tuples(texts, st.sampled_from(_RECASINGS)).map(lambda pair: pair[1](pair[0]))


def any_case(texts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return st.tuples(texts, mostly(str, *_RECASINGS)).map(lambda pair: pair[1](pair[0]))
