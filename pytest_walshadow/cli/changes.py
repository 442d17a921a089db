"""The differences behind `walshadow-conf diff`, and how they are printed."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.inputs import Input, find_inputs
from pytest_walshadow.cli.describing import default_of, range_of
from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords, mask_problem, visible
from pytest_walshadow.output import print_json

_HEADINGS = {
    "refused": "Values now refused",
    "added": "Added",
    "removed": "Removed",
    "renamed": "Renamed (the old name still works)",
    "retyped": "Retyped",
    "default": "New default",
    "range": "New range",
    "context": "New context",
}


class Change(NamedTuple):
    """`old` and `new` describe what changed; `file` and `line` tell where a file sets it."""

    kind: str
    name: str
    old: str | None
    new: str | None
    hint: str | None = None
    file: str | None = None
    line: int | None = None


def changes(old: int, new: int) -> list[Change]:
    before, after = guc.catalog(old), guc.catalog(new)
    found = [
        Change("added", setting.name, None, f"{setting.type}, default {default_of(setting)}")
        for key, setting in after.settings.items()
        if key not in before.settings
    ]
    for key, was in before.settings.items():
        now = after.find(key)
        if now is None:
            hint = guc.check_value(key, "", version=new).problems[0].hint
            found.append(Change("removed", was.name, was.type, None, hint))
        elif now.name.lower() != key:
            found.append(Change("renamed", was.name, was.name, now.name))
        elif now.context != "internal":
            found += _differences(was, now)
    return _sorted(found)


def _differences(was: guc.Setting, now: guc.Setting) -> Iterator[Change]:
    aspects = {"default": default_of, "context": _context}
    aspects.update({"range": _range} if _type(was) == _type(now) else {"retyped": _type})
    for kind, describe in aspects.items():
        if describe(was) != describe(now):
            yield Change(kind, now.name, describe(was), describe(now))


def _type(setting: guc.Setting) -> str:
    return f"{setting.type} in {setting.unit}" if setting.unit else setting.type


def _range(setting: guc.Setting) -> str:
    return range_of(setting) or ""


def _context(setting: guc.Setting) -> str:
    return setting.context


def changes_for(path: str, old: int, new: int) -> list[Change]:
    """The changes to what a file sets, and the new defaults of what it leaves unset."""
    source = find_inputs([path])[0]
    entries = {guc.canonical_name(each.name, version=old): each for each in _entries(source, old)}
    found = list(_now_refused(entries, old, new))
    for change in changes(old, new):
        entry = entries.get(change.name.lower())
        if entry and change.kind != "default":
            found.append(change._replace(file=entry.file, line=entry.line))
        elif not entry and change.kind == "default" and not _is_derived(change.name, source):
            found.append(change)
    return _sorted(found)


def _is_derived(name: str, source: Input) -> bool:
    """Whether walshadow writes the setting itself, so that its default does not matter."""
    from pytest_walshadow.settings.owned import ownership

    return source.kind == "toml" and ownership(name.lower()) is not None


def _entries(source: Input, major: int) -> list[guc.Entry]:
    """What a file sets. One that cannot be read in full is refused, lest a change be missed."""
    if source.kind == "toml":
        from pytest_walshadow.check.shadow import read_tables

        tables = read_tables(source)
        faults = [problem for table in tables for problem in table.problems]
        entries = [
            guc.Entry(key, value or "", *origin)
            for table in tables
            for key, value, origin in table.entries
        ]
    else:
        result = source.evaluate(major)
        faults = [source.claim(p) for p in result.problems if p.code in ("syntax", "include")]
        entries = [
            entry if source.content is None else entry._replace(file=source.path)
            for entry in result.entries
        ]
    if errors := [fault for fault in faults if fault.severity == "error"]:
        raise WalshadowError("\n".join(visible(str(mask_problem(error))) for error in errors))
    return entries


def _now_refused(entries: Mapping[str, guc.Entry], old: int, new: int) -> Iterator[Change]:
    for key, entry in entries.items():
        if guc.catalog(new).find(key) and guc.check_value(key, entry.value, version=old).ok:
            for problem in guc.check_value(key, entry.value, version=new).problems:
                if problem.severity == "error":
                    message, hint = mask_passwords(problem.message), problem.hint
                    yield Change("refused", entry.name, None, message, hint, entry.file, entry.line)


def _sorted(found: list[Change]) -> list[Change]:
    kinds = list(_HEADINGS)
    return sorted(found, key=lambda change: (kinds.index(change.kind), change.name.lower()))


def print_changes(found: list[Change], old: int, new: int, style: str) -> None:
    if style == "json":
        print_json({"from": old, "to": new, "changes": [change._asdict() for change in found]})
        return
    releases = f"PostgreSQL {guc.catalog(old).release} to {guc.catalog(new).release}"
    print(releases if found else f"{releases}: nothing to list")
    width = max((len(change.name) for change in found), default=0)
    for kind, group in groupby(found, key=lambda change: change.kind):
        lines = [visible(f"  {change.name:<{width}}  {_detail(change)}") for change in group]
        print(f"\n{_HEADINGS[kind]}: {len(lines)}", *lines, sep="\n")


def _detail(change: Change) -> str:
    detail = " -> ".join(filter(None, (change.old, change.new)))
    detail += f"; {change.hint}" if change.hint else ""
    return f"{detail} ({change.file}:{change.line})" if change.file else detail
