"""`load_settings`, and the validated `Settings` that it returns."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple, final

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import fold
from pytest_walshadow.majors import require_supported
from pytest_walshadow.masking import mask_problem, mask_value
from pytest_walshadow.settings.defaults import default_settings
from pytest_walshadow.settings.layout import Layout
from pytest_walshadow.settings.table import SettingsError, Table, TableEntry, from_mapping
from pytest_walshadow.settings.toml_files import read_config
from pytest_walshadow.settings.validation import (
    POLICIES,
    TableRules,
    evaluate,
    judge,
    judge_without_layout,
    merge,
)

AllowUnknown = bool | Collection[str] | Callable[[str], bool]


@final
class Settings(Mapping[str, str]):
    """The defaults with a valid [shadow] table over them. `load_settings` makes these.

    Names are lower-case, current and sorted; a look-up takes any spelling.
    """

    def __init__(
        self, rules: TableRules, defaults: Mapping[str, TableEntry], given: Mapping[str, TableEntry]
    ) -> None:
        self._rules, self._defaults, self._given = rules, defaults, given
        self._entries = dict(sorted({**defaults, **given}.items()))
        self._warnings: tuple[guc.Problem, ...] = ()
        self._undecided: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return self._entry(name).value or ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        shown = {name: mask_value(name, value) for name, value in self.items()}
        return f"<Settings for PostgreSQL {self.version}: {shown}>"

    @property
    def version(self) -> int:
        return self._rules.version

    @property
    def policy(self) -> str:
        return self._rules.policy

    @property
    def warnings(self) -> tuple[guc.Problem, ...]:
        """What is accepted but may surprise."""
        return self._warnings

    @property
    def undecided(self) -> Mapping[str, str]:
        """The names that only the server's build or host can judge, each with the reason."""
        return MappingProxyType(self._undecided)

    def origin(self, name: str) -> str:
        """Where a value came from: `FILE:LINE`, `<mapping>`, `<overrides>` or `<defaults>`."""
        return str(self._entry(name).origin)

    def merged(self, overrides: Mapping[str, object]) -> "Settings":
        """These settings with `overrides` over them, validated alike. None removes an entry."""
        table = _mapping_table(overrides, "overrides", removable=True)
        given, problems = merge(self._given, [table], self._rules)
        return _validated(Settings(self._rules, self._defaults, given), problems)

    def _entry(self, name: str) -> TableEntry:
        if isinstance(name, str) and (entry := self._entries.get(self._rules.name_of(name))):
            return entry
        raise KeyError(name)


class LoadResult(NamedTuple):
    """The outcome of a load. Unless `problems` is free of errors, `settings` is not valid."""

    settings: Settings
    entries: Mapping[str, TableEntry]
    problems: list[guc.Problem]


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
    rules = make_rules(version, policy, allow_unknown, traits)
    if isinstance(source, str | os.PathLike):
        tables = read_config(os.fsdecode(source))
    else:
        tables = [] if source is None else [_mapping_table(source, "mapping")]
    if overrides is not None:
        tables.append(_mapping_table(overrides, "overrides", removable=True))
    if defaults is None:
        defaults = default_settings(memory_limit)
    return from_tables(tables, defaults, rules)


def from_tables(
    tables: Iterable[Table], defaults: Mapping[str, object], rules: TableRules
) -> Settings:
    return _validated(*_assemble(tables, defaults, rules))


def review(tables: Iterable[Table], rules: TableRules) -> LoadResult:
    """Load without raising, for a report. The default buffers are the least, on any host."""
    return _review(*_assemble(tables, default_settings(memory_limit=1), rules))


def layout_errors(settings: Settings, layout: Layout) -> list[guc.Problem]:
    """What stops a start with this very layout, though the settings can start with another."""
    if evaluate(settings._entries, layout, settings._rules).ok:
        return []  # without working out the warnings, which were given on loading
    problems, _ = judge(settings._entries, layout, settings._rules)
    return [problem for problem in problems if problem.severity == "error"]


def make_rules(
    version: int, policy: str, allow_unknown: AllowUnknown, traits: guc.Traits | None
) -> TableRules:
    if policy not in POLICIES:
        raise SetupError(f"there is no policy {policy!r}; choose from {', '.join(POLICIES)}")
    return TableRules(require_supported(version), policy, _as_test(allow_unknown), traits)


def _as_test(allowed: AllowUnknown) -> Callable[[str], bool]:
    if callable(allowed):
        return allowed
    if allowed is True:
        return bool  # true of every name
    names = [allowed] if isinstance(allowed, str) else allowed or ()
    return frozenset(map(fold, names)).__contains__


def _mapping_table(mapping: object, role: str, *, removable: bool = False) -> Table:
    if not isinstance(mapping, Mapping):
        raise SetupError(f"settings are a mapping of names to values, not {type(mapping).__name__}")
    return from_mapping(mapping, f"<{role}>", removable=removable)


def _assemble(
    tables: Iterable[Table], defaults: Mapping[str, object], rules: TableRules
) -> tuple[Settings, list[guc.Problem]]:
    beneath, problems = merge({}, [_mapping_table(defaults, "defaults")], rules)
    given, more_problems = merge({}, tables, rules)
    return Settings(rules, beneath, given), problems + more_problems


def _review(settings: Settings, problems: list[guc.Problem]) -> LoadResult:
    found, settings._undecided = judge_without_layout(settings._entries, settings._rules)
    problems = sorted(problems + found, key=_place)
    return LoadResult(settings, settings._entries, problems)


def _validated(settings: Settings, problems: list[guc.Problem]) -> Settings:
    problems = _review(settings, problems).problems
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise SettingsError(errors)
    settings._warnings = tuple(map(mask_problem, problems))
    return settings


def _place(problem: guc.Problem) -> tuple[int, str, int]:
    """A base file before its fragments, which lie one directory deeper."""
    file = problem.file or ""
    return file.count(os.sep), file, problem.line or 0
