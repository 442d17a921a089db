"""What a server says about its own settings."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pytest_walshadow.guc.text import fold


class Fact(NamedTuple):
    name: str
    type: str
    context: str
    unit: str | None
    default: str


class Value(NamedTuple):
    setting: str
    show: str


class Facts:
    def __init__(self, listed: Iterable[Fact], resolve: Callable[[str], str | None]) -> None:
        """`resolve` gives the current name of a hidden or renamed setting, else None."""
        self.listed: Mapping[str, Fact] = {fold(fact.name): fact for fact in listed}
        self._resolve = resolve
        self._resolved: dict[str, str | None] = {}

    def key(self, name: str) -> str:
        """The one spelling that stands for all of a setting's: lower case, and the current name."""
        return self.built_in(name) or fold(name)

    def built_in(self, name: str) -> str | None:
        """The key, if the name is that of a built-in setting."""
        folded = fold(name)
        if folded in self.listed:
            return folded
        if not folded.isascii() or not folded.isidentifier():
            return None
        if folded not in self._resolved:
            self._resolved[folded] = self._resolve(folded)
        return self._resolved[folded]
