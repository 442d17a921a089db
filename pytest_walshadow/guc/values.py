"""Each type's grammar: from a value's text to what the server stores, and back."""

import math
import re
import sys

from pytest_walshadow.guc import units
from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.problems import Entry, Fault, InvalidValue, Undecided
from pytest_walshadow.guc.text import BLANKS, cut_to_name, excerpt, fold
from pytest_walshadow.guc.traits import Traits

Value = bool | int | float | str

_LONG = range(-(2**63), 2**63)
_BOOLEANS = {  # parse_bool_with_len
    **{word[:end]: True for word in ("true", "yes", "1") for end in range(1, len(word) + 1)},
    **{word[:end]: False for word in ("false", "no", "0") for end in range(1, len(word) + 1)},
    "on": True,
    "of": False,
    "off": False,
}

TOO_BIG = 1 << 64

_START = r"[ \t\n\v\f\r]*"
_INTEGER = re.compile(
    rf"{_START}([+-]?)(?:0[xX]([0-9a-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([0-9]+))",
)
_REAL = re.compile(
    rf"{_START}([+-]?(?:"
    r"0x(?P<hex>[0-9a-f]+(?:\.[0-9a-f]*)?|\.[0-9a-f]+)(?:p(?P<power>[+-]?[0-9]+))?"
    r"|(?P<decimal>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?"
    r"|inf(?:inity)?|nan))",
    re.IGNORECASE | re.ASCII,
)


def parse(setting: Setting, text: str, traits: Traits) -> Value:
    """Mirrors parse_and_validate_value, up to the check hook."""
    if setting.type == "string":
        return cut_to_name(text) if "IS_NAME" in setting.flags else text
    if setting.type == "enum":
        return _parse_enum(setting, text, traits)
    if setting.type == "bool":
        if fold(text) not in _BOOLEANS:
            raise InvalidValue("it is not a Boolean", "write on or off")
        return _BOOLEANS[fold(text)]
    number, unit = split_number(setting, text, traits)
    if unit:
        number = units.to_base(number, unit, _base_for(setting, unit))
    if setting.type == "integer" and math.isfinite(number):
        number = round(number)
    _require_in_range(setting, number)
    return number


def refusal_fault(setting: Setting, entry: Entry, refusal: InvalidValue) -> Fault:
    message = f"{setting.name} cannot be {excerpt(entry.value)}: {refusal.reason}"
    return Fault(refusal.code, entry, message, refusal.hint)


def split_number(setting: Setting, text: str, traits: Traits) -> tuple[float, str]:
    """The number at the start of `text` and what follows it, as in parse_int and parse_real."""
    if setting.type == "integer":
        whole, end = strtol(text, traits)
        if end and whole in _LONG and text[end : end + 1] not in (".", "e", "E"):
            return float(whole), text[end:].strip(BLANKS)
        if not end and not text.startswith("."):
            raise InvalidValue("it is not a number")
    number, end = strtod(text)
    if not end or math.isnan(number):
        raise InvalidValue("it is not a number")
    require_representable(text, number, traits)
    return number, text[end:].strip(BLANKS)


def _base_for(setting: Setting, unit: str) -> str:
    if setting.unit is None:
        raise InvalidValue(f"{excerpt(unit)} follows the number, and this setting takes no unit")
    if unit not in units.factors(setting.unit):
        known = ", ".join(reversed(units.factors(setting.unit)))
        raise InvalidValue(f"{excerpt(unit)} is not one of its units", f"its units are {known}")
    return setting.unit


def _require_in_range(setting: Setting, number: float) -> None:
    assert setting.min is not None
    assert setting.max is not None
    if not setting.min <= number <= setting.max:
        low, high = (display(setting, bound) for bound in (setting.min, setting.max))
        hint = f"use at least {low}" if number < setting.min else f"use at most {high}"
        meaning = display(setting, number) if abs(number) < _LONG.stop else "it"
        raise InvalidValue(f"{meaning} is outside the range {low} to {high}", hint, "out-of-range")


def _parse_enum(setting: Setting, text: str, traits: Traits) -> str:
    """Mirrors config_enum_lookup_by_name."""
    spelling = fold(text)
    if spelling in setting.needs:
        require_trait(traits, setting.needs[spelling])
        return spelling
    if spelling not in setting.spellings:
        members = ", ".join(member or "''" for member in setting.values)
        raise InvalidValue("it is not one of the choices", f"choose from {members}")
    member = setting.spellings[spelling]
    if not is_available(setting, member, traits):
        raise Undecided(f"what {excerpt(text)} stands for depends on the build")
    return member


