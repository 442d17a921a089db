"""Values for a built-in setting: the spellings of its type, and its own edges."""

import re
import string
from collections.abc import Iterator
from functools import cache

from pytest_walshadow import guc
from pytest_walshadow.conform.causes import PLAIN, TYPICAL
from pytest_walshadow.strategies import vocabulary

NONSENSE = "x y"

_WORDS = vocabulary.BOOLEAN_WORDS
_PREFIXES = [word[:end] for word in _WORDS for end in range(len(word), 0, -1)]
_FRACTIONS = (
    "0 1 0.5 .5 1. +.5 5e-1 00.5 0x1 0x.8 0X1p-1 0.12345678 0_0 0,5 ٠ 1e400 1e-400 inf nan x"
)
_UNITS = [unit for family in vocabulary.UNITS.values() for unit in family]

_LABELS = {
    "empty": r"\A\Z",
    "nul": r"\0",
    "non-ascii": r"[^\0-\x7f]",
    "leading-blank": r"\A\s",
    "trailing-blank": r"\s\Z",
    "underscore": r"\A[0-9]+_",
    "stray-dot": r"\A[+-]?[0-9]*\.[0-9]*\.",
    "hex-fraction": r"(?i)\A[+-]?0x[0-9a-f]*[.p]",
    "hex-upper-case": r"\A[+-]?0X",
    "hex": r"\A[+-]?0x",
    "leading-zero": r"\A[+-]?0[0-9]",
    "huge-exponent": r"(?i)\A[0-9.]+e\+?[0-9]{3}",
    "tiny-exponent": r"(?i)\A[0-9.]+e-[0-9]{3}",
    "trailing-dot": r"\A[+-]?[0-9]+\.(?![0-9.])",
    "exponent": r"(?i)\A[+-]?[0-9.]+e",
    "leading-dot": r"\A[+-]?\.",
    "fraction-with-unit": r"\A[+-]?[0-9]+\.[0-9]+\s*[A-Za-z]+\Z",
    "fraction": r"\A[+-]?[0-9]+\.[0-9]+\Z",
    "sign": r"\A[+-]",
    "blank-before-unit": r"\A[0-9]+\s",
    "unit": rf"\A[+-]?[0-9.][0-9.ex]*\s*({'|'.join(_UNITS)})\Z",
    "unknown-unit": r"\A[0-9]+[A-Za-z]",
    "number": r"\A[0-9]+\Z",
    "not-finite": r"(?i)\A(inf|nan)",
}


@cache
def of_type(kind: str) -> tuple[str, ...]:
    """For the typical setting of a kind, the spellings that need no unit."""
    blanks = vocabulary.BLANKS
    if kind in ("bool", "enum"):
        words = (*_PREFIXES, *map(str.upper, _WORDS), "1", "0", *vocabulary.BOOLEANS.doubtful)
        return (*words, *(f"{blank}on" for blank in blanks))
    if kind in ("string", ""):
        return (PLAIN, "", " x ", "x'x", "x\\x", "x\nx", "é", "x\0x", "x" * 2000) if kind else ()
    classes = (*vocabulary.NUMBERS.values(), *vocabulary.NEAR_NUMBERS.values())
    numbers = _FRACTIONS.split() if kind == "real" else [n for each in classes for n in each]
    padded = (text for blank in blanks for text in (blank + numbers[0], numbers[0] + blank))
    return (*numbers, "", *padded, "100MB", "100s")


def family_of(setting: guc.Setting) -> vocabulary.Family:
    return "memory" if (setting.unit or "").endswith("B") else "time"


