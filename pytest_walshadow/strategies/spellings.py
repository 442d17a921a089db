"""The classes of value for a built-in setting: the spellings of its type, and its own limits."""

import itertools
import math
import re
import string
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache

from pytest_walshadow import guc
from pytest_walshadow.strategies import classes, vocabulary
from pytest_walshadow.strategies.classes import InputClass, Labelled
from pytest_walshadow.strategies.vocabulary import BOOLEAN_WORDS, UNITS, split

# Settings

TYPICAL: Mapping[str, str] = {
    "string": "log_line_prefix",
    "bool": "enable_sort",
    "enum": "constraint_exclusion",
    "integer": "geqo_pool_size",
    "real": "cursor_tuple_fraction",
    "memory": "work_mem",
    "time": "statement_timeout",
}
"""For each kind, a setting that every major has, with no rule but that of its type."""


def kind_of(setting: guc.Setting) -> str:
    return family_of(setting) if setting.unit else setting.type


def family_of(setting: guc.Setting) -> vocabulary.Family:
    return "memory" if (setting.unit or "").endswith("B") else "time"


def units_of(setting: guc.Setting) -> Mapping[str, int]:
    return UNITS[family_of(setting)] if setting.unit else {}


def setting_classes(setting: guc.Setting) -> list[InputClass]:
    """Its own class, then its kind's and its type's. A typical setting stands for its kind."""
    name, kinds = setting.name.lower(), dict.fromkeys((kind_of(setting), setting.type))
    own = [] if name in TYPICAL.values() else [InputClass(f"name-{name}", pattern=".")]
    return own + [InputClass(kind, pattern=".", is_broad=True) for kind in kinds]


# Numbers. Their members are templates over an amount.

_AS_IN_C = "The server reads a number as C's strtol and strtod do: 010 is octal, 0x10 hexadecimal."
_ROUNDED = "A fraction is valid, and is rounded to even: first to the next smaller unit, if any."
_SPACED = "ASCII blanks may stand around a number and before its unit, but not around a word."
_RANGE = "A value is converted and rounded, and must then lie in the range that pg_settings gives."
_WORDS = "A Boolean is on, off, true, false, yes, no, 1, 0 or a unique prefix, in any case."
_MEMBERS = "An enum takes its whole members in any case, and some hidden spellings."
RANGE = InputClass("range", _RANGE)

NUMBERS = (
    InputClass("fraction", _ROUNDED, split("{0}.5 {0}.4 {1}.5 {0}.6 {0}.0"), r"\d\.\d"),
    InputClass("sign", _AS_IN_C, split("+{0} -{0} -0 -1"), r"\A\s*[+-]"),
    InputClass("leading-zero", _AS_IN_C, split("0{0:o} 00 0{0:o}.0 0{0:o}e0"), r"\A\W*0\d"),
    InputClass("exponent", _AS_IN_C, split("{0}e0 {0}0E-1 {0}e+0 {0}.e0 1e2"), r"[\d.][eE][-+\d]"),
    InputClass("edge-dot", _AS_IN_C, split("{0}. .5"), r"\A\W*\.|\d\.(?![\d.])"),
    InputClass(
        "hex", _AS_IN_C, split("{0:#x} {0:#X} {0:#x}.8p0 {0:#x}.p0 0x1e3"), "0[xX]", is_exotic=True
    ),
    InputClass(
        "precise-number",
        "The server reads a number in double precision, however many digits it has.",
        [*split("16777217 {0}.49999999 {0}.50000001 2.4999999999999999"), "{0}." + "0" * 300],
        r"[\d.]{8}",
    ),
    InputClass("tiny-exponent", _AS_IN_C, split("1e-46 1e-300 0e-400"), r"[eE]-\d\d", True),
)
"""What both an integer and a real setting read, though perhaps as out of range."""
NEAR_NUMBERS = (
    InputClass("stray-dot", _AS_IN_C, split("{0}.2.3 {0}..2 {0}.2. ..5 . -. .e5"), r"\..*\."),
    InputClass("separator", _AS_IN_C, [*split("{0}_0 {0},5 {0},000"), "{0} 0"], r"\d[_, ]\d"),
    InputClass("base", _AS_IN_C, split("0{0}9 08 09.5 08e0 0x 0x. 0x1G 0o{0:o} 0b 0b{0:b} 0x.8p4")),
    InputClass("stray-sign", _AS_IN_C, [*split("--{0} +.5 -.4 + {0}e {0}e+ e3 {0}+1"), "- 1"]),
    InputClass("word", _AS_IN_C, split("x{0} {0}x 50% inf -inf Infinity nan nan(1) on")),
    InputClass(
        "blank",
        _SPACED,
        [" .6", *(form.format(b) for b in vocabulary.BLANKS for form in ("{}{{0}}", "{{0}}{}"))],
        r"\s",
    ),
    InputClass("non-ascii", "Digits are ASCII.", split("{0}٣ ١٠٠ １ ² −1"), r"[^\0-\x7f]", True),
    InputClass(
        "overflow",
        _RANGE,
        split("""
            {2} {3} 2147483647 2147483648 2147483647.4 2147483647.5 -2147483648.5 -2147483649 1e39
            9223372036854775807 9223372036854775808 1e308 1.7976931348623159e308 1e400
        """),
    ),
    InputClass("underflow", _AS_IN_C, split("1e-400 1e-310 5e-324 0x1p-1074"), is_exotic=True),
)
"""Just inside or just outside the grammar of a number."""


