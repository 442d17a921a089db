"""A pass over what the model found: causes, hints, remedies and warnings. It changes no verdict."""

from collections.abc import Sequence
from typing import Literal

from pytest_walshadow.guc.advice import libraries, lint, refusals, syntax
from pytest_walshadow.guc.lexer import span_of
from pytest_walshadow.guc.problems import Change, Diagnostic, Entry, Fault, Problem, problem_at
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.writer import rewrite_line

# Finding the best hint costs up to a millisecond, and nobody reads this many.
_MAX_HINTS = 300
_NO_START = "; the server would not start"
_EXPLAIN = {
    "syntax": syntax.explain_syntax,
    "unknown-setting": refusals.explain_name,
    "extension-setting": libraries.explain_setting,
    **dict.fromkeys(("invalid-value", "out-of-range", "extension-value"), refusals.explain_value),
    **dict.fromkeys(("quoted-list", "library-name"), libraries.explain_list),
}
_ABOUT_THE_NAME = (
    *("unknown-setting", "read-only", "overridden", "no-effect"),
    *("extension-setting", "not-preloaded"),
)


def on_values(config: Config, state: State, *, every_bare_number: bool) -> dict[Problem, Fault]:
    """The model's own faults, explained, and the warnings about single values."""
    errors = _explained(syntax.one_fault_for_each_wide_file(state.faults, config), state)
    found = {_problem(fault, "error"): fault for fault in errors}
    warnings = _explained(state.warnings, state)
    warnings += lint.value_warnings(config, state, every_bare_number=every_bare_number)
    return found | {_problem(fault, "warning"): fault for fault in warnings}


def on_start(
    config: Config, entries: Sequence[Entry], state: State, *, every_bare_number: bool
) -> dict[Problem, Fault]:
    """Every error and warning of a start, by file and line."""
    is_whole = not config.partial and not config.undecided
    found = on_values(config, state, every_bare_number=every_bare_number)
    for fault in (
        *libraries.setting_warnings(entries, state, is_whole=is_whole),
        *lint.behaviour_warnings(config, state, is_whole=is_whole),
        *lint.file_warnings(config, entries, state),
    ):
        found[_problem(fault, "warning")] = fault
    rank = {config.shown(path): index for index, path in enumerate(config.files)}
    order = sorted(found, key=lambda each: (rank.get(each.file or "", len(rank)), each.line or 0))
    return {problem: found[problem] for problem in order}


def _explained(faults: list[Fault], state: State) -> list[Fault]:
    return [
        _EXPLAIN[fault.code](fault, state) if n < _MAX_HINTS and fault.code in _EXPLAIN else fault
        for n, fault in enumerate(dict.fromkeys(faults))
    ]


def _consequence(fault: Fault, severity: str) -> str:
    return fault.consequence or (_NO_START if severity == "error" else "")


def _problem(fault: Fault, severity: Literal["error", "warning"]) -> Problem:
    message = fault.message + _consequence(fault, severity)
    return problem_at(fault.entry, fault.code, message, fault.hint, severity)


def diagnose(problem: Problem, fault: Fault, config: Config) -> Diagnostic:
    entry, remedy = fault.entry, fault.remedy
    part: Literal["name", "value", "line"] = "name" if fault.code in _ABOUT_THE_NAME else "value"
    if fault.code == "syntax" or not entry.name:
        part = "line" if config.is_conf_line(entry) or not entry.name else "name"
    if remedy:
        remedy = remedy._replace(changes=tuple(_with_text(each, config) for each in remedy.changes))
    span = span_of(entry.text, part) if entry.text and config.is_conf_line(entry) else None
    consequence = _consequence(fault, problem.severity)
    return Diagnostic(problem, entry, part, span, remedy, consequence, fault.is_missing)


def _with_text(change: Change, config: Config) -> Change:
    entry, name, value, text = change
    if text is not None or entry.text is None or not config.is_conf_line(entry):
        return change
    if name is None:
        code = entry.text.lstrip(" \t")
        return change._replace(text=f"{entry.text.removesuffix(code)}#{code}")
    text = rewrite_line(entry.text, name, None if value == entry.value else value)
    return change._replace(text=text)
