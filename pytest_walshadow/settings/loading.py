"""`load_settings`, and the validated `Settings` that it returns."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import final

from pytest_walshadow import guc
from pytest_walshadow.masking import mask_problem, mask_value
from pytest_walshadow.settings.defaults import default_settings
from pytest_walshadow.settings.layout import Layout
from pytest_walshadow.settings.table import SettingsError, Table, TableEntry, from_mapping
from pytest_walshadow.settings.toml_files import read_config
from pytest_walshadow.settings.validation import (
    AllowUnknown,
    TableRules,
    evaluate,
    judge,
    judge_without_layout,
    merge,
)


@final
class Settings(Mapping[str, str]):
    """The defaults with a valid [shadow] table over them. `load_settings` makes these.

    Names are lower-case, current and sorted; a look-up takes any spelling.
    """

    def __init__(
        self,
        rules: TableRules,
        defaults: Mapping[str, TableEntry],
        given: Mapping[str, TableEntry],
        of_merging: list[guc.Problem],
    ) -> None:
        self._rules, self._defaults, self._given = rules, defaults, given
        self._entries = dict(sorted({**defaults, **given}.items()))
        found, undecided = judge_without_layout(self._entries, rules)
        self._problems = sorted(of_merging + found, key=_place)
        self.version = rules.version
        self.policy = rules.policy
        self.warnings = tuple(mask_problem(p) for p in self._problems if p.severity == "warning")
        """What is accepted but may surprise."""
        self.undecided: Mapping[str, str] = undecided
        """The names that only the server's build or host can judge, each with the reason."""

    def __getitem__(self, name: str) -> str:
        return self._entry(name).value or ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        shown = {name: mask_value(name, value) for name, value in self.items()}
        return f"<Settings for PostgreSQL {self.version}: {shown}>"

    def origin(self, name: str) -> str:
        """Where a value came from: `FILE:LINE`, `<mapping>`, `<overrides>` or `<defaults>`."""
        return str(self._entry(name).origin)

    def merged(self, overrides: Mapping[str, object]) -> "Settings":
        """These settings with `overrides` over them, validated alike. None removes an entry."""
        table = from_mapping(overrides, "<overrides>", removable=True)
        given, problems = merge(self._given, [table], self._rules)
        return require_valid(Settings(self._rules, self._defaults, given, problems))

    def _entry(self, name: str) -> TableEntry:
        if isinstance(name, str) and (entry := self._entries.get(self._rules.name_of(name))):
            return entry
        raise KeyError(name)


def load_settings(
    source: str | os.PathLike[str] | Mapping[str, object] | None = None,
    *,
    version: int,
    policy: str = "strict",
    overrides: Mapping[str, object] | None = None,
    defaults: Mapping[str, object] | None = None,
    memory_limit: int | None = None,
    allow_unknown: AllowUnknown = False,
    traits: guc.Traits | None = None,
) -> Settings:
    """Load and validate a shadow's settings, or raise `SettingsError` with every fault.

    `source` is the path of a ch-config.toml, which brings its fragments, or the [shadow] table
    itself. `overrides` is laid over it. `defaults` replaces the built-in ones, whose
    `shared_buffers` follows `memory_limit`, in bytes. `allow_unknown` lets through every name
    that the major does not know, those listed, or those for which a function says so.
    `traits` are facts of the server's build.
    """
    rules = TableRules(version, policy, allow_unknown, traits)
    if isinstance(source, str | os.PathLike):
        tables = read_config(os.fsdecode(source))
    else:
        tables = [] if source is None else [from_mapping(source, "<mapping>")]
    if overrides is not None:
        tables.append(from_mapping(overrides, "<overrides>", removable=True))
    if defaults is None:
        defaults = default_settings(memory_limit)
    return require_valid(from_tables(tables, defaults, rules))


def from_tables(
    tables: Iterable[Table], defaults: Mapping[str, object], rules: TableRules
) -> Settings:
    """Settings that may have faults. Pass them to `require_valid`, or to `review` for a report."""
    beneath, problems = merge({}, [from_mapping(defaults, "<defaults>")], rules)
    given, more_problems = merge({}, tables, rules)
    return Settings(rules, beneath, given, problems + more_problems)


def require_valid(settings: Settings) -> Settings:
    if errors := [problem for problem in settings._problems if problem.severity == "error"]:
        raise SettingsError(errors)
    return settings


def review(settings: Settings) -> tuple[Mapping[str, TableEntry], list[guc.Problem]]:
    """The entry that wins for each name, and every error and warning, with secrets unmasked."""
    return settings._entries, list(settings._problems)


def layout_errors(settings: Settings, layout: Layout) -> list[guc.Problem]:
    """What stops a start with this very layout, though the settings can start with another."""
    if evaluate(settings._entries, layout, settings._rules).ok:
        return []  # without working out the warnings, which were given on loading
    problems, _ = judge(settings._entries, layout, settings._rules)
    return [problem for problem in problems if problem.severity == "error"]


def _place(problem: guc.Problem) -> tuple[int, str, int]:
    """A base file before its fragments, which lie one directory deeper."""
    file = problem.file or ""
    return file.count(os.sep), file, problem.line or 0
