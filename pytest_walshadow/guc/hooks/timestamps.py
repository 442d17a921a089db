"""The grammar of recovery_target_time, whose fields may come in almost any order (datetime.c)."""

import re
from collections.abc import Iterator

from pytest_walshadow.guc.hooks.zones import is_abbreviation, is_zone
from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import BLANKS, excerpt, fold
from pytest_walshadow.guc.values import decimal_digits

_DATE = ("year", "month", "day")
_MAX_NUMBER = 2**31 - 1
_MAX_OFFSET_HOURS = 15
_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_FIRST_YEAR, _LAST_YEAR = -4713, 294276
_MAX_FIELDS = 25
_MAX_BYTES = 153  # of all the fields, and one more for each
_LAST_SAFE_JULIAN_DAY = 109_203_500

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {name[:end]: n for n, name in enumerate(_MONTH_NAMES, 1) for end in (3, None)}
_MONTHS["sept"] = 9
_WEEKDAYS = (
    *("sun", "sunday", "mon", "monday", "tue", "tues", "tuesday", "wed", "weds", "wednesday"),
    *("thu", "thur", "thurs", "thursday", "fri", "friday", "sat", "saturday"),
)
_TODAY = {"year": 0, "month": 0, "day": 0, "counted date": 0}
_RELATIVE = ("now", "today", "tomorrow", "yesterday")
_PARTS_OF_WORDS: dict[str, dict[str, int]] = {
    **{name: {"day of the week": 0} for name in _WEEKDAYS},
    **dict.fromkeys(_RELATIVE, _TODAY),
    "now": {**_TODAY, "time": 0, "zone": 0, "present": 0},
    "allballs": {"time": 0, "zone": 0},
    "am": {"half of the day": 0},
    "pm": {"half of the day": 1},
    "ad": {"era": 0},
    "bc": {"era": 1},
    "at": {},
    "on": {},
}
# Each of these says what the next number is. Only the first four are accepted in a timestamp.
_LABELS = (
    *("t", "j", "jd", "julian"),
    *("y", "m", "d", "h", "mm", "s", "dow", "doy", "isodow", "isoyear"),
)
_NOT_MOMENTS = ("epoch", "infinity")
_KEYWORDS = {*_MONTHS, *_PARTS_OF_WORDS, *_LABELS, *_NOT_MOMENTS, "dst"}

_FIELD = rf"""(?x)
    (?P<clock> [0-9]+ : [0-9:.]* )
    | (?P<date> [0-9]+ (?P<mark>[-/.])
        (?: [0-9]+ (?P=mark) (?:[0-9]|(?P=mark))* | (?<!\.)[0-9]+
            | (?![0-9]) (?:[a-z0-9]|(?P=mark))* ) )
    | (?P<number> [0-9]+ (?:\.[0-9]+)? | \.[0-9]* )
    | (?P<word> (?:{"|".join(sorted(_KEYWORDS))}) (?=[+0-9]) | [a-z]+ (?![-/.+a-z0-9]) )
    | (?P<name> [a-z] [-/.+_:a-z0-9]* )
    | (?P<offset> [+-] [{BLANKS}]* [0-9] [0-9:.-]* )
    | (?P<blank> [{BLANKS}!-*,/:-@\[-`{{-~]+ )
    | [\s\S]
"""


def check_timestamp(text: str, state: State) -> None:
    """Mirrors check_recovery_target_time."""
    if text in _RELATIVE:
        raise _malformed("a recovery target cannot be relative to the present")
    decoder = _Decoder(state)
    for kind, field in list(_fields(fold(text))):
        decoder.take(kind, field)
    decoder.finish()


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """Mirrors ParseDateTime: the kind and text of each field."""
    count = size = 0
    for match in re.finditer(_FIELD, text):
        if match.lastgroup is None:
            raise _malformed()
        if match.lastgroup != "blank":
            field = "".join(match[0].split())
            count, size = count + 1, size + len(field) + 1
            yield match.lastgroup, field
        if size > _MAX_BYTES or (count == _MAX_FIELDS and text[match.end() :].strip(BLANKS)):
            raise _malformed("it is too long")


