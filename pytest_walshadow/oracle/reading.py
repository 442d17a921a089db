"""What the server's lexer makes of a configuration."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from pytest_walshadow.guc import Entry, Problem
from pytest_walshadow.masking import mask_problem, mask_value
from pytest_walshadow.oracle.facts import Facts


class Reading:
    """The assignments as pg_file_settings lists them. No name or value is judged."""

    def __init__(self, entries: Sequence[Entry], problems: Sequence[Problem], facts: Facts) -> None:
        self.entries = tuple(entries)
        """Every assignment in the order in which the server meets it, overridden ones too."""
        self.problems = tuple(problems)
        """The include errors and each file's first syntax error, where its reading stops."""
        self._facts = facts

    def __repr__(self) -> str:
        pairs = [(entry.name, mask_value(entry.name, entry.value)) for entry in self.entries]
        errors = "".join(f"; {mask_problem(problem)}" for problem in self.problems[:3])
        return f"<Reading {pairs!a}{errors}>"

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def values(self) -> Mapping[str, str]:
        """The text that wins for each name, by its current spelling in lower case."""
        return {key: entry.value for key, entry in self._winners.items()}

    def entry(self, name: str) -> Entry | None:
        """The assignment that wins for a name."""
        return self._winners.get(self._facts.key(name))

    @cached_property
    def _winners(self) -> dict[str, Entry]:
        return {self._facts.key(entry.name): entry for entry in self.entries}
