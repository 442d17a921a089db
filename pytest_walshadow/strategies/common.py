"""What all strategies share. In a combinator, a failing example shrinks to what comes first."""

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TypeVar, cast

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.majors import DEFAULT_MAJORS, MAJORS
from pytest_walshadow.strategies.classes import InputClass

T = TypeVar("T")
Factory = TypeVar("Factory", bound=Callable[..., object])

Texts = st.SearchStrategy[str]

# One draw in three has a flaw, so that most are read to the end.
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


def by_class(classes: Sequence[InputClass]) -> Texts:
    """Each class has one share, however many members it has."""
    return st.one_of([st.sampled_from(each.members) for each in classes])


def unusual(strategy: st.SearchStrategy[T]) -> st.SearchStrategy[T]:
    """The same values, which the shrinker now ranks after others: it prefers fewer draws."""
    return st.tuples(strategy, *[st.integers(0, 0)] * 6).map(itemgetter(0))


def mostly(usual: T, *others: T) -> st.SearchStrategy[T]:
    """`usual` half of the time."""
    return st.sampled_from([usual, *others, *[usual] * (len(others) - 1)])


def joined(*parts: Texts) -> Texts:
    return st.tuples(*parts).map("".join)


def strings_of(pieces: Sequence[str], *, min_size: int = 0, max_size: int | None = None) -> Texts:
    """Like `text`, but a piece may be several characters, and a repeated one is likelier."""
    return st.lists(st.sampled_from(pieces), min_size=min_size, max_size=max_size).map("".join)


def words(text: str) -> Texts:
    return st.sampled_from(text.split())


def _alternating(text: str) -> str:
    return "".join(char.upper() if index % 2 else char for index, char in enumerate(text))


_RECASINGS = (str.capitalize, str.upper, str.title, _alternating)


def recased(texts: Texts) -> Texts:
    """The same ASCII texts, with capitals."""
    return st.tuples(texts, st.sampled_from(_RECASINGS)).map(lambda pair: pair[1](pair[0]))


def any_case(texts: Texts) -> Texts:
    return st.tuples(texts, mostly(str, *_RECASINGS)).map(lambda pair: pair[1](pair[0]))


# What a `version` argument selects


def majors(version: int | None) -> tuple[int, ...]:
    if version is None:
        return DEFAULT_MAJORS
    if not isinstance(version, int) or version not in MAJORS:
        raise InvalidArgument(f"version={version!r} must be None or one of {MAJORS}")
    return (version,)


@functools.cache
def known(version: int | None) -> Mapping[str, guc.Setting]:
    """The settings by lower-case name, the most familiar first, as the oldest major has them."""
    oldest, *others = (guc.catalog(major).settings for major in majors(version))
    names = [name for name in oldest if all(name in other for other in others)]
    return {name: oldest[name] for name in sorted(names, key=lambda name: name != "work_mem")}


@functools.cache
def old_names(version: int | None) -> Mapping[str, str]:
    """A name that is old in one major is old in every later one."""
    return guc.catalog(majors(version)[0]).old_names


def starts(text: str, version: int | None, files: Mapping[str, str] | None = None) -> bool:
    """Whether a server starts with this conf, whatever its build and host."""
    results = (guc.evaluate(text, version=major, files=files) for major in majors(version))
    return all(result.ok and not result.undecided for result in results)
