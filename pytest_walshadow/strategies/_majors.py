"""What a strategy's `version` argument selects."""

from collections.abc import Mapping
from functools import cache

from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.majors import MAJORS


def majors(version: int | None) -> tuple[int, ...]:
    if version is None:
        return MAJORS
    if not isinstance(version, int) or version not in MAJORS:
        raise InvalidArgument(f"version={version!r} must be None or one of {MAJORS}")
    return (version,)


@cache
def known(version: int | None) -> Mapping[str, guc.Setting]:
    """The settings by lower-case name, the most familiar first, as the oldest major has them."""
    oldest, *others = (guc.catalog(major).settings for major in majors(version))
    names = [name for name in oldest if all(name in other for other in others)]
    return {name: oldest[name] for name in sorted(names, key=lambda name: name != "work_mem")}


@cache
def old_names(version: int | None) -> Mapping[str, str]:
    """A name that is old in one major is old in every later one."""
    return guc.catalog(majors(version)[0]).old_names


def starts(text: str, version: int | None, files: Mapping[str, str] | None = None) -> bool:
    """Whether a server starts with this conf, whatever its build and host."""
    results = (guc.evaluate(text, version=major, files=files) for major in majors(version))
    return all(result.ok and not result.undecided for result in results)
