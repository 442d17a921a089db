"""recovery_target_time. The usual ways to write a timestamp are decided, and the rest are not."""

import calendar
import re

from pytest_walshadow.guc.hooks.zones import find_zone, is_abbreviation
from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import excerpt, fold

_HINT = "write it like '2024-01-02 03:04:05+00'"
_RELATIVE_DAYS = ("today", "tomorrow", "yesterday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:end]: n for n, name in enumerate(_MONTHS, 1) for end in (3, None)}
_MONTH = "|".join(_MONTH_NUMBERS)
_LONGEST_MODELLED = 100
_LARGEST_OFFSET_HOURS = 15

_DATES = (
    r"(?P<year>[0-9]{4})(?P<mark>[-/])(?P<month>[0-9]{1,2})(?P=mark)(?P<day>[0-9]{1,2})",
    r"(?P<year>[0-9]{4})(?P<month>[0-9]{2})(?P<day>[0-9]{2})",
    r"(?P<first>[0-9]{1,2})(?P<mark>[-/.])(?P<second>[0-9]{1,2})(?P=mark)(?P<year>[0-9]{4})",
    rf"(?P<month>{_MONTH}) +(?P<day>[0-9]{{1,2}}),? +(?P<year>[0-9]{{4}})",
    rf"(?P<day>[0-9]{{1,2}}) +(?P<month>{_MONTH}) +(?P<year>[0-9]{{4}})",
)
_TIME = (
    r"(?:(?: +|t)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{1,2})"
    r"(?::(?P<seconds>[0-9]{1,2}(?:\.[0-9]{1,6})?))?(?: *(?P<half>am|pm)\b)?"
    r" *(?:[+-](?P<offset>[0-9]{1,2}(?::[0-9]{2}){0,2}|[0-9]{4})|(?P<zone>[a-z][a-z_/]*))?)?"
)
# Words that mean something else than a zone at the end of a timestamp.
_KEYWORDS = (
    rf"{_MONTH}|sept|(sun|mon|tues?|wed(nes|s)?|thu(rs?)?|fri|sat(ur)?)(day)?|[a-z]|mm|jd|julian"
    r"|ad|bc|am|pm|at|on|dst|do[wy]|iso(dow|year)|allballs|epoch|infinity|now"
    rf"|{'|'.join(_RELATIVE_DAYS)}"
)


def check_timestamp(text: str, state: State) -> str:
    if text in ("now", *_RELATIVE_DAYS):
        raise Refused("a recovery target cannot be relative to the present", _HINT)
    folded = fold(text).strip(" ")
    if len(folded) <= _LONGEST_MODELLED:
        if folded in ("now", *_RELATIVE_DAYS):
            return text
        for date in _DATES:
            if match := re.fullmatch(date + _TIME, folded):
                _check_date(match.groupdict(), state)
                _check_time(match)
                _check_zone(match, state)
                return text
    if not re.search("|".join(("[0-9]", "now", *_RELATIVE_DAYS)), folded):
        raise Refused("it holds no date", _HINT)
    raise Undecided("only the common ways to write a timestamp are modelled")


def _check_date(fields: dict[str, str], state: State) -> None:
    if "first" in fields:
        order = state.text("datestyle")[-3:]
        if order == "YMD":
            raise Undecided("a date that ends with its year is not modelled under YMD")
        pair = fields["first"], fields["second"]
        fields["month"], fields["day"] = pair if order == "MDY" else pair[::-1]
    year, day = int(fields["year"]), int(fields["day"])
    month = _MONTH_NUMBERS.get(fields["month"]) or int(fields["month"])
    if not (year and 1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]):
        raise Refused(f"there is no day {day} of month {month} in the year {year}", _HINT)


def _check_time(match: re.Match[str]) -> None:
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    seconds = float(match["seconds"] or 0)
    past_midnight = hour * 3600 + minute * 60 + seconds > 24 * 3600
    if minute > 59 or seconds >= 61 or past_midnight or (match["half"] and hour > 12):
        raise Refused("there is no such time of day", _HINT)


def _check_zone(match: re.Match[str], state: State) -> None:
    if offset := match["offset"]:
        hours, *smaller = map(int, re.findall("[0-9]{1,2}", offset))
        if hours > _LARGEST_OFFSET_HOURS or max(smaller, default=0) > 59:
            raise Refused("its offset from UTC is out of range", _HINT)
    elif word := match["zone"]:
        _check_zone_word(word, state)


def _check_zone_word(word: str, state: State) -> None:
    abbreviations = state.text("timezone_abbreviations")
    if "timezone_abbreviations" in state.undecided:
        raise Undecided("it depends on timezone_abbreviations")
    if abbreviations and is_abbreviation(word, abbreviations, state):
        return
    if word != "z" and re.fullmatch(_KEYWORDS, word.partition("/")[0].partition("_")[0]):
        raise Undecided(f"a timestamp that ends in {excerpt(word)} is not modelled")
    if find_zone(word, state):
        return
    uses_own_zone = "zone_abbreviations_are_fixed" not in state.catalog.rules
    if uses_own_zone and state.text("timezone") not in ("GMT", "UTC", "Etc/UTC"):
        raise Undecided(f"{excerpt(word)} may be one of TimeZone's own abbreviations")
    raise Refused(
        f"{excerpt(word.upper())} is not a zone's name"
        + ("" if abbreviations else ", and abbreviations are not loaded when this line is read"),
        "give a numeric offset, such as +00",
    )
