"""The server's verdict on a configuration."""

from collections.abc import Mapping, Sequence

from pytest_walshadow.guc import Entry, Problem
from pytest_walshadow.guc.text import Names
from pytest_walshadow.masking import mask_problem
from pytest_walshadow.oracle.reading import Reading
from pytest_walshadow.oracle.values import LazyValues


class Answer:
    """What one server does with a configuration when it starts. Shaped like `guc.Result`."""

    def __init__(
        self,
        version: int,
        reading: Reading,
        problems: Sequence[Problem],
        reasons: Mapping[str, str],
        values: LazyValues | None,
    ) -> None:
        self.version = version
        self.reading = reading
        self.problems = tuple(problems)
        """The server's own words. It stops at the first phase that fails, so there may be more."""
        self.reasons = reasons
        """Why each of the undecided names is."""
        self._values = values

    def __repr__(self) -> str:
        errors = "".join(f"; {mask_problem(problem)}" for problem in self.problems[:3])
        held = f"; held back: {', '.join(sorted(self.reasons))}" if self.reasons else ""
        return f"<Answer of {self.version}: {'ok' if self.ok else 'refused'}{errors}{held}>"

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def undecided(self) -> frozenset[str]:
        """The names that were held back: their values are checked, but not their effect."""
        return Names(self.reasons)

    @property
    def errors(self) -> Sequence[Problem]:
        return self.problems

    @property
    def warnings(self) -> Sequence[Problem]:
        """Always empty: advice is the model's."""
        return ()

    @property
    def entries(self) -> Sequence[Entry]:
        return self.reading.entries

    def entry(self, name: str) -> Entry | None:
        return self.reading.entry(name)

    def setting(self, name: str) -> str | None:
        """As pg_settings.setting. None for an unknown name, or if the server does not start."""
        value = self._values and self._values.get(name)
        return value.setting if value else None

    def show(self, name: str) -> str | None:
        """As SHOW, in a session on a unix socket. None when `setting` is."""
        value = self._values and self._values.get(name)
        return value.show if value else None