def is_available(setting: Setting, member: str, traits: Traits) -> bool:
    """Whether the build is known to have an enum's member."""
    return member not in setting.needs or bool(getattr(traits, setting.needs[member]))


def require_trait(traits: Traits, trait: str) -> None:
    present = getattr(traits, trait)
    if present is None:
        raise Undecided(f"it needs a build with {trait} support")
    if not present:
        raise InvalidValue(
            f"this build has no {trait} support", "use another value or another build"
        )


def default_of(setting: Setting) -> Value:
    text = setting.default or ""
    if setting.type == "integer":
        return int(text)
    if setting.type == "real":
        return float(text)
    return text == "on" if setting.type == "bool" else text


def in_base_units(value: Value) -> str:
    """As pg_settings.setting prints it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


def display(setting: Setting, value: Value) -> str:
    """As SHOW prints it: ShowGUCOption."""
    if setting.unit and not isinstance(value, str) and value > 0:
        return units.with_unit(value, setting.unit)
    return in_base_units(value)


def strtol(text: str, traits: Traits) -> tuple[int, int]:
    """C's strtol with base 0: the integer, and where reading stopped."""
    match = _INTEGER.match(text)
    if not match:
        return 0, 0
    sign, hexadecimal, binary, octal, decimal = match.groups()
    if binary and traits.binary_prefix is None:
        raise Undecided("only some C libraries read the 0b prefix")
    if binary and not traits.binary_prefix:
        return 0, match.end(1) + 1
    if decimal:
        magnitude = decimal_digits(decimal)
    else:
        magnitude = int(hexadecimal or binary or octal, 16 if hexadecimal else 2 if binary else 8)
    return -magnitude if sign == "-" else magnitude, match.end()


def decimal_digits(digits: str) -> int:
    """Like `int`, but anything past 64 bits may come back as TOO_BIG: `int` refuses long texts."""
    digits = digits.lstrip("0")
    return int(digits or "0") if len(digits) <= len(str(TOO_BIG)) else TOO_BIG


def strtod(text: str) -> tuple[float, int]:
    """C's strtod: the nearest double, and where reading stopped."""
    match = _REAL.match(text)
    if not match:
        return 0.0, 0
    try:
        return float.fromhex(match[1]) if match["hex"] else float(match[1]), match.end()
    except OverflowError:
        return math.inf, match.end()


def require_representable(text: str, value: float, traits: Traits) -> None:
    """Refuse what `strtod` reports as a range error, given what it read from `text`."""
    if sys.float_info.min < abs(value) < math.inf:
        return
    match = _REAL.match(text)
    digits = match and (match["hex"] or match["decimal"])
    if not match or not digits or not digits.strip("0."):
        return
    if math.isinf(value):
        raise InvalidValue("the number is too large for a double")
    if value == 0 or _underflows(match, abs(value), traits):
        raise InvalidValue("the number is too close to zero for a double", "write 0")


def _underflows(match: re.Match[str], rounded: float, traits: Traits) -> bool:
    from decimal import Decimal  # noqa: PLC0415 (slow, and hardly ever needed)

    # Compared as multiples of 2**-1076, in which the smallest normal number is 2**54.
    if match["hex"]:
        whole, _, fraction = match["hex"].partition(".")
        shift = int(Decimal(match["power"] or 0)) - 4 * len(fraction) + 1076
        steps, rest = divmod(int(whole + fraction, 16) << max(shift, 0), 1 << max(-shift, 0))
        is_exact = not rest and steps == math.ldexp(rounded, 1076)
        is_tiny = steps < 2**54 - 1
    else:
        exact = Decimal(match[1]).copy_abs()
        is_exact = exact == Decimal(rounded)
        is_tiny = exact < Decimal(f"{(2**54 - 1) * 5**1076}e-1076")
    if rounded == sys.float_info.min:  # no underflow if 53 bits would have rounded it up as well
        return is_tiny
    if not is_exact:
        return True
    if traits.exact_denormals is None:
        raise Undecided("only some C libraries read a denormal number without an error")
    return not traits.exact_denormals
