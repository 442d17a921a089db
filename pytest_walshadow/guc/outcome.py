"""What the model's `Result` and a server's `Answer` have in common. It holds no rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from pytest_walshadow.guc.problems import Entry, Problem
from pytest_walshadow.guc.text import Names

UNREADABLE = ("syntax", "too-many-errors", "include")
"""The codes of the errors after which the server has no complete list of assignments."""


class StartOutcome(ABC):
    """What becomes of a server that is started with a configuration."""

    version: int
    """The major."""
    problems: Sequence[Problem]
    """Every error and warning."""
    reasons: Mapping[str, str]
    """The reason for each undecided name."""
    entries: Sequence[Entry]
    """Every assignment in the order in which the server meets it, overridden ones too."""

    @abstractmethod
    def _key(self, name: str) -> str:
        """A setting's current name, in lower case."""

    @abstractmethod
    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        """What `setting` and `show` return."""

    @property
    def ok(self) -> bool:
        """False only when the server is certain to refuse to start."""
        return not self.errors

    @property
    def is_readable(self) -> bool:
        """Whether every file was found and has no syntax error, so that `entries` is complete."""
        return not any(problem.code in UNREADABLE for problem in self.errors)

    @property
    def undecided(self) -> frozenset[str]:
        """The names, in lower case, whose effect was not judged. `reasons` says why."""
        return Names(self.reasons)

    @property
    def errors(self) -> Sequence[Problem]:
        """The problems that stop the server."""
        return tuple(problem for problem in self.problems if problem.severity == "error")

    @property
    def warnings(self) -> Sequence[Problem]:
        """The problems that let it start, but may surprise."""
        return tuple(problem for problem in self.problems if problem.severity == "warning")

    def entry(self, name: str) -> Entry | None:
        """The assignment that wins for a name, whether or not its value is valid."""
        return self._winners.get(self._key(name))

    def setting(self, name: str) -> str | None:
        """As pg_settings.setting. None if it is not known, or if the server does not start."""
        return self._spellings(name)[0]

    def show(self, name: str) -> str | None:
        """As SHOW, in a session on a Unix socket. None when `setting` is."""
        return self._spellings(name)[1]

    @cached_property
    def _winners(self) -> dict[str, Entry]:
        return {self._key(entry.name): entry for entry in self.entries}
