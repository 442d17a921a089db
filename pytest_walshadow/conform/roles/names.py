"""Reduce a setting's name to the one form that stands for its cause, and name that form."""

import re
from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.texts import cuts, kind, length_feature, stand_ins
from pytest_walshadow.guc.text import fold

PLAIN_NAMES = ("a.b", "a.c")
PLAIN_NAME = PLAIN_NAMES[0]
DIRECTIVES = ("include", "include_if_exists", "include_dir")

# Settings that every major has, each with no rule but that of its type.
TYPICAL = {
    "string": "log_line_prefix",
    "bool": "enable_sort",
    "enum": "constraint_exclusion",
    "integer": "geqo_pool_size",
    "real": "cursor_tuple_fraction",
    "memory": "work_mem",
    "blocks": "effective_cache_size",
    "time": "statement_timeout",
    "real-time": "vacuum_cost_delay",
}

# Whoever takes this for a name checks no name at all.
_NO_NAME = "a^.b"
_LONG = 24


def typical_of(setting: guc.Setting) -> str:
    if not setting.unit:
        return TYPICAL[setting.type]
    if setting.unit.endswith("B"):
        return TYPICAL["blocks" if setting.unit[0].isdigit() else "memory"]
    return TYPICAL["real-time" if setting.type == "real" else "time"]


def simpler_names(name: str, catalog: guc.Catalog) -> Iterator[str]:
    if name in PLAIN_NAMES:
        yield from PLAIN_NAMES[: PLAIN_NAMES.index(name)]
        return
    yield from PLAIN_NAMES
    if fold(name) != name:
        yield from ("A.b", fold(name))
    if setting := catalog.find(name):
        for typical in (TYPICAL["string"], typical_of(setting)):
            if fold(name) == typical:
                return
            yield typical if fold(name) == name else typical.upper()
        return
    if name == _NO_NAME:
        return
    if not guc.is_valid_name(name):
        yield _NO_NAME
    yield from (name[:start] + name[end:] for start, end in cuts(len(name)))
    for char in dict.fromkeys(name):
        if char not in "a.":
            yield from (name.replace(char, other) for other in "a" + stand_ins(char))


def name_features(name: str, catalog: guc.Catalog) -> set[str]:
    return {f"name-{feature}" for feature in _features(name, catalog)}


def _features(name: str, catalog: guc.Catalog) -> set[str]:
    if name in PLAIN_NAMES:
        return set()
    if catalog.find(name):
        return {fold(name)} | ({"upper-case"} if fold(name) != name else set())
    features = {kind(char) for char in name} - {"letter", "dot"}
    if len(name) > _LONG:
        return features | {length_feature(name)}
    features.update(re.findall("[b-z][a-z]{3,}", name))
    if name.count(".") > 1:
        features.add("dots")
    if "" in name.split("."):
        features.add("empty-part")
    if re.search(r"(^|\.)[0-9]", name):
        features.add("digit-first")
    return features or {"custom" if "." in name else "unknown"}
