"""The C library's `strtol` and `strtod`, through which the server reads every number."""

import math
import re
import sys

from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.traits import Traits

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


def strtol(text: str, traits: Traits) -> tuple[int, int]:
    """Read an integer in the base that its prefix gives. Returns it, and where reading stopped."""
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
    """Read a real, to the nearest double. Returns it, and where reading stopped."""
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
        raise Refused("the number is too large for a double")
    if value == 0 or _underflows(match, abs(value), traits):
        raise Refused("the number is too close to zero for a double", "write 0")


def _underflows(match: re.Match[str], rounded: float, traits: Traits) -> bool:
    from decimal import Decimal
    from fractions import Fraction

    exact: Decimal | Fraction
    if match["hex"]:
        whole, _, fraction = match["hex"].partition(".")
        power = int(Decimal(match["power"] or 0)) - 4 * len(fraction)
        exact = int(whole + fraction, 16) * Fraction(2) ** power
    else:
        exact = Decimal(match[1]).copy_abs()
    if rounded == sys.float_info.min:  # tiny unless 53 bits would have rounded it up as well
        return exact < Fraction(rounded) * (1 - Fraction(1, 2**54))
    if exact != Fraction(rounded):
        return True
    if traits.exact_denormals is None:
        raise Undecided("only some C libraries read a denormal number without an error")
    return not traits.exact_denormals
