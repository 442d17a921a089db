"""Find what a refused name or value was meant to be. Only what the server takes is suggested."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pytest_walshadow.guc import units
from pytest_walshadow.guc.catalogs import Catalog, Setting, catalog
from pytest_walshadow.guc.hooks import check_hook
from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.guc.problems import (
    Entry,
    Fault,
    InvalidValue,
    Remedy,
    Undecided,
    new_value,
    removal,
    rename,
)
from pytest_walshadow.guc.removed import REMOVED
from pytest_walshadow.guc.state import OCTAL, State
from pytest_walshadow.guc.text import close_matches, excerpt, fold, misspelt, nearest
from pytest_walshadow.guc.values import parse
from pytest_walshadow.guc.writer import quote
from pytest_walshadow.majors import MAJORS

_MAX_VALUE = 100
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
_STANDBY_TO_QUOTE = r'(?i)"[^"]*"|[\w$]+(?:[-.][\w$]+)+|(?<![\w$])(?:any|first)(?=\s*(?:[,)]|$))'
_SWITCH_WORDS = {"on": "on|enabled?|t|y|true|yes", "off": "disabled?|none|f|n|of|false|no"}

# Characters that editors and web pages put in, and that the server takes for letters.
_STRAYS = (
    ("\ufeff", "a UTF-8 byte order mark (BOM)", "save the file as UTF-8 without a BOM"),
    ("[\u00a0\u2007\u202f\udca0]", "a no-break space", "replace it with an ordinary space"),
    ("[\u2000-\u200d\u2060\u3000\u00ad]", "an invisible or unusual space", "retype the line"),
    ("[‘’“”„´\udc91-\udc94]", "curly quotes", "use straight single quotes (')"),
    ("[\u2010-\u2015\u2212]", "a typographic dash", "use the ASCII minus sign (-)"),
    ("[\uff01-\uff5e]", "full-width characters", "retype them in ASCII"),
    ("[\x85\u2028\u2029]", "a Unicode line separator", "save it with LF or CRLF line endings"),
)
_PLAIN_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060\u00ad", ""),
        **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000\udca0", " "),
        **dict.fromkeys("\u2018\u2019\u201c\u201d\u201e", "'"),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    }
)


class Repair(NamedTuple):
    """A valid value in place of a refused one."""

    value: str
    certain: bool


def stray_character(text: str) -> tuple[str, str] | None:
    """The cause and the fix, if `text` holds such a character."""
    for pattern, what, fix in () if text.isascii() else _STRAYS:
        if re.search(pattern, text):
            return f"it has {what}", fix
    return None


def without_strays(text: str) -> str:
    return text.translate(_PLAIN_CHARACTERS)


def explain_name(fault: Fault, state: State) -> Fault:
    """An unknown name's fault, with its cause, a hint and perhaps a remedy."""
    entry, known = fault.entry, state.catalog.with_extensions()
    key = state.key(entry)
    same = same_letters(key, known)
    remedy = _renamed(entry, same, entry.value, state) if same else None
    having = [major for major in MAJORS if catalog(major).find(key)]
    cause, hint = "", "remove the line"
    if stray := stray_character(key):
        cause, hint = stray
    elif key in REMOVED and float(REMOVED[key].major) <= known.major:
        cause = f"it was removed in {REMOVED[key].major}"
        hint, remedy = _replacement(entry, key, state)
    elif key in known.arrivals:
        last, first = (f"{known.major}.{minor}" for minor in known.arrivals[key])
        cause, hint = f"it arrived after {last}", f"upgrade to {first} or later, or {hint}"
    elif key in catalog(known.major).back_patched:
        cause, hint = f"a minor newer than {known.release} may have it", f"upgrade, or {hint}"
    elif having and having[-1] < known.major:
        cause, remedy = f"it was removed in {having[-1] + 1}", removal(entry, certain=True)
    elif having:
        older = [f"use {old}" for old, new in catalog(having[0]).old_names.items() if new == key]
        cause = f"PostgreSQL {having[0]} is the first to have it"
        hint = older[0] if older else "remove it on this major"
    elif close := same or _nearest_name(key, state):
        name = known.settings[close].name if close in known.settings else close
        hint, remedy = f'did you mean "{name}"?', remedy or rename(entry, name, certain=False)
    else:
        hint += ", unless a newer minor adds it; a name of your own needs a dot: app.name"
    message = f"{fault.message}: {cause}" if cause else fault.message
    return fault._replace(message=message, hint=hint, remedy=remedy)


