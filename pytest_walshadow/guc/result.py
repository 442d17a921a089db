"""The verdict on a configuration."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from pytest_walshadow.guc.problems import Entry, Problem
from pytest_walshadow.guc.reader import Reader
from pytest_walshadow.guc.session import spell, visible_value
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import Names


class Result:
    """What one major does with a configuration when it starts."""

    def __init__(self, reader: Reader, state: State) -> None:
        self._reader = reader
        self._state = state

    def __repr__(self) -> str:
        errors = "".join(f"; {problem}" for problem in self.errors[:3])
        undecided = f"; undecided: {', '.join(sorted(self.undecided))}" if self.undecided else ""
        return f"<Result on {self.version}: {'ok' if self.ok else 'refused'}{errors}{undecided}>"

    @property
    def version(self) -> int:
        return self._state.catalog.major

    @property
    def ok(self) -> bool:
        """False only when the server is certain to refuse to start."""
        return not self._state.faults

    @property
    def undecided(self) -> frozenset[str]:
        """The names, in lower case, that only the build or the host can judge."""
        return Names(self._state.undecided)

    @property
    def reasons(self) -> Mapping[str, str]:
        """Why each of the undecided names is."""
        return dict(self._state.undecided)

    @cached_property
    def problems(self) -> Sequence[Problem]:
        """Every error and warning, by file and line."""
        from pytest_walshadow.guc.advice import all_problems

        return all_problems(self._reader, self._state)

    @property
    def errors(self) -> Sequence[Problem]:
        return tuple(problem for problem in self.problems if problem.severity == "error")

    @property
    def warnings(self) -> Sequence[Problem]:
        return tuple(problem for problem in self.problems if problem.severity == "warning")

    @cached_property
    def entries(self) -> Sequence[Entry]:
        """Every assignment in the order in which the server meets it, overridden ones too."""
        return tuple(self._reader.entries)

    def entry(self, name: str) -> Entry | None:
        """The assignment that wins for a name, whether or not its value is valid."""
        return self._winners.get(self._state.catalog.key(name))

    def setting(self, name: str) -> str | None:
        """As pg_settings.setting. None if undecided or unknown, or if the server does not start."""
        return self._spellings(name)[0]

    def show(self, name: str) -> str | None:
        """As SHOW. None when `setting` is."""
        return self._spellings(name)[1]

    @cached_property
    def _winners(self) -> dict[str, Entry]:
        return {self._state.catalog.key(entry.name): entry for entry in self.entries}

    def _spellings(self, name: str) -> tuple[str | None, str | None]:
        key = self._state.catalog.key(name)
        value = visible_value(key, self._state) if self.ok else None
        if value is None:
            return None, None
        return spell(key, self._state.catalog.settings.get(key), value)