class _Decoder:
    """Mirrors DecodeDateTime: what a field means depends on the fields before it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._moment = _Moment(state.text("datestyle")[-3:])
        self._label = ""
        self._month_is_named = False
        self._doubt: Undecided | None = None
        """Raised only at the end, since a later field may be refused for certain."""

    def take(self, kind: str, field: str) -> None:
        if kind == "word":
            self._take_word(field)
        elif kind == "offset":
            self._moment.take_offset(field)
        elif self._label:
            self._take_labelled(kind, field)
        elif kind == "clock":
            self._moment.take_clock(field)
        elif kind == "number":
            self._take_number(field)
        elif not {"month", "day"} <= self._moment.parts.keys():
            self._take_date(field)
        elif kind == "date":
            self._take_time_and_offset(field)
        else:
            self._take_zone(field)

    def finish(self) -> None:
        if self._label:
            raise _malformed()
        self._moment.check()
        if {"present", "half of the day"} <= self._moment.parts.keys():
            raise Undecided("it depends on the time of day")
        if self._doubt:
            raise self._doubt

    def _take_labelled(self, kind: str, field: str) -> None:
        label, self._label = self._label, ""
        if label.startswith("j") and kind != "clock":
            self._take_julian_day(field)
        elif label != "t" or kind == "name":
            raise _malformed()
        elif kind == "clock":
            self._moment.take_clock(field)
        elif kind == "date":
            self._take_time_and_offset(field)
        else:
            self._moment.take_packed_time(field)

    def _take_julian_day(self, field: str) -> None:
        match = re.fullmatch(r"([0-9]+)(\.[0-9]+)?", field)
        if not match or not 8 < _number(match[1]) < _LAST_SAFE_JULIAN_DAY:
            raise Undecided("only plain Julian days are modelled")
        self._moment.give(**_TODAY, **{"time": int(float(match[2]) * 24)} if match[2] else {})

    def _take_time_and_offset(self, field: str) -> None:
        time, dash, offset = field.partition("-")
        if not dash:
            raise _malformed()
        if not time.isdigit() or offset[:1] in ("", "-"):
            raise Undecided("only plain offsets are modelled after a time without colons")
        self._moment.take_packed(time)
        self._moment.take_offset(dash + offset)

    def _take_number(self, field: str) -> None:
        moment = self._moment
        whole, point, _ = field.partition(".")
        is_packed = len(field) >= 6 and not (moment.date_parts and "time" in moment.parts)
        if point and not moment.date_parts:
            self._take_date(field)
        elif point and (is_packed or len(whole) not in (1, 2)):
            moment.take_packed_time(field)
        elif is_packed:
            moment.take_packed(field)
        else:
            moment.take_number(field, month_is_named=self._month_is_named)

    def _take_date(self, field: str) -> None:
        """Mirrors DecodeDate: runs of letters or digits. The character after each is dropped."""
        if not re.fullmatch(r"(?:[^a-z0-9]*(?:[a-z]+(?![a-z])|[0-9]+(?![0-9]))(?:.|$))+", field):
            raise _malformed()
        pieces = re.findall(r"([a-z]+|[0-9]+).?", field)
        names = [piece for piece in pieces if piece.isalpha()]
        if not _MONTHS.keys() >= set(names):
            raise _malformed()
        for name in names:
            self._moment.give(month=_MONTHS[name])
        for piece in filter(str.isdigit, pieces):
            self._moment.take_number(piece, month_is_named=bool(names))
        others = self._moment.parts.keys() - {*self._moment.date_parts, "ordinal", "zone"}
        if others or not self._moment.has_date:
            raise _malformed()

    def _take_word(self, word: str) -> None:
        moment = self._moment
        if self._is_abbreviation(word):
            moment.give(zone=0)
            if not moment.has_date:  # the server refuses a date after a summer-time abbreviation
                self._doubt = Undecided("an abbreviation before the date is not modelled")
        elif word in _PARTS_OF_WORDS:
            moment.give(**_PARTS_OF_WORDS[word])
        elif word in _MONTHS:
            self._take_month(_MONTHS[word])
        elif word in _LABELS:
            if self._label or (word == "t" and not moment.has_date):
                raise _malformed()
            self._label = word
        elif word in _NOT_MOMENTS:
            raise _malformed(f"{excerpt(word)} is no moment that recovery could reach")
        elif word == "dst":
            raise Undecided("DST after a zone is not modelled")
        else:
            self._take_zone(word)

    def _take_month(self, month: int) -> None:
        parts = self._moment.parts
        if not self._month_is_named and "day" not in parts and 1 <= parts.get("month", 0) <= 31:
            parts["day"] = parts.pop("month")  # 2 January, under MDY
        self._moment.give(month=month)
        self._month_is_named = True

    def _is_abbreviation(self, word: str) -> bool:
        state = self._state
        if "timezone_abbreviations" in state.undecided:
            raise Undecided("it depends on timezone_abbreviations")
        may_be_shadowed = word in _KEYWORDS and self._own_zone_counts()
        if may_be_shadowed and word in re.findall("[a-z]+", fold(state.text("timezone"))):
            raise Undecided(f"{excerpt(word)} may be one of TimeZone's own abbreviations")
        loaded = state.text("timezone_abbreviations")
        return bool(loaded) and is_abbreviation(word, loaded, state)

    def _own_zone_counts(self) -> bool:
        is_plain = self._state.text("timezone") in ("GMT", "UTC", "Etc/UTC")
        return not is_plain and "zone_abbreviations_are_fixed" not in self._state.catalog.rules

    def _take_zone(self, name: str) -> None:
        self._moment.give(zone=0)
        try:
            if is_zone(name, self._state):
                return
            if name.isalpha() and self._own_zone_counts():
                raise Undecided(f"{excerpt(name)} may be one of TimeZone's own abbreviations")
        except Undecided as doubt:
            self._doubt = doubt
            return
        reason = f"{excerpt(name.upper())} is not a zone's name"
        if name.isalpha() and not self._state.text("timezone_abbreviations"):
            reason += ", and abbreviations are not loaded when this line is read"
        raise InvalidValue(reason, "give a numeric offset, such as +00")


def _malformed(reason: str = "it is not a timestamp") -> InvalidValue:
    return InvalidValue(reason, "write it like '2024-01-02 03:04:05+00'")


def _number(digits: str) -> int:
    if (value := decimal_digits(digits)) > _MAX_NUMBER:
        raise _malformed("a number in it is too large")
    return value


class _Moment:
    """The parts of a date and time that have been given so far. No part may be given twice."""

    def __init__(self, order: str) -> None:
        self.parts: dict[str, int] = {}
        self._order = order
        self._year_is_short = False

    def give(self, **parts: int) -> None:
        for part in parts:
            if part in self.parts:
                raise _malformed(f"it gives the {part} twice")
        self.parts.update(parts)

    @property
    def date_parts(self) -> tuple[str, ...]:
        return tuple(part for part in _DATE if part in self.parts)

    @property
    def has_date(self) -> bool:
        return self.date_parts == _DATE

    def take_number(self, digits: str, *, month_is_named: bool) -> None:
        """Mirrors DecodeNumber: it becomes the first part of the date that it can be."""
        value, given = _number(digits.partition(".")[0]), self.date_parts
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
            raise _malformed()
        return next(part for part in ("month", "day", "year") if part not in given)

    def take_packed(self, digits: str) -> None:
        """Mirrors DecodeNumberField: 20240102 while the date is incomplete, else 030405."""
        if self.has_date or len(digits) < 6:
            self.take_packed_time(digits)
            return
        if decimal_digits(digits[:-4]) > _MAX_NUMBER:
            raise Undecided("what so long a year comes to depends on the C library")
        self.give(year=int(digits[:-4]), month=int(digits[-4:-2]), day=int(digits[-2:]))
        self._year_is_short = len(digits) == 6

    def take_packed_time(self, text: str) -> None:
        """The server does not check the range of these."""
        if not re.fullmatch(r"([0-9]{4}|[0-9]{6})(\.[0-9]+)?", text):
            raise _malformed()
        self.give(time=int(text[:2]))

    def take_clock(self, text: str) -> None:
        """Mirrors DecodeTime."""
        match = re.fullmatch(r"([0-9]+):([0-9]*)(?::([0-9]*))?(\.[0-9]*)?", text)
        if not match:
            raise _malformed()
        hour, minute, second = (_number(digits or "0") for digits in match.groups()[:3])
        if match[4] and match[3] is None:  # 03:04.5 is minutes and seconds
            hour, minute, second = 0, hour, minute
        microseconds = second * 10**6 + round(float(f"0{match[4] or ''}") * 10**6)
        is_past_midnight = (hour * 60 + minute) * 60 * 10**6 + microseconds > 86400 * 10**6
        if minute > 59 or second > 60 or is_past_midnight:
            raise _malformed("there is no such time of day")
        self.give(time=hour)

    def take_offset(self, text: str) -> None:
        """Mirrors DecodeTimezone."""
        match = re.fullmatch(r"[+-]([0-9]+)(?::(-0+|[0-9]*)(?::(-0+|[0-9]*))?)?", text)
        if not match:
            raise _malformed()
        hours, *smaller = (_number((digits or "0").lstrip("-")) for digits in match.groups())
        if match[2] is None and len(match[1]) > 2:
            hours, *smaller = divmod(hours, 100)
        if hours > _MAX_OFFSET_HOURS or max(smaller) > 59:
            raise _malformed("its offset from UTC is out of range")
        self.give(zone=0)

    def check(self) -> None:
        """Once every field is taken: whether this is a moment that the server can hold."""
        if not self.has_date:
            raise _malformed("it holds no whole date")
        if "half of the day" in self.parts and self.parts.get("time", 0) > 12:
            raise _malformed("there is no such time of day")
        if "counted date" not in self.parts:
            self._check_date()

    def _check_date(self) -> None:
        """Mirrors ValidateDate, and the range check of tm2timestamp."""
        written, month, day = (self.parts[part] for part in _DATE)
        is_bc = self.parts.get("era")
        is_recent = self._year_is_short and not is_bc
        year = 1 - written if is_bc else written + 2000 * is_recent  # 19xx has the same leap years
        is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        days = _MONTH_LENGTHS[month - 1] + (is_leap and month == 2) if 1 <= month <= 12 else 0
        if not (written or is_recent) or not 1 <= day <= days:
            raise _malformed(f"there is no day {day} of month {month} in the year {written}")
        if not _FIRST_YEAR < year < _LAST_YEAR and "ordinal" in self.parts:
            raise Undecided("a day counted from so distant a year is not modelled")
        if not (_FIRST_YEAR, 11, 1) <= (year, month, day) <= (_LAST_YEAR + 1, 1, 8):
            raise _malformed("it is outside the years 4714 BC to 294276")
        if not (_FIRST_YEAR, 12, 2) <= (year, month, day) <= (_LAST_YEAR, 12, 18):
            raise Undecided("so near the end of the calendar, it depends on the time zone")