def _nearest_name(key: str, state: State) -> str | None:
    """A slip for any known name, or else the built-in one that is most alike."""
    slip = misspelt(key, state.catalog.with_extensions().settings)
    return slip or nearest(key, [*state.catalog.settings, *INCLUDES])


def same_letters(name: str, known: Catalog) -> str | None:
    """The setting that differs from `name` only in case and punctuation, as from workMem."""
    return _by_letters(known).get(re.sub("[-_.]", "", without_strays(fold(name))).strip())


@lru_cache(16)
def _by_letters(known: Catalog) -> dict[str, str]:
    return {key.replace("_", "").replace(".", ""): key for key in reversed(list(known.settings))}


def _renamed(entry: Entry, key: str, value: str, state: State) -> Remedy:
    """Certain if the value suits the new name, and no other line sets that."""
    setting = state.catalog.with_extensions().settings[key]
    certain = key not in state.origins and accepts(setting, value, state)
    return rename(entry, setting.name, value, certain=certain)


def _replacement(entry: Entry, key: str, state: State) -> tuple[str, Remedy]:
    _, successor, megabytes, instead = REMOVED[key]
    if not successor:
        return instead or "remove the line", removal(entry, certain=not instead)
    hint = f"use {successor}" + (f", at {megabytes}MB for each segment" if megabytes else "")
    if successor in state.origins:
        return hint, removal(entry, certain=False)
    if megabytes is None:
        return hint, _renamed(entry, successor, entry.value, state)
    if not re.fullmatch("0|[1-9][0-9]{0,8}", entry.value):
        return hint, rename(entry, successor, certain=False)
    remedy = _renamed(entry, successor, f"{int(entry.value) * megabytes}MB", state)
    # The release notes call their formula for max_wal_size approximate.
    return hint, remedy._replace(certain=False) if key == "checkpoint_segments" else remedy


def explain_value(fault: Fault, state: State) -> Fault:
    """A refused value's fault, with its cause, a hint and perhaps a remedy."""
    entry = fault.entry
    key = state.key(entry)
    setting = state.catalog.find(key) or state.catalog.with_extensions().find(key)
    if setting is None or len(entry.value) > _MAX_VALUE:
        return fault
    cause, hint = (
        stray_character(entry.value) or _numeric_cause(setting, entry.value) or (None, fault.hint)
    )
    remedy = None
    if better := repair(setting, entry.value, state):
        is_quoted = '"' in better.value and better.value.isprintable()
        hint = f"did you mean {quote(better.value) if is_quoted else excerpt(better.value)}?"
        remedy = new_value(entry, better.value, certain=better.certain)
    elif hint is None or key in OCTAL:
        hint = _how_to_write(setting)
    message = f"{fault.message} ({cause})" if cause else fault.message
    return fault._replace(message=message, hint=hint, remedy=remedy)


def value_hint(setting: Setting, value: str, state: State) -> str | None:
    """What to write in place of a value, if the server is certain to refuse it."""
    refusal = _refusal(setting, value, state)
    return (refusal.hint or _how_to_write(setting)) if refusal else None


def _how_to_write(setting: Setting) -> str:
    if fold(setting.name) in OCTAL:
        return "write the mode in octal, with a leading zero, as in 0600"
    example = "30s" if setting.unit in units.TIME else "64MB"
    return f"write a number, with a unit such as {example}" if setting.unit else "write a number"


def _numeric_cause(setting: Setting, value: str) -> tuple[str, str] | None:
    if setting.type in ("integer", "real") and re.match(r"[+-]?[0-9]+,[0-9]", value):
        return "a decimal comma or thousands separator ends the number", "leave the comma out"
    is_count = setting.type == "integer" and fold(setting.name) not in OCTAL
    if is_count and re.match(r"[+-]?0+(?:[89]|[1-7][0-9])", value):
        return "a leading zero makes it octal", "drop the leading zero"
    return None


