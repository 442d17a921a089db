"""Time zones. Offsets and POSIX rules are decided here; names belong to the host's database."""

import math
import re
from functools import cache

from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import BLANKS, decode, encode, excerpt, fold
from pytest_walshadow.guc.values import decimal_digits, strtod

_ALWAYS_INSTALLED = {name.lower(): name for name in ("UTC", "GMT", "Etc/UTC", "Etc/GMT")}
# The only abbreviations that the IANA database also has as names of zones.
_ZONES_NAMED_AS_ABBREVIATIONS = ("cet", "eet", "est", "hst", "met", "mst", "uct", "wet", "zulu")
_MAX_ZONE_BYTES = 255
_HOURS_IN_A_WEEK = 168
_HINT = "use a name such as 'Europe/Berlin' or 'UTC'"

_OFFSET = r"[+-]?[0-9]+(?::[0-9]+:[0-9]+(?![0-9])|(?::[0-9]+)?(?![0-9:]))"
_DATE_RULE = rf"(J[0-9]+|M[0-9]+\.[0-9]+\.[0-9]+|[0-9]+)(?:/({_OFFSET}))?"
_POSIX_RULE = (
    rf"(?:<[^>]*>|(?!<)[^0-9,+-]*)({_OFFSET})"
    rf"(?:(?:<[^>]+>|(?!<)[^0-9,+-]+(?![^0-9,+-]))({_OFFSET})?(?:[,;]{_DATE_RULE},{_DATE_RULE})?)?"
)
_SECONDS_IN = {
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("d", "day", "days", "week", "weeks", "mon", "month", "months"), 0),
    **dict.fromkeys(("y", "year", "years"), 0),
}


def check_time_zone(text: str, state: State) -> str:
    """Mirrors check_timezone: an interval, a number of hours, or what log_timezone takes."""
    if fold(text[:8]) == "interval":
        return _zone_at(_interval_seconds(text[8:].lstrip(BLANKS)))
    hours, end = strtod(text)
    if math.isnan(hours) and (end == len(text) or text[end] == "("):
        raise Undecided("what NaN hours come to depends on the processor")
    return _zone_at(hours * 3600) if 0 < end == len(text) else check_named_zone(text, state)


def _zone_at(seconds_east: float) -> str:
    """Mirrors pg_tzset_offset."""
    if abs(seconds_east) >= _HOURS_IN_A_WEEK * 3600:
        raise InvalidValue(f"an offset must be less than {_HOURS_IN_A_WEEK} hours", _HINT)
    minutes, seconds = divmod(int(abs(seconds_east)), 60)
    offset = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    offset = offset.removesuffix(":00").removesuffix(":00")
    return f"<-{offset}>+{offset}" if seconds_east <= -1 else f"<+{offset}>-{offset}"


def _interval_seconds(literal: str) -> float:
    match = re.fullmatch(r"'([^']*)'", literal)
    if not match:
        raise InvalidValue("the interval is not in single quotes", "write 'interval ''2 hours'''")
    body = fold(match[1]).strip(" ")
    if clock := re.fullmatch(r"([+-]?)([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9]))?", body):
        seconds = int(clock[2]) * 3600 + int(clock[3]) * 60 + int(clock[4] or 0)
        return -seconds if clock[1] == "-" else seconds
    amount = re.fullmatch(r"([+-]?[0-9]{1,5})(\.(?:5|25|75))? {0,9}([a-z]*)", body)
    if amount and _SECONDS_IN.get(amount[3]):
        return float(amount[1] + (amount[2] or "")) * _SECONDS_IN[amount[3]]
    if amount and amount[3] in _SECONDS_IN and int(amount[1]):
        raise InvalidValue("the interval may not hold days or months", _HINT)
    if re.fullmatch(r"(?: {0,9}[0-9]{1,5} {1,9}[a-z]+\b){2,3}", body):  # 5 hours 30 minutes
        terms = [(int(n), _SECONDS_IN.get(unit)) for n, unit in re.findall(r"(\d+) +(\w+)", body)]
        if len({size for _, size in terms if size}) == len(terms):
            return sum(count * size for count, size in terms if size)
    if re.fullmatch(r"(?!p)[a-z ]*", body):
        raise InvalidValue("it is not a finite interval", _HINT)
    raise Undecided("only the common spellings of an interval are modelled")


