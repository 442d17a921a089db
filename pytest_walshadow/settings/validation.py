"""Lay tables over one another, and judge the outcome as the server would."""

from collections.abc import Iterable, Iterator, Mapping

from pytest_walshadow import guc
from pytest_walshadow.guc.text import fold
from pytest_walshadow.settings import owned
from pytest_walshadow.settings.entries import Entry, Table
from pytest_walshadow.settings.layout import Floor, Layout
from pytest_walshadow.settings.layout_rules import LAYOUT
from pytest_walshadow.settings.rules import Rules

_RESERVED = ("superuser_reserved_connections", "reserved_connections")
_WORKERS = ("autovacuum_max_workers", "autovacuum_worker_slots")


def merge(
    beneath: Mapping[str, Entry], tables: Iterable[Table], rules: Rules
) -> tuple[dict[str, Entry], list[guc.Problem]]:
    """The entry that wins for each setting, and the faults that show in single entries."""
    winners = dict(beneath)
    problems: list[guc.Problem] = []
    for table in tables:
        problems += table.problems
        seen: dict[str, Entry] = {}
        for entry in table.entries:
            if barred := rules.barred(entry):
                problems.append(barred)
                continue
            name = rules.name_of(entry.key)
            problems += rules.spelling_problems(entry)
            replaced = winners.pop(name, None)
            if seen.setdefault(name, entry) is not entry:
                problems.append(_duplicate(name, seen[name], entry))
            elif replaced and replaced is not beneath.get(name):
                problems += _hidden_faults(replaced, entry, rules)
            if entry.value is not None:
                winners[name] = entry
    return winners, problems


def _duplicate(name: str, first: Entry, second: Entry) -> guc.Problem:
    where = f" on line {first.origin.line}" if first.origin.line else ""
    message = f'"{first.key}"{where} sets {name} too, and PostgreSQL would drop one of the values'
    return second.origin.error("duplicate", second.key, message, "keep one of them")


def _hidden_faults(replaced: Entry, winner: Entry, rules: Rules) -> Iterator[guc.Problem]:
    """A replaced value stops nothing today, but would once its replacement is removed."""
    if not guc.catalog(rules.version).find(replaced.key):
        return
    for problem in rules.check_value(replaced.key, replaced.value or "").problems:
        if problem.severity == "error":
            message = f"{problem.message}; it passes only because {winner.origin} replaces it"
            yield replaced.origin.warning("overridden", replaced.key, message, problem.hint)


def judge(
    entries: Mapping[str, Entry], layout: Layout, rules: Rules
) -> tuple[list[guc.Problem], dict[str, str]]:
    """The problems of the conf that these make, and why some of the entries stay undecided."""
    unknown = [name for name in entries if rules.lets_through(name)]
    values = {name: entries[name].value or "" for name in sorted(entries.keys() - unknown)}
    for section in owned.sections(layout).values():
        values.update(section)
    result = guc.evaluate(guc.render(values), version=rules.version, traits=rules.traits)
    name_on = {entry.line: entry.name for entry in result.entries}
    problems = list(_standby_surprises(entries))
    for found in result.problems:
        name = name_on.get(found.line or 0, found.name or "")
        if name not in entries:
            if found.severity == "error":
                problems.append(LAYOUT.adopt(found, name))
        elif problem := rules.under_policy(found, name):
            problems.append(entries[name].origin.adopt(problem, entries[name].key))
    undecided = {name: why for name, why in result.reasons.items() if not owned.ownership(name)}
    why_unknown = "PostgreSQL has no such setting, but a fork may"
    return problems, undecided | dict.fromkeys(unknown, why_unknown)


def _standby_surprises(entries: Mapping[str, Entry]) -> Iterator[guc.Problem]:
    entry = entries.get("default_transaction_isolation")
    if entry and fold(entry.value or "") == "serializable":
        message = "a hot standby starts with this, but refuses every serializable transaction"
        yield entry.origin.warning("standby", entry.key, message, 'use "repeatable read"')


def kindest_layout(entries: Mapping[str, Entry], rules: Rules) -> Layout:
    """A layout with which the entries can start, if they can with any.

    Two rules involve the floor: connections must exceed the reserved ones, and all processes
    together have a ceiling. The least floor that meets the first is the best for the second.
    """
    reserved = sum(_count(name, entries, rules) for name in _RESERVED)
    return Layout(floor=Floor(reserved + 1, max_worker_processes=0, max_wal_senders=0))


def judge_alone(
    entries: Mapping[str, Entry], rules: Rules
) -> tuple[list[guc.Problem], dict[str, str]]:
    """As `judge`, before the floor is known: only what no floor could mend is refused."""
    problems, undecided = judge(entries, kindest_layout(entries, rules), rules)
    given = [name for name in (*_RESERVED, *_WORKERS) if name in entries]
    for index, problem in enumerate(problems):
        if problem.file == LAYOUT.file and given:
            culprit = entries[max(given, key=lambda name: _count(name, entries, rules))]
            message = f"no floor leaves room for so many: {problem.message}"
            problems[index] = culprit.origin.error(problem.code, culprit.key, message, "lower it")
    return problems, undecided


def _count(name: str, entries: Mapping[str, Entry], rules: Rules) -> int:
    given = name in entries and rules.check_value(name, entries[name].value or "").setting
    setting = guc.catalog(rules.version).find(name)
    return int(given or (setting and setting.default) or 0)
