"""Reduce a text, a name or a table to the one form that stands for its cause, and name that form.

`x` is the filler: no rule treats it specially. A text is padded with it wherever it still fails,
so a side without padding shows that the position matters. A character is replaced only by a rare
one of its class: if that fails too, the whole class fails, and it is one cause.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from pytest_walshadow import guc
from pytest_walshadow.conform.findings import Cause
from pytest_walshadow.conform.shrinking import cuts
from pytest_walshadow.guc.text import encode, fold
from pytest_walshadow.strategies import vocabulary

Table = Mapping[str, str]

PLAIN = vocabulary.FILLER
PLAIN_NAMES = ("a.b", "a.c")
PLAIN_NAME = PLAIN_NAMES[0]
TYPICAL = vocabulary.TYPICAL_SETTINGS

_LONG = 32
_LONG_NAME = 24
_FEW_SETTINGS = 4
_MAX_CLASSES = 40
# A tool that takes this for a name checks no name at all.
_NO_NAME = "a^.b"
_NAME_WITH_DIGIT = "a1.a"
_OWN_CLASS = {
    "\0": "nul",
    "\t": "tab",
    "\n": "newline",
    "\r": "carriage-return",
    " ": "space",
    "'": "quote",
    "\\": "backslash",
}
_NAMES = {
    **_OWN_CLASS,
    "\x01": "control",
    "\v": "white-space",
    "^": "punctuation",
    '"': "double-quote",
    ".": "dot",
    "-": "minus",
    "/": "slash",
    "_": "underscore",
    "#": "hash",
    "é": "non-ascii",
}
_CATEGORIES = {
    "C": "invisible",
    "M": "combining-mark",
    "N": "unicode-digit",
    "Z": "unicode-space",
    "P": "unicode-symbol",
    "S": "unicode-symbol",
    "L": "unicode-letter",
}


# Texts


@cache
def kind(char: str) -> str:
    if char in _NAMES:
        return _NAMES[char]
    if "\udc80" <= char <= "\udcff":
        return "non-utf8"
    if not char.isascii():
        category = unicodedata.category(char)[0]
        return "astral" if char > "\uffff" and category != "C" else _CATEGORIES[category]
    if char.isalnum():
        return "digit" if char.isdigit() else "upper-case" if char.isupper() else "letter"
    name = unicodedata.name(char, f"control {ord(char):02x}")
    return name.lower().removesuffix(" sign").replace(" ", "-")


@cache
def stand_ins(char: str, at_edge: bool = False) -> str:
    """The characters that may stand for this one, the most general first."""
    if char in _OWN_CLASS:
        return "\v" if at_edge and char.isspace() else ""
    if not char.isascii():
        candidates = "é" + "\v" * char.isspace() + "日" * (char > "\xff")
    elif char.isalnum():
        candidates = "1" if char.isdigit() else "X" if char.isupper() else ""
    else:
        candidates = "^" if char.isprintable() else "\x01" + "\v" * char.isspace()
    return candidates.partition(char)[0]


def simpler_texts(text: str) -> Iterator[str]:
    if text != PLAIN:
        yield PLAIN
        yield from _simpler_long(text) if len(text) > _LONG else _simpler_short(text)


def _simpler_long(text: str) -> Iterator[str]:
    yield PLAIN * len(encode(text))
    yield from (text[:start] + text[end:] for start, end in cuts(len(text)))
    for start, end in cuts(len(text)):  # where an offset matters, no part can be cut
        yield text[:start] + PLAIN * len(encode(text[start:end])) + text[end:]
    for char in sorted(set(text) - {PLAIN})[:_MAX_CLASSES]:
        yield from (text.replace(char, other) for other in PLAIN + stand_ins(char))


def _simpler_short(text: str) -> Iterator[str]:
    core = text.strip(PLAIN)
    if not core:
        yield from (text[:length] for length in range(2, len(text)))
        return
    left, right = text[: text.index(core)], text[text.index(core) + len(core) :]
    for pads in (
        (PLAIN, PLAIN),
        (PLAIN, right),
        (left, PLAIN),
        (left[1:], right),
        (left, right[1:]),
    ):
        if all(new or not old for new, old in zip(pads, (left, right), strict=True)):
            yield pads[0] + core + pads[1]
    yield from (left + core[:start] + core[end:] + right for start, end in cuts(len(core)))
    yield PLAIN * len(encode(text))
    for char in dict.fromkeys(core.replace(PLAIN, "")):
        for other in PLAIN + stand_ins(char, not (left and right)):
            yield text.replace(char, other)
    for index, char in enumerate(core):
        if char != PLAIN and core.count(char) > 1:
            yield left + core[:index] + PLAIN + core[index + 1 :] + right


def length_feature(text: str) -> str:
    return f"length-{1 << len(encode(text)).bit_length() - 1}"


@lru_cache(maxsize=4096)
def text_cause(text: str) -> Cause:
    core = text.strip(PLAIN)
    if not text:
        return Cause(frozenset({"empty"}))
    counts = Counter(map(kind, core.replace(PLAIN, "")))
    if len(text) > _LONG or (not core and text != PLAIN):
        return Cause(frozenset({*counts, length_feature(text)}))
    if re.fullmatch("[A-Za-z]{2,}", core):
        features = {
            "boolean" if core.lower() in vocabulary.BOOLEAN_WORDS else f"word-{core.lower()}"
        }
    else:
        plural = {name for name in counts if counts[name] > 1} - {"letter", "digit", "upper-case"}
        features = {f"{name}-twice" if name in plural else name for name in counts}
    if re.match("0[0-9]", text):
        features.add("leading-zero")
    return Cause(frozenset(features), _position(text))


def _position(text: str) -> str:
    padding = text.startswith(PLAIN), text.endswith(PLAIN)
    return {(False, False): "whole", (False, True): "first", (True, False): "last"}.get(padding, "")


# Names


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
        if re.search("[0-9]", name):
            yield _NAME_WITH_DIGIT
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


@lru_cache(maxsize=4096)
def name_features(name: str, catalog: guc.Catalog) -> frozenset[str]:
    return frozenset(f"name-{feature}" for feature in _features(name, catalog))


def _features(name: str, catalog: guc.Catalog) -> set[str]:
    if name in PLAIN_NAMES:
        return set()
    if catalog.find(name):
        return {fold(name)} | ({"upper-case"} if fold(name) != name else set())
    features = {kind(char) for char in name} - {"letter", "dot"}
    if len(name) > _LONG_NAME:
        return features | {length_feature(name)}
    features.update(re.findall("[b-z][a-z]{3,}", fold(name)))
    if name.count(".") > 1:
        features.add("dots")
    if "" in name.split("."):
        features.add("empty-part")
    if re.search(r"(^|\.)[0-9]", name):
        features.add("digit-first")
    return features or {"custom" if "." in name else "unknown"}


# Tables


def simpler_tables(table: Table, catalog: guc.Catalog) -> Iterator[Table]:
    items = list(table.items())
    yield from (dict(items[:start] + items[end:]) for start, end in cuts(len(items)))
    if len(items) > _FEW_SETTINGS:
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
    features = set() if len(table) == 1 else {"several-settings" if table else "no-settings"}
    if len(table) > _FEW_SETTINGS:
        features.add("many-settings")
    qualifier = ""
    for name, value in table.items():
        features |= name_features(name, catalog)
        setting = catalog.find(name)
        if setting is None or setting.type == "string":
            cause = text_cause(value)
            features |= cause.features
            qualifier = qualifier or cause.qualifier
    return Cause(frozenset(features), qualifier)