def repair(setting: Setting, value: str, state: State) -> Repair | None:
    """A valid value that `value` was probably meant to be, unless it is valid itself."""
    if len(value) > _MAX_VALUE or accepts(setting, value, state):
        return None
    tidy = without_strays(value).strip().removesuffix(";")
    if re.fullmatch(r"""(["'])[^"']*\1""", tidy):
        tidy = tidy[1:-1]
    guesses = _guesses(setting, tidy, state)
    return next((guess for guess in guesses if accepts(setting, guess.value, state)), None)


def accepts(setting: Setting, value: str, state: State) -> bool:
    """False if the server is certain to refuse the value."""
    return setting.context != "internal" and _refusal(setting, value, state) is None


def _refusal(setting: Setting, value: str, state: State) -> InvalidValue | None:
    try:
        check_hook(setting, parse(setting, value, state.traits), state)
    except InvalidValue as refusal:
        return refusal
    except Undecided:
        pass
    return None


def is_usual_mode(mode: int) -> bool:
    """Whether owner, group and others may each read, or write too, and none more than the last."""
    owner, group, others = mode >> 6, mode >> 3 & 7, mode & 7
    return {owner, group, others} <= {0, 4, 5, 6, 7} and owner >= group >= others


def _guesses(setting: Setting, value: str, state: State) -> Iterator[Repair]:
    key = fold(setting.name)
    yield Repair(value, bool(value))
    if setting.type in ("integer", "real"):
        yield from _number_guesses(setting, value)
        return
    for word, forms in _SWITCH_WORDS.items():
        if re.fullmatch(forms, fold(value)) and key == "password_encryption":
            yield Repair("scram-sha-256", False)  # before 14, `on` stood for md5
        elif re.fullmatch(forms, fold(value)) and key != "timezone":
            yield Repair(word, setting.type != "string" or key == "log_connections")
    if key == "synchronous_standby_names":
        yield Repair(re.sub(_STANDBY_TO_QUOTE, _in_double_quotes, value), True)
    elif key in ("timezone", "log_timezone"):
        if zone := nearest_zone(value, state.catalog):
            yield Repair(zone, False)
    elif value:
        yield Repair(fold(value), key != "primary_slot_name")
    for word in close_matches(fold(value), [*setting.spellings, *setting.needs], 3):
        yield Repair(word, False)


def _in_double_quotes(name: re.Match[str]) -> str:
    return name[0] if name[0].startswith('"') else f'"{name[0]}"'


def nearest_zone(name: str, known: Catalog) -> str | None:
    """The zone of the same city, or else the one that is spelled most alike."""
    folded = fold(name).replace(" ", "_")
    city = "/" + folded.rpartition("/")[2]
    same_city = [zone for zone in known.time_zones if zone.endswith(city)]
    close = nearest(folded, same_city, 0) or nearest(folded, known.time_zones, 0.8)
    return known.time_zones[close] if close else None


def _number_guesses(setting: Setting, value: str) -> Iterator[Repair]:
    if fold(setting.name) in OCTAL and (mode := re.fullmatch("(?:0o)?([0-7]{3})", value)):
        bits = int(mode[1], 8)
        if is_usual_mode(bits):  # a log that anyone can write is never certain to be meant
            yield Repair("0" + mode[1], setting.name != "log_file_mode" or not bits & 0o002)
    # 1,500 is a thousand and a half or one and a half, unless the setting is a count.
    is_count = setting.type == "integer" and not setting.unit
    certain = is_count or not re.search(r"[1-9][0-9]*,[0-9]{3}(?![0-9])", value)
    value = re.sub(r"(?<=[0-9])[,_\s](?=[0-9]{3}(?![0-9]))", "", re.sub("^0,", "0.", value))
    match = re.fullmatch(r"(-?)0*([0-9]+(?:[.,][0-9]+)?)\s*(\w*)", value)
    if not match or fold(setting.name) in OCTAL:
        return
    number = match[1] + match[2].replace(",", ".")
    if not match[3] and (setting.type == "real" or "." not in number):
        yield Repair(number, certain)
    for unit in units.factors(setting.unit) if setting.unit else ():
        if re.fullmatch(_UNIT_SPELLINGS[unit], match[3].lower()):
            yield Repair(number + unit, certain)