def check_named_zone(text: str, state: State) -> str:
    """pg_tzset looks for a file first, and then reads the text as a POSIX rule."""
    if len(encode(text)) <= _MAX_ZONE_BYTES:
        rule = decode(encode(text).upper())
        offsets = None if text.startswith(":") else _posix_offsets(rule)
        if installed := _find_zone(text.removeprefix(":"), state, is_rule=offsets is not None):
            return installed
        if offsets is not None:
            _require_whole_minutes(offsets)
            return rule
    raise InvalidValue("it is neither a time zone's name nor a POSIX rule", _HINT)


def is_zone(name: str, state: State) -> bool:
    """Whether a timestamp may end in it. There, an offset need not be whole minutes."""
    return _posix_offsets(name.upper()) is not None or _find_zone(name, state) is not None


def _find_zone(name: str, state: State, *, is_rule: bool = False) -> str | None:
    """The database's spelling of a name, or None if it is certain not to be there."""
    folded = fold(name)
    if folded in _ALWAYS_INSTALLED:
        return _ALWAYS_INSTALLED[folded]
    if state.traits.time_zones is not None:
        return _by_folded_name(state.traits.time_zones).get(folded)
    if not re.fullmatch(r"[a-z][a-z0-9_+.-]*(/[a-z][a-z0-9_+-]*)*", folded):
        return None
    if is_rule and "/" not in name:  # EST5EDT reads the same as a file and as a rule
        return None
    if is_abbreviation(folded, "Default", state) and folded not in _ZONES_NAMED_AS_ABBREVIATIONS:
        return None
    raise Undecided(f"{excerpt(name)} must be in the host's time zone database")


@cache
def _by_folded_name(names: frozenset[str]) -> dict[str, str]:
    return {fold(name): name for name in names}


def is_abbreviation(word: str, abbreviation_set: str, state: State) -> bool:
    return word in state.catalog.abbreviations[abbreviation_set].split()


def _posix_offsets(rule: str) -> list[str] | None:
    """Mirrors tzparse: the offsets of a valid rule such as EST5EDT,M3.2.0,M11.1.0."""
    match = re.fullmatch(_POSIX_RULE, rule)
    if not match:
        return None
    standard, summer, start, start_time, end, end_time = match.groups()
    for offset in filter(None, (standard, summer, start_time, end_time)):
        if not _within(offset, (0, _HOURS_IN_A_WEEK - 1), (0, 59), (0, 60)):
            return None
    for date in filter(None, (start, end)):
        bounds = {"J": [(1, 365)], "M": [(1, 12), (1, 5), (0, 6)]}.get(date[0], [(0, 365)])
        if not _within(date, *bounds):
            return None
    return [standard, summer] if summer and start else [standard]


def _within(numbers: str, *bounds: tuple[int, int]) -> bool:
    pairs = zip(re.findall("[0-9]+", numbers), bounds, strict=False)
    return all(low <= decimal_digits(digits) <= high for digits, (low, high) in pairs)


def _require_whole_minutes(offsets: list[str]) -> None:
    """pg_tz_acceptable takes an offset with seconds for a sign of leap seconds."""
    odd = [offset.count(":") == 2 and int(offset.split(":")[2]) % 60 != 0 for offset in offsets]
    if all(odd):
        raise InvalidValue("its offset is not a whole number of minutes", _HINT)
    if any(odd):
        raise Undecided("summer time that shifts by odd seconds is not modelled")


def check_abbreviations(text: str, state: State) -> None:
    """Mirrors load_tzoffsets."""
    if text in state.catalog.abbreviations:
        return
    if text.isascii() and not text.isalpha():
        known = ", ".join(state.catalog.abbreviations)
        raise InvalidValue(
            "a set of abbreviations is named by letters alone", f"choose from {known}"
        )
    raise Undecided(f"{excerpt(text)} must be a file in the host's timezonesets directory")
