"""Reduce a table of settings, as `write` and `edit` are given one."""

from collections.abc import Iterator, Mapping

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.names import (
    DIRECTIVES,
    PLAIN_NAME,
    name_features,
    simpler_names,
)
from pytest_walshadow.conform.roles.texts import (
    PLAIN,
    cuts,
    simpler_texts,
    text_cause,
    text_without,
)
from pytest_walshadow.guc.text import fold
from pytest_walshadow.subjects.findings import Cause

Table = Mapping[str, str]

_FEW = 4


def is_ambiguous(names: list[str], catalog: guc.Catalog) -> bool:
    """Two keys for one setting may be merged or refused, and a directive may be meant as one."""
    keys = set(map(catalog.key, names))
    return len(keys) < len(names) or not keys.isdisjoint(DIRECTIVES)


def rendered(table: Table) -> str | None:
    """The plainest conf that sets a table; None if no file can carry it."""
    try:
        return guc.render(table)
    except guc.ConfError:
        return None


def simpler_tables(table: Table, catalog: guc.Catalog) -> Iterator[Table]:
    items = list(table.items())
    yield from (dict(items[:start] + items[end:]) for start, end in cuts(len(items)))
    if len(items) > _FEW:
        yield {f"a.b{number}": PLAIN for number in range(len(items))}
        return
    for index, (name, value) in enumerate(items):
        for item in _simpler_items(name, value, catalog):
            if item[0] == name or item[0] not in table:
                yield dict([*items[:index], item, *items[index + 1 :]])


def _simpler_items(name: str, value: str, catalog: guc.Catalog) -> Iterator[tuple[str, str]]:
    yield PLAIN_NAME, PLAIN
    yield name, PLAIN
    for other in simpler_names(name, catalog):
        yield other, value
        if (setting := catalog.find(other)) and fold(other) != fold(name):
            yield other, setting.default or PLAIN
    yield from ((name, text) for text in simpler_texts(value))


def table_cause(table: Table, catalog: guc.Catalog) -> Cause:
    if len(table) > _FEW:
        return Cause(frozenset({"many-settings"}))
    features = set() if len(table) == 1 else {"several-settings" if table else "no-settings"}
    qualifier = ""
    for name, value in table.items():
        features |= name_features(name, catalog)
        setting = catalog.find(name)
        if setting is None or setting.type == "string":
            cause = text_cause(value)
            features |= cause.features
            qualifier = qualifier or cause.qualifier
    return Cause(frozenset(features), qualifier)


def table_without(table: Table, smallest: Table, catalog: guc.Catalog) -> Table:
    if len(smallest) != 1:
        return dict(list(table.items())[: len(smallest) - 1]) if smallest else table
    [(culprit, text)] = smallest.items()
    blamed = name_features(culprit, catalog)
    rest = {}
    for name, value in table.items():
        if blamed and not blamed <= name_features(name, catalog):
            rest[name] = value
        elif text != PLAIN:
            rest[name] = text_without(value, text)
    return rest
