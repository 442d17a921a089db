"""Check the [shadow] table of a ch-config.toml."""

from collections.abc import Callable, Mapping

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.problems import ReportedProblem, located, not_checked
from pytest_walshadow.settings import Floor, Layout, SettingsError, default_settings, materialize
from pytest_walshadow.settings.layout import LAYOUT
from pytest_walshadow.settings.loading import from_tables, layout_errors, review
from pytest_walshadow.settings.table import Origin, Table, TableEntry
from pytest_walshadow.settings.toml_files import read_config, read_contents
from pytest_walshadow.settings.toml_outline import span_of
from pytest_walshadow.settings.validation import TableRules, most_permissive_layout

_ABOUT_THE_KEY = ("unknown-setting", "owned", "upper-case", "duplicate", "name")


def read_tables(source: Configuration) -> list[Table]:
    """The file's tables. Past a limit there is just one, which holds that problem."""
    try:
        if source.content is None:
            return read_config(source.path)
        return read_contents({source.path: source.content})
    except SettingsError as limit:
        return [Table(problems=limit.problems)]


def check_tables(
    path: str, tables: list[Table], rules: TableRules, floor: Mapping[str, int] | None = None
) -> tuple[list[guc.Problem], Callable[[], list[guc.Entry]] | None]:
    """The problems and, unless one is an error, what makes the conf's lines, each at its key."""
    settings = from_tables(tables, default_settings(memory_limit=1), rules)  # alike on any host
    entries, problems = review(settings)
    for name, reason in settings.undecided.items():
        key, _, origin = entries.get(name) or TableEntry(name, None, Origin(path))
        problems.append(not_checked(guc.Entry(key, "", *origin), reason))
    if floor is not None:
        problems += [
            problem._replace(code="floor", file=path)
            for problem in layout_errors(settings, Layout(floor=Floor(**floor)))
            if problem.file == LAYOUT.file
        ]

    def lines() -> list[guc.Entry]:
        conf = materialize(settings, most_permissive_layout(entries, rules))
        placed = []
        for name, value, *_ in guc.Config.from_memory(conf).entries:
            entry = entries.get(guc.canonical_name(name, version=settings.version))
            placed.append(guc.Entry(name, value, *(entry.origin if entry else Origin(path))))
        return placed

    return problems, None if any(each.severity == "error" for each in problems) else lines


def located_in_table(problem: guc.Problem) -> ReportedProblem:
    part = "name" if problem.code in _ABOUT_THE_KEY else "value"
    return located(problem, span_of(problem.text, part) if problem.text and problem.name else None)
