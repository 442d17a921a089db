"""What a factory returns: a `with` block, which says so if a test forgets to enter it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import pytest

_Arguments = ParamSpec("_Arguments")
_Made = TypeVar("_Made")
_REMEDY = "a factory starts nothing without `with`; write `with {}(...) as ...:`"

unentered: dict[object, str] = {}
"""The current test's blocks that are yet to be entered, each with its fixture's name."""


class _Block(contextlib.AbstractContextManager[_Made]):
    def __init__(self, manager: contextlib.AbstractContextManager[_Made], fixture: str) -> None:
        self._manager = manager
        self._fixture = unentered[self] = fixture

    def __enter__(self) -> _Made:
        unentered.pop(self, None)
        return self._manager.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._manager.__exit__(*error)

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"no {name!r}: {_REMEDY.format(vars(self).get('_fixture'))}")


def block(
    call: Callable[_Arguments, Iterator[_Made]],
) -> Callable[_Arguments, contextlib.AbstractContextManager[_Made]]:
    """`contextlib.contextmanager`, for the `__call__` of the type of a `..._factory` fixture."""
    manager = contextlib.contextmanager(call)
    fixture = call.__qualname__.partition("Factory")[0].lower() + "_factory"
    return functools.wraps(call)(lambda *args, **named: _Block(manager(*args, **named), fixture))


def warn_of_unentered() -> None:
    """It is no error: a fork may have entered the block, or a fixture have made it just in case."""
    for fixture in unentered.values():
        warnings.warn(pytest.PytestWarning(_REMEDY.format(fixture)), stacklevel=1)
