"""Find what a refused value was meant to be. A suggestion is made only if the setting takes it."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from pytest_walshadow.guc import units
from pytest_walshadow.guc.advice.characters import stray_character
from pytest_walshadow.guc.catalogs import Setting
from pytest_walshadow.guc.hooks import HOOKS
from pytest_walshadow.guc.problems import Fault, Refused, Undecided
from pytest_walshadow.guc.session import OCTAL
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt, fold
from pytest_walshadow.guc.values import parse

_LONGEST_STUDIED = 100
_UNIT_SPELLINGS = {
    "B": "b|bytes?",
    "kB": "k|ki?b|ki|kilobytes?",
    "MB": "m|mi?b|mi|megabytes?",
    "GB": "g|gi?b|gi|gigabytes?",
    "TB": "t|ti?b|ti|terabytes?",
    "us": "[uµμ]s|usecs?|microseconds?",
    "ms": "ms|msecs?|millis(econds?)?",
    "s": "s|secs?|seconds?",
    "min": "m|mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_SWITCH_WORDS = {"on": "enabled?|t|y|true|yes", "off": "disabled?|none|f|n|of|false|no"}


def advise(fault: Fault, state: State) -> Fault:
    setting = state.catalog.find(fault.entry.name)
    value = fault.entry.value
    if setting is None or len(value) > _LONGEST_STUDIED:
        return fault
    cause, hint = stray_character(value) or _numeric_cause(setting, value) or (None, fault.hint)
    if better := repair(setting, value, state):
        hint = f"did you mean {excerpt(better)}?"
    elif hint is None:
        hint = "write a number" + (
            f", with a unit such as {_example(setting)}" * bool(setting.unit)
        )
    message = f"{fault.message} ({cause})" if cause else fault.message
    return fault._replace(message=message, hint=hint)


def _example(setting: Setting) -> str:
    return "30s" if setting.unit in units.TIME else "64MB"


def _numeric_cause(setting: Setting, value: str) -> tuple[str, str] | None:
    if setting.type not in ("integer", "real"):
        return None
    if re.match(r"[+-]?[0-9]+,[0-9]", value):
        return "a decimal comma or thousands separator ends the number", "leave the comma out"
    is_mode = fold(setting.name) in OCTAL
    if setting.type == "integer" and not is_mode and re.match(r"[+-]?0+(?:[89]|[1-7][0-9])", value):
        return "a leading zero makes it octal", "drop the leading zero"
    return None


def repair(setting: Setting, value: str, state: State) -> str | None:
    """A valid value that `value` was probably meant to be, unless it is valid itself."""
    if setting.context == "internal" or _is_taken(setting, value, state):
        return None
    guesses = _guesses(setting, value[:_LONGEST_STUDIED].strip().strip("\"'‘’“”;"))
    return next((guess for guess in guesses if _is_taken(setting, guess, state)), None)


def _is_taken(setting: Setting, value: str, state: State) -> bool:
    hook = HOOKS.get(fold(setting.name))
    try:
        parsed = parse(setting, value, state.traits)
        if hook:
            hook(parsed, state)
    except (Refused, Undecided):
        return False
    return True


def _guesses(setting: Setting, value: str) -> Iterator[str]:
    yield value
    if setting.type in ("integer", "real"):
        yield from _number_guesses(setting, value)
        return
    yield from (word for word, forms in _SWITCH_WORDS.items() if re.fullmatch(forms, fold(value)))
    yield fold(value)
    yield from get_close_matches(fold(value), setting.spellings, 3)


def _number_guesses(setting: Setting, value: str) -> Iterator[str]:
    if fold(setting.name) in OCTAL:
        yield "0" + value
    value = re.sub("[\u2010-\u2015\u2212]", "-", value)
    value = re.sub(r"(?<=[0-9])[,_\s](?=[0-9]{3}(?![0-9]))", "", re.sub("^0,", "0.", value))
    match = re.fullmatch(r"(-?)0*([0-9]+(?:[.,][0-9]+)?)\s*(\w*)", value)
    if not match:
        return
    number = match[1] + match[2].replace(",", ".")
    if not match[3] and (setting.type == "real" or "." not in number):
        yield number
    for unit in units.factors(setting.unit) if setting.unit else ():
        if re.fullmatch(_UNIT_SPELLINGS[unit], match[3].lower()):
            yield number + unit