def spelled(template: str, amount: int = 100) -> str:
    """Two of the fields wrap around to the amount in 32 and in 64 bits."""
    return template.format(amount, amount + 1, 2**32 + amount, 2**64 + amount)


# Units and words

DEFAULT = InputClass("default", "This is the setting's default, or a value near it.", is_plain=True)
NONSENSE = InputClass(
    "nonsense", "The server checks each value against its setting.", ["x y"], is_plain=True
)
_NO_UNIT = InputClass(
    "no-unit",
    "A number without a unit is valid, and counts in the setting's own unit.",
    pattern=r"\A[^a-zA-Z]+\Z|(?i:\A\W*(0x[\da-f.p]+|[\d.]+e[-+\d]+)\s*\Z)",
)
_UNIT = InputClass("unit", "Any unit of the family is valid. A kB is 1,024 bytes, and so on up.")
_EXACT_UNITS = "A unit is B, kB, MB, GB or TB, or us, ms, s, min, h or d, in exactly that case."
_UNIT_CASE = InputClass(
    "unit-case", _EXACT_UNITS, pattern=r"\d\s*([kmgt]b|KB|[MGT]b|[SHD]|M[IiSs])"
)
_OTHER_UNIT = InputClass("unknown-unit", _EXACT_UNITS)
_FRACTION, *_ = NUMBERS
_BLANK = InputClass("blank", _SPACED, pattern=r"\s")
_BOOLEAN = InputClass("boolean", _WORDS, pattern=rf"\A({'|'.join(BOOLEAN_WORDS)}|0|1)\Z")
_PREFIX = InputClass("prefix", _WORDS, pattern=r"(?i)\A(t|tru?|f|fa|fals?|ye?|n|of?)\Z")
_UPPER_CASE = InputClass("upper-case", _WORDS, pattern=r"\A[A-Za-z_]*[A-Z][A-Za-z_]*\Z")
_CONF_SYNTAX = InputClass(
    "conf-syntax",
    "Quotes and comments belong to the file, and are no part of a number or a word.",
    ("'{}'", '"{}"', "{} # x"),
    "['\"#]",
)
_GRAMMAR = InputClass("grammar", "This setting has a check of its own, beyond its type.")


def in_value(setting: guc.Setting, value: str) -> set[InputClass]:
    """The classes that a value holds, for this setting."""
    if setting.type == "string":
        return set(classes.in_text(value))
    if setting.type in ("bool", "enum"):
        return classes.matching((_BOOLEAN, _PREFIX, _UPPER_CASE, _BLANK, _CONF_SYNTAX), value)
    of_units = (_NO_UNIT, _UNIT_CASE) if setting.unit else ()
    return classes.matching((*NUMBERS, *NEAR_NUMBERS, _CONF_SYNTAX, *of_units), value)


