"""Each type's grammar: from a value's text to what the server stores, and back."""

import math

from pytest_walshadow.guc import units
from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.cnumbers import require_representable, strtod, strtol
from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.text import BLANKS, cut_to_name, excerpt, fold
from pytest_walshadow.guc.traits import Traits

Value = bool | int | float | str

_LONG = range(-(2**63), 2**63)
_BOOLEANS = {
    **{word[:end]: True for word in ("true", "yes", "1") for end in range(1, len(word) + 1)},
    **{word[:end]: False for word in ("false", "no", "0") for end in range(1, len(word) + 1)},
    "on": True,
    "of": False,
    "off": False,
}


def parse(setting: Setting, text: str, traits: Traits) -> Value:
    """The value that `text` gives a setting, before any check hook."""
    if setting.type == "string":
        return cut_to_name(text) if "IS_NAME" in setting.flags else text
    if setting.type == "enum":
        return _parse_enum(setting, text, traits)
    if setting.type == "bool":
        if fold(text) not in _BOOLEANS:
            raise Refused("it is not a Boolean", "write on or off")
        return _BOOLEANS[fold(text)]
    number, unit = split_number(setting, text, traits)
    if unit:
        number = units.to_base(number, unit, _base_for(setting, unit))
    if setting.type == "integer" and math.isfinite(number):
        number = round(number)
    _require_in_range(setting, number)
    return number


def split_number(setting: Setting, text: str, traits: Traits) -> tuple[float, str]:
    """The number at the start of `text`, and what follows it."""
    if setting.type == "integer":
        whole, end = strtol(text, traits)
        if end and whole in _LONG and text[end : end + 1] not in (".", "e", "E"):
            return float(whole), text[end:].strip(BLANKS)
        if not end and not text.startswith("."):
            raise Refused("it is not a number")
    number, end = strtod(text)
    if not end or math.isnan(number):
        raise Refused("it is not a number")
    require_representable(text, number, traits)
    return number, text[end:].strip(BLANKS)


def _base_for(setting: Setting, unit: str) -> str:
    if setting.unit is None:
        raise Refused(f"{excerpt(unit)} follows the number, and this setting takes no unit")
    if unit not in units.factors(setting.unit):
        known = ", ".join(reversed(units.factors(setting.unit)))
        raise Refused(f"{excerpt(unit)} is not one of its units", f"its units are {known}")
    return setting.unit


def _require_in_range(setting: Setting, number: float) -> None:
    assert setting.min is not None
    assert setting.max is not None
    if not setting.min <= number <= setting.max:
        low, high = (display(setting, bound) for bound in (setting.min, setting.max))
        hint = f"use at least {low}" if number < setting.min else f"use at most {high}"
        meaning = display(setting, number) if abs(number) < _LONG.stop else "it"
        raise Refused(f"{meaning} is outside the range {low} to {high}", hint, "out-of-range")


def _parse_enum(setting: Setting, text: str, traits: Traits) -> str:
    spelling = fold(text)
    if spelling in setting.needs:
        require_trait(traits, setting.needs[spelling])
        return spelling
    if spelling not in setting.spellings:
        members = ", ".join(member or "''" for member in setting.values)
        raise Refused("it is not one of the choices", f"choose from {members}")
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
        raise Refused(f"this build has no {trait} support", "use another value or another build")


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
    """As SHOW prints it."""
    if setting.unit and not isinstance(value, str) and value > 0:
        return units.with_unit(value, setting.unit)
    return in_base_units(value)
