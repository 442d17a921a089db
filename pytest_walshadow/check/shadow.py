"""Check a ch-config.toml: read it once, then judge its [shadow] table on each major."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_walshadow import guc
from pytest_walshadow.check.floor import floor_of
from pytest_walshadow.check.inputs import Input
from pytest_walshadow.check.report import not_checked
from pytest_walshadow.settings import Floor, Layout, SettingsError, materialize
from pytest_walshadow.settings.entries import Entry, Table
from pytest_walshadow.settings.faults import Origin
from pytest_walshadow.settings.layout_rules import LAYOUT
from pytest_walshadow.settings.loading import layout_errors, make_rules, review
from pytest_walshadow.settings.toml_files import read_config, read_contents
from pytest_walshadow.settings.validation import kindest_layout

if TYPE_CHECKING:
    from pytest_walshadow.check.judge import Judge


def read_tables(source: Input) -> list[Table]:
    """The input's tables. Past a limit there is just one, which holds that problem."""
    try:
        if source.content is None:
            return read_config(source.path)
        return read_contents({source.path: source.content})
    except SettingsError as limit:
        return [Table(problems=limit.problems)]


def shadow_problems(
    source: Input, majors: Sequence[int], judge: "Judge"
) -> dict[int, list[guc.Problem]]:
    tables = read_tables(source)
    return {major: _on_major(source, tables, major, judge) for major in majors}


def _on_major(source: Input, tables: list[Table], major: int, judge: "Judge") -> list[guc.Problem]:
    rules = make_rules(major, judge.policy, judge.allow_unknown, None)
    settings, entries, problems = review(tables, rules)
    for name, reason in settings.undecided.items():
        key, _, (file, line, text) = entries.get(name) or Entry(name, None, Origin(source.path))
        problems.append(not_checked(file, line, key, reason, text))
    if judge.primary:
        layout = Layout(floor=Floor(**floor_of(judge.primary.evaluate(major))))
        problems += [
            problem._replace(code="floor", file=source.path)
            for problem in layout_errors(settings, layout)
            if problem.file == LAYOUT.file
        ]
    # A table that breaks walshadow's own rules has no conf that a server could be shown.
    if judge.live and all(problem.severity != "error" for problem in problems):
        conf = materialize(settings, kindest_layout(entries, rules))
        problems = judge.live.confirm_table(source, major, conf, entries, problems)
    return problems
