"""What changes from one major to another, in general or for one configuration."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.explanation import default_of, range_of
from pytest_walshadow.check.shadow import read_tables
from pytest_walshadow.check.values import ProblemsError, evaluate_entries
from pytest_walshadow.guc.outcome import UNREADABLE
from pytest_walshadow.guc.problems import Diagnostic
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import mask_problem
from pytest_walshadow.settings.owned import ownership

HEADINGS = {
    "refused": "Values now refused",
    "added": "Added",
    "removed": "Removed",
    "refused-earlier": "Removed or refused already before",
    "renamed": "Renamed (the old name still works)",
    "retyped": "Retyped",
    "default": "New default",
    "range": "New range",
    "context": "New context",
}


class MajorChange(NamedTuple):
    """`old` and `new` describe what changed; `file` and `line` tell where a file sets it."""

    kind: str
    name: str
    old: str | None
    new: str | None
    hint: str | None = None
    file: str | None = None
    line: int | None = None


def changes_between(old: int, new: int) -> list[MajorChange]:
    """Every difference between two majors' catalogs."""
    before, after = guc.catalog(old), guc.catalog(new)
    found = [
        MajorChange("added", setting.name, None, f"{setting.type}, default {default_of(setting)}")
        for key, setting in after.settings.items()
        if key not in before.settings and key not in before.back_patched
    ]
    for key, was in before.settings.items():
        now = after.find(key)
        if now is None:
            # The model reports no problem for a setting that a newer minor of this major may add.
            for problem in guc.check_value(key, "", version=new).problems[:1]:
                found.append(MajorChange("removed", was.name, was.type, None, problem.hint))
        elif now.name.lower() != key:
            found.append(MajorChange("renamed", was.name, was.name, now.name))
        elif now.context != "internal":
            found += _differences(was, now)
    return _sorted(found)


def _differences(was: guc.Setting, now: guc.Setting) -> Iterator[MajorChange]:
    types = [f"{each.type} in {each.unit}" if each.unit else each.type for each in (was, now)]
    ranges = [range_of(each) or "" for each in (was, now)]
    aspects = {"default": [default_of(was), default_of(now)], "context": [was.context, now.context]}
    aspects |= {"range": ranges} if types[0] == types[1] else {"retyped": types}
    for kind, (old, new) in aspects.items():
        if old != new:
            yield MajorChange(kind, now.name, old, new)


def changes_for(configuration: Configuration, old: int, new: int) -> list[MajorChange]:
    """The changes to what a configuration sets, and the new defaults of what it leaves unset."""
    entries = {
        guc.canonical_name(entry.name, version=old): entry for entry in _entries(configuration, old)
    }
    found = list(_refusals(entries, old, new))
    for change in changes_between(old, new):
        entry = entries.get(change.name.lower())
        is_derived = configuration.kind == "toml" and ownership(change.name.lower())
        if entry and change.kind != "default":
            found.append(change._replace(file=entry.file, line=entry.line))
        elif not entry and change.kind == "default" and not is_derived:
            found.append(change)
    return _sorted(found)


def _entries(configuration: Configuration, major: int) -> list[guc.Entry]:
    """What a file sets. One that cannot be read in full is refused, so that nothing is missed."""
    if configuration.kind == "toml":
        tables = read_tables(configuration)
        problems = [problem for table in tables for problem in table.problems]
        entries = [
            guc.Entry(key, value or "", *origin)
            for table in tables
            for key, value, origin in table.entries
        ]
    else:
        result = configuration.evaluate(major)
        problems = [problem for problem in result.problems if problem.code in UNREADABLE]
        # A refused ALTER SYSTEM sets nothing, but is still something that the file asks for.
        asked = [each for each in result.config.alterations if isinstance(each, guc.Entry)]
        entries = [*asked, *result.entries]
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise ProblemsError("the configuration cannot be read in full:", errors)
    return entries


def _refusals(entries: Mapping[str, guc.Entry], old: int, new: int) -> Iterator[MajorChange]:
    """The lines that the new major refuses, apart from the settings that it has just removed."""
    for key, (name, value, file, line, _) in entries.items():
        was_known, is_known = (guc.catalog(major).find(key) for major in (old, new))
        if was_known and not is_known:
            continue
        for found in _errors(key, value, new):
            kind = "refused-earlier" if _errors(key, value, old) else "refused"
            safe = mask_problem(found.problem._replace(text=f"{name} = {value}"))
            message = safe.message.removesuffix(found.consequence)
            yield MajorChange(kind, name, None, message, safe.hint, file, line)


def _errors(key: str, value: str, major: int) -> list[Diagnostic]:
    result = evaluate_entries([guc.Entry(key, value)], Version(major))
    return [found for found in result.diagnostics if found.problem.severity == "error"]


def _sorted(found: list[MajorChange]) -> list[MajorChange]:
    kinds = list(HEADINGS)
    return sorted(found, key=lambda change: (kinds.index(change.kind), change.name.lower()))
