"""The five roles, as Python sees them. `version` is the PostgreSQL major."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from pytest_walshadow.errors import WalshadowError

PROTOCOL = 1
ROLES = ("write", "read", "check", "edit", "materialize")


class Refused(Exception):
    """Raise it to say that the input is invalid."""


class Unsupported(Exception):
    """Raise it to say that the tool does not claim to handle the input. It is not judged."""


class SubjectError(WalshadowError):
    """The subject starts, but does not speak the protocol."""


class SubjectBroken(SubjectError):
    """The subject has died or hung for good, whatever it is asked. The message has the cause."""


class ProtocolError(WalshadowError):
    """The subject gave no usable answer to one request."""

    def __init__(
        self, kind: Literal["crash", "hang", "flood", "bad-reply"], message: str, stderr: str = ""
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.stderr = stderr


class Writer(Protocol):
    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        """Conf text that sets each of `settings` once."""


class Reader(Protocol):
    def read(self, path: Path, *, version: int) -> Mapping[str, str]:
        """The text that wins for each name in a postgresql.conf and its includes."""


class Checker(Protocol):
    def check(self, name: str, value: str, *, version: int) -> str | None:
        """Accept a value by returning: what pg_settings.setting would hold, or None."""


class Editor(Protocol):
    def edit(
        self, path: Path, *, set: Mapping[str, str], unset: Sequence[str], version: int
    ) -> None:
        """Make each of `set` take effect and each of `unset` lose it, in place."""


class Materializer(Protocol):
    """It may have an attribute `rules`: a mapping with `defaults`, `owned` and `validates`."""

    def materialize(
        self, shadow: Mapping[str, Any], layout: Mapping[str, Any], *, version: int
    ) -> str:
        """The shadow's conf for a [shadow] table and a `Layout.to_json()`.

        `pytest_walshadow.materialize` takes that mapping as it is.
        """
