"""The rules of a [shadow] table: for each entry by itself, then for the conf that they make."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.reader import MAX_STATEMENT_BYTES
from pytest_walshadow.guc.text import encode, excerpt, fold
from pytest_walshadow.majors import require_supported
from pytest_walshadow.settings import owned
from pytest_walshadow.settings.layout import LAYOUT, Floor, Layout
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.settings.table import Table, TableEntry, why_uncarriable

POLICIES = ("strict", "postgres")

_NEED_A_UNIT = frozenset({"shared_buffers", "max_wal_size", "min_wal_size", "checkpoint_timeout"})
# These describe how a conf is spelled, and this conf is spelled by the materializer.
_ABOUT_SPELLING = frozenset({"escape", "overridden"})
_RESERVED = ("superuser_reserved_connections", "reserved_connections")
_WORKERS = ("autovacuum_max_workers", "autovacuum_worker_slots")


AllowUnknown = bool | Collection[str] | Callable[[str], bool]


class TableRules:
    """What a table is judged by."""

    def __init__(
        self, version: int, policy: str, allowed: AllowUnknown, traits: guc.Traits | None = None
    ) -> None:
        if policy not in POLICIES:
            raise SetupError(f"there is no policy {policy!r}; choose from {', '.join(POLICIES)}")
        self.version, self.policy, self.traits = require_supported(version), policy, traits
        self.allow_unknown = _as_test(allowed)

    def name_of(self, key: str) -> str:
        """The one name that all spellings of a setting share."""
        return guc.canonical_name(key, version=self.version)

    def lets_through(self, name: str) -> bool:
        """Whether `name` is unknown to the major, yet allowed, so that only a server can judge."""
        is_unknown = "." not in name and not guc.catalog(self.version).find(name)
        return is_unknown and self.allow_unknown(name)

    def check_value(self, name: str, value: str) -> guc.Verdict:
        return guc.check_value(name, value, version=self.version, traits=self.traits)

    def refusal(self, entry: TableEntry) -> guc.Problem | None:
        """Why the entry can have no line in the conf."""
        key, value, origin = entry
        if owner := ownership(self.name_of(key)):
            return origin.error("owned", key, *owner)
        if why_uncarriable(key) or not guc.is_valid_name(key):
            message = f"{excerpt(key)} as a name would be a syntax error in postgresql.conf"
            hint = "a name is one word, or two joined by a dot: letters, then digits or _ too"
            return origin.error("name", key, message, hint)
        if reason := why_uncarriable(value or ""):
            return origin.error("invalid-value", key, reason, "remove that character")
        if len(encode(f"{key} = {guc.quote(value or '')}")) > MAX_STATEMENT_BYTES:
            message = f"its line in the conf would pass the limit of {MAX_STATEMENT_BYTES >> 20} MB"
            return origin.error("limit", key, message, "shorten it")
        return None

    def under_policy(self, problem: guc.Problem, name: str) -> guc.Problem | None:
        """One of the model's problems, with the policy's severity; None if the policy drops it."""
        if problem.code == "bare-number":
            if self.policy == "postgres":
                return None
            if name in _NEED_A_UNIT:
                message = f"the strict policy needs a unit here: {problem.message}"
                return problem._replace(severity="error", message=message)
        return None if problem.code in _ABOUT_SPELLING else problem


def _as_test(allowed: AllowUnknown) -> Callable[[str], bool]:
    if callable(allowed):
        return allowed
    if allowed is True:
        return bool  # true of every name
    names = [allowed] if isinstance(allowed, str) else allowed or ()
    return frozenset(map(fold, names)).__contains__


def merge(
    beneath: Mapping[str, TableEntry], tables: Iterable[Table], rules: TableRules
) -> tuple[dict[str, TableEntry], list[guc.Problem]]:
    """The entry that wins for each setting, and the faults that show in single entries."""
    winners = dict(beneath)
    problems: list[guc.Problem] = []
    for table in tables:
        problems += table.problems
        seen: dict[str, TableEntry] = {}
        for entry in table.entries:
            if refusal := rules.refusal(entry):
                problems.append(refusal)
                continue
            name = rules.name_of(entry.key)
            if rules.policy == "strict" and (lower := fold(entry.key)) != entry.key:
                message = "the strict policy takes lower-case names only; PostgreSQL would fold it"
                hint = f'did you mean "{lower}"?'
                problems.append(entry.origin.error("upper-case", entry.key, message, hint))
            replaced = winners.pop(name, None)
            if seen.setdefault(name, entry) is not entry:
                problems.append(_duplicate(name, seen[name], entry))
            elif replaced and replaced is not beneath.get(name):
                problems += _overridden_errors(replaced, entry, rules)
            if entry.value is not None:
                winners[name] = entry
    return winners, problems


def _duplicate(name: str, first: TableEntry, second: TableEntry) -> guc.Problem:
    where = f" on line {first.origin.line}" if first.origin.line else ""
    message = f'"{first.key}"{where} sets {name} too, and PostgreSQL would drop one of the values'
    return second.origin.error("duplicate", second.key, message, "keep one of them")


def _overridden_errors(
    replaced: TableEntry, winner: TableEntry, rules: TableRules
) -> Iterator[guc.Problem]:
    """A replaced value stops nothing today, but would once its replacement is removed."""
    if not guc.catalog(rules.version).find(replaced.key):
        return
    for problem in rules.check_value(replaced.key, replaced.value or "").problems:
        if problem.severity == "error":
            message = f"{problem.message}; it passes only because {winner.origin} replaces it"
            yield replaced.origin.warning("overridden", replaced.key, message, problem.hint)


def evaluate(entries: Mapping[str, TableEntry], layout: Layout, rules: TableRules) -> guc.Result:
    """A start with the conf that these make, less the names that only a fork may know."""
    known = sorted(name for name in entries if not rules.lets_through(name))
    values = {name: entries[name].value or "" for name in known}
    for section in owned.sections(layout).values():
        values.update(section)
    return guc.evaluate(guc.render(values), version=rules.version, traits=rules.traits)


def judge(
    entries: Mapping[str, TableEntry], layout: Layout, rules: TableRules
) -> tuple[list[guc.Problem], dict[str, str]]:
    """The problems of the conf that these make, and why some of the entries stay undecided."""
    unknown = [name for name in entries if rules.lets_through(name)]
    result = evaluate(entries, layout, rules)
    name_on = {entry.line: entry.name for entry in result.entries}
    problems = list(_standby_warnings(entries))
    for found in result.problems:
        name = name_on.get(found.line or 0, found.name or "")
        if name not in entries:
            if found.severity == "error":
                problems.append(LAYOUT.relocate(found, name))
        elif problem := rules.under_policy(found, name):
            problems.append(entries[name].origin.relocate(problem, entries[name].key))
    undecided = {name: why for name, why in result.reasons.items() if not ownership(name)}
    why_unknown = "PostgreSQL has no such setting, but a fork may"
    return problems, undecided | dict.fromkeys(unknown, why_unknown)


def _standby_warnings(entries: Mapping[str, TableEntry]) -> Iterator[guc.Problem]:
    entry = entries.get("default_transaction_isolation")
    if entry and fold(entry.value or "") == "serializable":
        message = "a hot standby starts with this, but refuses every serializable transaction"
        yield entry.origin.warning("standby", entry.key, message, 'use "repeatable read"')


def most_permissive_layout(entries: Mapping[str, TableEntry], rules: TableRules) -> Layout:
    """A layout with which the entries can start, if they can with any.

    Two rules involve the floor: connections must exceed the reserved ones, and all processes
    together have a ceiling. The least floor that meets the first is the best for the second.
    """
    reserved = sum(_count(name, entries, rules) for name in _RESERVED)
    return Layout(floor=Floor(reserved + 1, max_worker_processes=0, max_wal_senders=0))


def judge_without_layout(
    entries: Mapping[str, TableEntry], rules: TableRules
) -> tuple[list[guc.Problem], dict[str, str]]:
    """As `judge`, before the floor is known: only what fails with every floor is refused."""
    problems, undecided = judge(entries, most_permissive_layout(entries, rules), rules)
    given = [name for name in (*_RESERVED, *_WORKERS) if name in entries]
    for index, problem in enumerate(problems):
        if problem.file == LAYOUT.file and given:
            largest = entries[max(given, key=lambda name: _count(name, entries, rules))]
            message = f"no floor leaves room for so many: {problem.message}"
            problems[index] = largest.origin.error(problem.code, largest.key, message, "lower it")
    return problems, undecided


def _count(name: str, entries: Mapping[str, TableEntry], rules: TableRules) -> int:
    given = name in entries and rules.check_value(name, entries[name].value or "").setting
    setting = guc.catalog(rules.version).find(name)
    return int(given or (setting and setting.default) or 0)
