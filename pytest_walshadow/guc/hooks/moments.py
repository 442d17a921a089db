"""The date and time that a timestamp's numbers spell, which depends on what came before each."""

import re

from pytest_walshadow.guc.cnumbers import decimal_digits
from pytest_walshadow.guc.problems import Refused, Undecided

HINT = "write it like '2024-01-02 03:04:05+00'"

_DATE = ("year", "month", "day")
_LARGEST_NUMBER = 2**31 - 1
_LARGEST_OFFSET_HOURS = 15
_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_FIRST_YEAR, _LAST_YEAR = -4713, 294276


def malformed(reason: str = "it is not a timestamp") -> Refused:
    return Refused(reason, HINT)


def number(digits: str) -> int:
    if (value := decimal_digits(digits)) > _LARGEST_NUMBER:
        raise malformed("a number in it is too large")
    return value


class Moment:
    """The parts given so far. None may be given twice."""

    def __init__(self, order: str) -> None:
        self.parts: dict[str, int] = {}
        self._order = order
        self._year_is_short = False

    def give(self, **parts: int) -> None:
        for part in parts:
            if part in self.parts:
                raise malformed(f"it gives the {part} twice")
        self.parts.update(parts)

    @property
    def date_parts(self) -> tuple[str, ...]:
        return tuple(part for part in _DATE if part in self.parts)

    @property
    def has_date(self) -> bool:
        return self.date_parts == _DATE

    def take_number(self, digits: str, *, month_is_named: bool) -> None:
        """A lone number is the first part of the date that it can be. A fraction only pads it."""
        value, given = number(digits.partition(".")[0]), self.date_parts
        if self.has_date:
            self.take_packed_time(digits)
        elif given == ("year",) and len(digits) == 3 and 1 <= value <= 366:
            self.give(month=1, day=1, ordinal=value)
        elif given == ("year", "month") and month_is_named and self._year_is_short and digits[2:]:
            self.give(day=self.parts["year"])  # 02 Jan 2024 under YMD
            self.parts["year"], self._year_is_short = value, False
        else:
            part = self._next_part(len(digits) > 2, month_is_named)
            self.give(**{part: value})
            if part == "year":
                self._year_is_short = len(digits) <= 2

    def _next_part(self, is_long: bool, month_is_named: bool) -> str:
        given = self.date_parts
        is_open = not given or (given == ("month",) and month_is_named)
        if is_open and (is_long or self._order == "YMD"):
            return "year"
        if not given:
            return "day" if self._order == "DMY" else "month"
        if given == ("year", "day"):
            raise malformed()
        return next(part for part in ("month", "day", "year") if part not in given)

    def take_packed(self, digits: str) -> None:
        """20240102 while the date is incomplete, and otherwise 030405."""
        if self.has_date or len(digits) < 6:
            self.take_packed_time(digits)
            return
        if decimal_digits(digits[:-4]) > _LARGEST_NUMBER:
            raise Undecided("what so long a year comes to depends on the C library")
        self.give(year=int(digits[:-4]), month=int(digits[-4:-2]), day=int(digits[-2:]))
        self._year_is_short = len(digits) == 6

    def take_packed_time(self, text: str) -> None:
        """The server does not check the range of these."""
        if not re.fullmatch(r"([0-9]{4}|[0-9]{6})(\.[0-9]+)?", text):
            raise malformed()
        self.give(time=int(text[:2]))

    def take_clock(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]+):([0-9]*)(?::([0-9]*))?(\.[0-9]*)?", text)
        if not match:
            raise malformed()
        hour, minute, second = (number(digits or "0") for digits in match.groups()[:3])
        if match[4] and match[3] is None:  # 03:04.5 is minutes and seconds
            hour, minute, second = 0, hour, minute
        microseconds = second * 10**6 + round(float(f"0{match[4] or ''}") * 10**6)
        is_past_midnight = (hour * 60 + minute) * 60 * 10**6 + microseconds > 86400 * 10**6
        if minute > 59 or second > 60 or is_past_midnight:
            raise malformed("there is no such time of day")
        self.give(time=hour)

    def take_offset(self, text: str) -> None:
        match = re.fullmatch(r"[+-]([0-9]+)(?::(-0+|[0-9]*)(?::(-0+|[0-9]*))?)?", text)
        if not match:
            raise malformed()
        hours, *smaller = (number((digits or "0").lstrip("-")) for digits in match.groups())
        if match[2] is None and len(match[1]) > 2:
            hours, *smaller = divmod(hours, 100)
        if hours > _LARGEST_OFFSET_HOURS or max(smaller) > 59:
            raise malformed("its offset from UTC is out of range")
        self.give(zone=0)

    def check(self) -> None:
        """Once every field is taken: whether this is a moment that the server can hold."""
        if not self.has_date:
            raise malformed("it holds no whole date")
        if "half of the day" in self.parts and self.parts.get("time", 0) > 12:
            raise malformed("there is no such time of day")
        if "counted date" not in self.parts:
            self._check_date()

    def _check_date(self) -> None:
        written, month, day = (self.parts[part] for part in _DATE)
        is_bc = self.parts.get("era")
        is_recent = self._year_is_short and not is_bc
        year = 1 - written if is_bc else written + 2000 * is_recent  # 19xx has the same leap years
        is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        days = _MONTH_LENGTHS[month - 1] + (is_leap and month == 2) if 1 <= month <= 12 else 0
        if not (written or is_recent) or not 1 <= day <= days:
            raise malformed(f"there is no day {day} of month {month} in the year {written}")
        if not _FIRST_YEAR < year < _LAST_YEAR and "ordinal" in self.parts:
            raise Undecided("a day counted from so distant a year is not modelled")
        if not (_FIRST_YEAR, 11, 1) <= (year, month, day) <= (_LAST_YEAR + 1, 1, 8):
            raise malformed("it is outside the years 4714 BC to 294276")
        if not (_FIRST_YEAR, 12, 2) <= (year, month, day) <= (_LAST_YEAR, 12, 18):
            raise Undecided("so near the end of the calendar, it depends on the time zone")