def edges(setting: guc.Setting) -> Iterator[Labelled]:
    """What every setting meets: its default, and its limits or its members."""
    default, sizes, size = setting.default, units_of(setting), size_of(setting)
    if setting.unit and setting.context != "internal":
        yield DEFAULT, _amount_in(setting, own_unit(setting))
    if default is not None:
        yield _NO_UNIT if setting.unit else DEFAULT, default
    if setting.context == "internal":
        return
    if setting.min is not None and setting.max is not None:
        step = 1 if setting.type == "integer" else max(1.0, setting.max / 2)
        ends = (setting.min, setting.max, setting.min - step, setting.max + step)
        for number, name in zip(ends, ("minimum", "maximum", "too-low", "too-high"), strict=True):
            yield InputClass(name, _RANGE), str(number)
    if setting.type == "integer" and (unit := _next_below(size, sizes)):  # to be rounded up
        yield _UNIT, f"{int((_amount(setting) - 0.25) * size / sizes[unit])}{unit}"
    for spelling in setting.spellings:
        is_hidden = spelling not in setting.values
        yield InputClass("hidden-" * is_hidden + "member", _MEMBERS, is_exotic=is_hidden), spelling
    if setting.type == "enum":
        # The default is sure to start. A tool may look up Boolean words in another way.
        member = min(filter(None, (default, *setting.values)), key=BOOLEAN_WORDS.__contains__)
        yield InputClass("member-case", _MEMBERS), member.swapcase()
        yield InputClass("member-prefix", _MEMBERS), member[:-1]
        yield from _other_separators(setting)
    if setting.type in ("enum", "string"):
        yield NONSENSE, NONSENSE.members[0]
    if setting.type == "string":
        yield from ((_GRAMMAR, text) for text in ('"', "", "x" * 70))
    if setting.type == "bool":
        yield _BOOLEAN, "on" if default == "off" else "off"
    yield from ((_GRAMMAR, text) for text in _of_grammar(setting.name.lower()))


def _of_grammar(name: str) -> Iterator[str]:
    if members := vocabulary.LIST_MEMBERS.get(name):
        first, second = members.likely[:2]
        yield from (*members.likely, *members.doubtful, f"{first}, {second}", first.upper())
        yield from (f"{member},{member}" for member in members.likely)
        yield from (fault.format(first) for fault in vocabulary.LIST_FAULTS)
    for values in vocabulary.SETTING_VALUES.get(name, ()):
        yield from values


def values_of(setting: guc.Setting, *, in_full: bool) -> Iterator[Labelled]:
    """Every class of its type and unit: with all their members, or with a few."""
    yield from edges(setting)
    yield from ((NONSENSE, NONSENSE.members[0]), (classes.EMPTY, ""))
    for _, valid in itertools.islice(edges(setting), setting.type != "string"):
        yield from ((_CONF_SYNTAX, form.format(valid)) for form in _CONF_SYNTAX.members)
    if setting.type == "string":
        yield from classes.essential_texts() if in_full else classes.ONE_OF_EACH
        yield from classes.members_of((*classes.HABITS, classes.LENGTH) if in_full else ())
        yield from ((None, text) for text in ("x\0x", *itertools.islice(classes.mixed_texts(), 2)))
    elif setting.type in ("bool", "enum"):
        yield from _words(setting, None if in_full else 2)
    else:
        yield from _numbers(setting, None if in_full else 1)
        yield from limits(setting, in_full=in_full)


def _words(setting: guc.Setting, count: int | None) -> Iterator[Labelled]:
    prefixes = [word[:end] for word in BOOLEAN_WORDS for end in range(1, len(word))]
    yield from ((_BOOLEAN, word) for word in (*BOOLEAN_WORDS, "1", "0"))
    yield from ((_PREFIX, word) for word in prefixes[:count])
    yield from ((_UPPER_CASE, word.upper()) for word in (*BOOLEAN_WORDS, "t")[:count])
    yield from ((InputClass("word", _WORDS), text) for text in vocabulary.BOOLEANS.doubtful[:count])
    for blank in vocabulary.BLANKS[:count]:
        yield from ((_BLANK, f"{blank}{setting.default}"), (_BLANK, f"{setting.default}{blank}"))
    for member in setting.values[:count]:
        yield InputClass("member-case", _MEMBERS), member.upper()
        yield InputClass("member-prefix", _MEMBERS), member[:-1]


def _other_separators(setting: guc.Setting) -> Iterator[Labelled]:
    for member in [each for each in setting.values if re.search("[ _-]", each)][:1]:
        for other in (" ", "_", "-", "", "  "):
            yield InputClass("member-separator", _MEMBERS), re.sub("[ _-]", other, member)


