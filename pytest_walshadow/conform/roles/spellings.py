"""Values for `check`: the spellings of each type, and the edges of each setting."""

import itertools
import re
import string
from collections.abc import Iterator
from functools import cache

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.names import TYPICAL
from pytest_walshadow.conform.roles.texts import PLAIN
from pytest_walshadow.majors import MAJORS

NONSENSE = "x y"

_WORDS = ("on", "off", "true", "false", "yes", "no")
_PREFIXES = [word[:end] for word in _WORDS for end in range(len(word), 0, -1)]
_BOOLEANS = [*_PREFIXES, *map(str.upper, _WORDS), "1", "0", "01", "2", "onx", "enabled", "", "on "]
_NUMBERS = """
    100 +100 -0 0100 0109 0x100 0X100 0x1G 0o100 100. 100.4 100.5 101.5 99.6 .5 +.5 1e2 1E2 1e+2
    1000e-1 1.e2 1e 0x1.9p6 0x1p7 1_00 1,000 1.2.3 ١٠٠ 1e400 1e-400 inf nan 4294967396 x 100x
"""
_FRACTIONS = (
    "0 1 0.5 .5 1. +.5 5e-1 00.5 0x1 0x.8 0X1p-1 0.12345678 0_0 0,5 ٠ 1e400 1e-400 inf nan x"
)
_AMOUNTS = ("1", "3", "100", "70000", "0.7", "1.3", "0.0013", "0x40 ", "0100", "1e2", "-1")
_MEMORY = ("B", "kB", "MB", "GB", "TB")
_TIME = ("us", "ms", "s", "min", "h", "d")
_NO_UNITS = ("KB", "kb", "mb", "M", "MiB", "PB", "S", "m", "sec", "MBx", "h30min")
_BLANKS = (" ", "\t", "\n", "\xa0")

_LABELS = {
    "empty": r"\A\Z",
    "nul": r"\0",
    "non-ascii": r"[^\0-\x7f]",
    "leading-blank": r"\A\s",
    "trailing-blank": r"\s\Z",
    "underscore": r"\A[0-9]+_",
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
    "unit": rf"\A[+-]?[0-9.][0-9.ex]*\s*({'|'.join(_MEMORY + _TIME)})\Z",
    "unknown-unit": r"\A[0-9]+[A-Za-z]",
    "number": r"\A[0-9]+\Z",
    "not-finite": r"(?i)\A(inf|nan)",
}


@cache
def of_type(kind: str) -> tuple[str, ...]:
    if kind in ("bool", "enum"):
        return (*_BOOLEANS, *(f"{blank}on" for blank in _BLANKS))
    if kind in ("string", ""):
        return (PLAIN, "", " x ", "x'x", "x\\x", "x\nx", "é", "x\0x", "x" * 2000) if kind else ()
    numbers = _FRACTIONS.split() if kind == "real" else _NUMBERS.split()
    texts = [*numbers, "", *(text for b in _BLANKS for text in (b + numbers[0], numbers[0] + b))]
    units = _MEMORY if kind in ("memory", "blocks") else _TIME if "time" in kind else ()
    texts += map("".join, itertools.product(_AMOUNTS, units))
    texts += [f"100{blank}{unit}" for blank in _BLANKS for unit in units[1:2]]
    return (*texts, *(f"100{unit}" for unit in (*_NO_UNITS, "MB", "s")), *units[:1])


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
    if setting.type in ("enum", "string") or setting.name in TYPICAL.values():
        edges.setdefault(NONSENSE, "nonsense")
    if setting.type == "string":
        edges |= {text: "nonsense" for text in ('"', "", "x" * 70) if text not in edges}
    if setting.type == "bool":
        edges.setdefault("on" if setting.default == "off" else "off", "opposite")
    return edges


def of_other_majors(major: int) -> Iterator[tuple[str, str]]:
    """Settings that this major lacks, with a value that another takes."""
    for other in MAJORS:
        for name, setting in guc.catalog(other).settings.items():
            if not guc.catalog(major).find(name):
                yield name, setting.default or PLAIN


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
