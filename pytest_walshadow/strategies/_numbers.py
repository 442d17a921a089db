"""Spellings of numbers and units.

The sizes of the units are stated here again, so that a mistake in the model is not also a blind
spot in the inputs that test it.
"""

from collections.abc import Callable
from typing import Literal

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow.strategies._choices import (
    cached,
    joined,
    mostly,
    strings_of,
    varied,
    weighted,
    words,
)

Family = Literal["memory", "time"]

SIZES: dict[Family, dict[str, int]] = {
    "memory": {"MB": 2**20, "kB": 2**10, "GB": 2**30, "B": 1, "TB": 2**40},
    "time": {
        "s": 10**6,
        "ms": 10**3,
        "min": 60 * 10**6,
        "h": 3600 * 10**6,
        "d": 86400 * 10**6,
        "us": 1,
    },
}
_WRONG_UNITS: dict[Family, tuple[str, str]] = {
    "memory": ("mb gb KB kb Mb Gb tb b", "M G k K MiB KiB PB MBs 8kB bytes"),
    "time": ("S MS Min MIN H D Us", "m sec mins hr w ns µs days h30min"),
}

WHOLE_FORMS: tuple[Callable[[int], str], ...] = (
    str,
    "{:#x}".format,
    lambda number: f"{number:#o}".replace("o", ""),
    "{:+d}".format,
    "{}.0".format,
    "{}e0".format,
    "{:#X}".format,
    "{}.".format,
    "{}0E-1".format,
    "{:#x}.0p0".format,
)
GAPS = mostly("", " ", " ", "\t", "  ")
PADDINGS = st.sampled_from(["{}", " {}", "{} ", "\t{}\n", "\v\f{}\r", *["{}"] * 15])

_DIGITS = st.integers(0, 12) | st.integers(0, 5000)
_PLAIN = _DIGITS.map(str)
_PREFIXED = st.tuples(_DIGITS, st.sampled_from(WHOLE_FORMS[1:3])).map(lambda p: p[1](p[0]))
_REFORMED = st.tuples(_DIGITS, st.sampled_from(WHOLE_FORMS[3:])).map(lambda p: p[1](p[0]))
# Halves and slivers are where the two roundings show.
_FRACTIONS = joined(
    words("0. 1. 2. 3. 12. 100. ."), words("5 1 7 25 01 001 0001 49 51 999 0015 4999999999999999")
)
_EXPONENTS = joined(words("1 2.5 1. .5 64"), words("e1 e3 E2 e+2 e-1 e-3"))
_NEGATIVES = words("-1 -0 -2 -0.5 -1.5 -1024 -0x1 -01")
_ODDITIES = words("010.0 010e0 0x1.8p1 0x1.p4 0x1e3 00 1e-300 0e-400 0x10000000000000000p-60")
_NUMBERS = st.one_of(_PLAIN, _FRACTIONS, _PREFIXED, _EXPONENTS, _NEGATIVES, _REFORMED | _ODDITIES)

_STRAY_DOTS = words("1.2.3 1..2 1.2. 1.5.0 ..5 .")
_NEAR_NUMBERS = st.one_of(
    _STRAY_DOTS,
    words("08 09 089 09.5 08e0 0x 0xg 0o17 0b101 0x1p4 0x.8p4 +.5 -.4 1e 1e+ e3"),
    st.sampled_from(
        ["", "1_000", "1,5", "1,000", "1 0", "- 1", "--1", "+", " .6", "\xa01", "1\xa0"]
    )
    | words("١ 1٣ １ ² −1 inf -inf nan Infinity"),
    words(
        "2147483647 2147483648 2147483647.4 2147483647.5 -2147483649 4294967297 "
        "18446744073709551617 1e308 1e309 1e999 1e-310 1e-999 5e-324 0x1p-1074"
    )
    | strings_of("01.9e-+xp8f ", min_size=1, max_size=6),
)


def _padded(texts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    # Blanks before a leading dot would spoil it for an integer.
    return st.tuples(texts, PADDINGS).map(lambda p: p[0] if p[0][0] == "." else p[1].format(p[0]))


@cached
def number_spellings(*, allow_invalid: bool = True) -> st.SearchStrategy[str]:
    """Numbers without a unit: decimal, octal, hexadecimal, signed, with fractions and exponents.

    Valid ones are read by both an integer and a real setting, though perhaps as out of range.
    Near misses include `1.2.3`, `08`, `1_000`, `inf` and overflows. Examples shrink towards `0`.
    """
    valid = _padded(_NUMBERS)
    return varied(weighted((2, valid), (1, _NEAR_NUMBERS)) if allow_invalid else valid)


@cached
def unit_spellings(
    *, family: Family | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[str]:
    """A number with a unit of `family`, or of either: `64MB`, `0x10 kB`, `1.5min`.

    Near misses include `4gb`, `1MiB` and `1.2.3GB`. Examples shrink towards `0MB` or `0s`.
    """
    if family is not None and family not in SIZES:
        raise InvalidArgument(f"family={family!r} must be None, 'memory' or 'time'")
    families = list(SIZES) if family is None else [family]
    units = st.sampled_from([unit for each in families for unit in SIZES[each]])
    valid = _padded(st.tuples(_NUMBERS, GAPS, units).map(lambda parts: with_unit(*parts)))
    if not allow_invalid:
        return varied(valid)
    wrong_units = st.one_of(*(words(text) for each in families for text in _WRONG_UNITS[each]))
    misplaced = st.tuples(
        st.sampled_from(["{}", "{}1", "1{0}{0}", "1{}1", "1{};", "1\xa0{}"]), units
    )
    spellings = weighted(
        (11, valid),
        (4, joined(_PLAIN, GAPS, wrong_units)),
        (2, joined(_STRAY_DOTS, units)),
        (2, joined(_NEAR_NUMBERS, units)),
        (1, misplaced.map(lambda pair: pair[0].format(pair[1])) | joined(_PREFIXED, units)),
    )
    return varied(spellings)


def with_unit(number: str, gap: str, unit: str) -> str:
    """Join them so that a hexadecimal number cannot swallow the unit."""
    swallows = "x" in number.lower() and unit in ("B", "d")
    return f"{number}{gap or ' ' * swallows}{unit}"
