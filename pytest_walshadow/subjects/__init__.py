"""Call any subject with `open_subject`, or write one: an object with some of the roles' methods."""

import importlib
from typing import TYPE_CHECKING

from pytest_walshadow.subjects.protocol import (
    Checker,
    Editor,
    Materializer,
    ProtocolError,
    Reader,
    Refused,
    SubjectBroken,
    Unsupported,
    Writer,
)

if TYPE_CHECKING:
    from pytest_walshadow.subjects.subject import Subject, open_subject
else:

    def __getattr__(name: str) -> object:
        """A subject's own process imports this package at every start, and needs no client."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.subject"), name)


__all__ = [
    "Checker",
    "Editor",
    "Materializer",
    "ProtocolError",
    "Reader",
    "Refused",
    "Subject",
    "SubjectBroken",
    "Unsupported",
    "Writer",
    "open_subject",
]