def quantities(setting: guc.Setting) -> Iterator[str]:
    """An amount near its default in each unit, and in one spelling of each class, valid or not."""
    if not setting.unit:
        return
    family = family_of(setting)
    sizes, base = vocabulary.UNITS[family], setting.unit.lstrip(string.digits)
    amount = 2 * max(int(float(setting.default or 0)), int(setting.min or 0), 50)
    amount *= int(setting.unit.removesuffix(base) or 1) * sizes[base]
    yield from (f"{max(amount // size, 1)}{unit}" for unit, size in sizes.items())
    unit = max((unit for unit in sizes if sizes[unit] <= amount), key=sizes.__getitem__)
    n = amount // sizes[unit]
    numbers = [f"{n} ", f" {n}", f"{n}.5", f"{n}e0", f"{n:#x} ", f"0{n:o}", f"+{n}", f"-{n}"]
    numbers += [f"{n}.2.3", f"{n},5", f"{n}_0", f"x{n}", "٣", "", "9" * 20]
    yield from (number + unit for number in numbers)
    yield from (f"{n}{unit}{end}" for end in ("\n", "x", ";", f" {n}{unit}"))
    other = "s" if family == "memory" else "MB"
    yield from (f"{n}{wrong}" for wrong in (*vocabulary.WRONG_UNITS[family][:10], other))


def of_grammar(name: str) -> Iterator[str]:
    """For a setting with a check hook, by lower-case name."""
    if members := vocabulary.LIST_MEMBERS.get(name):
        first, second = members.likely[:2]
        yield from (*members.likely, *members.doubtful, f"{first}, {second}", first.upper())
        yield from (fault.format(first) for fault in vocabulary.LIST_FAULTS)
    for values in vocabulary.SETTING_VALUES.get(name, ()):
        yield from values


def of_setting(setting: guc.Setting) -> dict[str, str]:
    """Its edges, each with a label that means the same for any other setting."""
    edges = {} if setting.default is None else {setting.default: "default"}
    if setting.context == "internal":
        return edges
    if setting.min is not None and setting.max is not None:
        step = 1 if setting.type == "integer" else max(1.0, setting.max / 2)
        ends = (setting.min, setting.max, setting.min - step, setting.max + step)
        for number, name in zip(ends, ("minimum", "maximum", "too-low", "too-high"), strict=True):
            edges.setdefault(str(number), name)
        within = (setting.min + min(setting.max, setting.min + 200)) // 2 + 1
        edges.setdefault(str(within), "within")
        if setting.unit:  # a tool's table may have the wrong one
            unit = setting.unit.lstrip(string.digits)
            edges[f"{int(within) * int(setting.unit.removesuffix(unit) or 1)}{unit}"] = "unit"
    for spelling in setting.spellings:
        edges.setdefault(spelling, "member" if spelling in setting.values else "hidden-member")
    if setting.type == "enum":
        # The default is sure to start. A tool may look up Boolean words in another way.
        members = filter(None, (setting.default, *setting.values))
        member = min(members, key=_WORDS.__contains__)
        edges.setdefault(member.swapcase(), "member-case")
        if member not in _WORDS:
            edges.setdefault(member[:-1], "prefix")
    if setting.type in ("enum", "string") or setting.name in TYPICAL.values():
        edges.setdefault(NONSENSE, "nonsense")
    if setting.type == "string":
        edges |= {text: "nonsense" for text in ('"', "", "x" * 70) if text not in edges}
    if setting.type == "bool":
        edges.setdefault("on" if setting.default == "off" else "off", "opposite")
    return edges


def labels(value: str, setting: guc.Setting) -> list[str]:
    """The kinds of spelling that a value uses, the most telling first."""
    if edge := of_setting(setting).get(value):
        return [edge]
    if setting.type in ("bool", "enum") and value.isalpha():
        if value not in _PREFIXES:
            return ["upper-case" if value != value.lower() else "word"]
        return ["boolean" if value in _WORDS else "prefix"]
    forms = (value, value.strip(), value.strip().lstrip("+-"))
    found = (
        name for form in forms for name, pattern in _LABELS.items() if re.search(pattern, form)
    )
    return list(dict.fromkeys(found)) or ["text"]