def _numbers(setting: guc.Setting, count: int | None) -> Iterator[Labelled]:
    """A valid amount in each spelling: with the unit that a person would use, and with none."""
    amount, family = _amount(setting), family_of(setting)
    sizes = units_of(setting)
    total = amount * size_of(setting)
    forms = [(amount, "")]
    if setting.unit:
        unit = _next_below(max(total, 1) + 1, sizes)
        forms = [(number := total // sizes[unit], unit), *forms[: count is None]]
        yield from in_each_unit(setting)
        yield from _halfway(setting)
        for each, size in sizes.items():
            whole = max(total // size, 1)
            yield from ((_UNIT, f"{text}{each}") for text in (1900, 0, -1) if count is None)
            fractions = (whole + 0.3, whole + 0.5, whole + 0.0003, 1.3 * total / size, 0.7)
            yield from ((_FRACTION, _text(part) + each) for part in fractions[:count])
        yield from (
            (_BLANK, f"{number}{blank}{unit}")
            for blank in (*vocabulary.BLANKS, " \t ", "  ")[:count]
        )
        yield from ((_BLANK, f"{number}{unit}{blank}") for blank in vocabulary.BLANKS[2:][:count])
        for each, size in sizes.items():
            cases = dict.fromkeys((each.lower(), each.upper(), each.title(), each.swapcase()))
            wrong = [other for other in cases if other != each][:count]
            yield from ((_UNIT_CASE, f"{max(total // size, 1)}{other}") for other in wrong)
        others = (*vocabulary.WRONG_UNITS[family][: count and 5], f"{unit};", f"{unit} 1{unit}")
        yield from ((_OTHER_UNIT, f"{number}{other}") for other in others)
        yield _OTHER_UNIT, unit
    yield from ((_OTHER_UNIT, f"{amount}{unit}") for unit in ("MB", "s") if unit not in sizes)
    for (number, unit), kind in itertools.product(forms, (*NUMBERS, *NEAR_NUMBERS)):
        for template in kind.members[:count]:
            yield kind, vocabulary.with_unit(spelled(template, number), "", unit)


def in_each_unit(setting: guc.Setting) -> Iterator[Labelled]:
    return ((_UNIT, _amount_in(setting, unit, at_least=1)) for unit in units_of(setting))


def _halfway(setting: guc.Setting) -> Iterator[Labelled]:
    """In each unit, either side of where rounding turns, which shows any error in a factor."""
    sizes, own = units_of(setting), size_of(setting)
    for unit, size in sizes.items():
        step = max(sizes.get(_next_below(size, sizes), 1), own)
        steps = min(max(_amount(setting) * own // step, 1), (setting.max or 0) * own // step - 1)
        for part in (0.4999, 0.5001):
            yield _FRACTION, _text((max(steps, 0) + part) * step / size) + unit


def limits(setting: guc.Setting, *, in_full: bool = True) -> Iterator[Labelled]:
    """Each limit in each unit: exactly, and by less and more than rounding makes up for."""
    size = size_of(setting)
    units = {"": size, **units_of(setting)}
    ends = ((setting.min or 0, -1), (setting.max or 0, 1))
    for (end, outward), (unit, per_unit) in itertools.product(ends, units.items()):
        if abs(end) > 2**64:
            continue
        steps = (0.4, 0.6, 0, 0.5, 1, -0.6) if setting.type == "integer" else (1e-9, 0, -1e-9)
        numbers = [(end + outward * step) * size / per_unit for step in steps]
        exact = end * size / per_unit
        numbers += [math.floor(exact), math.ceil(exact), round(exact) + outward]
        # The first rounding is to the next smaller unit, which may cross the limit by itself.
        if smaller := max((each for each in units.values() if each < per_unit), default=0):
            whole = round(end * size / smaller)
            numbers += [(whole + outward * step) * smaller / per_unit for step in (0.45, 0.55)]
        yield from ((RANGE, _text(number) + unit) for number in numbers[: None if in_full else 2])


@cache
def _text(number: float) -> str:
    return format(Decimal(f"{number:.15g}" if number % 1 else int(number)), "f")


def own_unit(setting: guc.Setting) -> str:
    """The one that a value can name: kB for a setting that counts in 8kB."""
    return (setting.unit or "").lstrip(string.digits)


def size_of(setting: guc.Setting) -> int:
    """What it counts in, in bytes or microseconds."""
    count = int((setting.unit or "").removesuffix(own_unit(setting)) or 1)
    return count * units_of(setting).get(own_unit(setting), 1)


def _amount(setting: guc.Setting) -> int:
    """A valid one in its own unit: the default, unless that is too small to show a mistake."""
    low, high, default = setting.min or 0, setting.max or 0, float(setting.default or 0)
    return int(default if default >= 16 else max(low, min(128, high - 2, high // 2), 0))


def _amount_in(setting: guc.Setting, unit: str, at_least: int = 0) -> str:
    return f"{max(_amount(setting) * size_of(setting) // units_of(setting)[unit], at_least)}{unit}"


def _next_below(size: int, sizes: Mapping[str, int]) -> str:
    return max((unit for unit in sizes if sizes[unit] < size), key=sizes.__getitem__, default="")
