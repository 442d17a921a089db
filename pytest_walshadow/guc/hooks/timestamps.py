"""recovery_target_time: a timestamp's fields, which may come in almost any order, and its words."""

import re
from collections.abc import Iterator

from pytest_walshadow.guc.hooks.moments import Moment, malformed, number
from pytest_walshadow.guc.hooks.zones import is_abbreviation, is_zone
from pytest_walshadow.guc.problems import Refused, Undecided
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import BLANKS, excerpt, fold

_MOST_FIELDS = 25
_MOST_BYTES = 153  # of all the fields, and one more for each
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
# Each of these says what the next number is. Only the first four are of any use.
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


def check_timestamp(text: str, state: State) -> str:
    if text in _RELATIVE:
        raise malformed("a recovery target cannot be relative to the present")
    reading = _Reading(state)
    for kind, field in list(_fields(fold(text))):
        reading.take(kind, field)
    reading.finish()
    return text


def _fields(text: str) -> Iterator[tuple[str, str]]:
    count = size = 0
    for match in re.finditer(_FIELD, text):
        if match.lastgroup is None:
            raise malformed()
        if match.lastgroup != "blank":
            field = "".join(match[0].split())
            count, size = count + 1, size + len(field) + 1
            yield match.lastgroup, field
        if size > _MOST_BYTES or (count == _MOST_FIELDS and text[match.end() :].strip(BLANKS)):
            raise malformed("it is too long")


class _Reading:
    def __init__(self, state: State) -> None:
        self._state = state
        self._moment = Moment(state.text("datestyle")[-3:])
        self._label = ""
        self._month_is_named = False
        self._doubt: Undecided | None = None
        """Kept to the end, since another field may settle the matter."""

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
            raise malformed()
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
            raise malformed()
        elif kind == "clock":
            self._moment.take_clock(field)
        elif kind == "date":
            self._take_time_and_offset(field)
        else:
            self._moment.take_packed_time(field)

    def _take_julian_day(self, field: str) -> None:
        match = re.fullmatch(r"([0-9]+)(\.[0-9]+)?", field)
        if not match or not 8 < number(match[1]) < _LAST_SAFE_JULIAN_DAY:
            raise Undecided("only plain Julian days are modelled")
        self._moment.give(**_TODAY, **{"time": int(float(match[2]) * 24)} if match[2] else {})

    def _take_time_and_offset(self, field: str) -> None:
        time, dash, offset = field.partition("-")
        if not dash:
            raise malformed()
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
        """Runs of letters or digits. The character after each is dropped, whatever it is."""
        if not re.fullmatch(r"(?:[^a-z0-9]*(?:[a-z]+(?![a-z])|[0-9]+(?![0-9]))(?:.|$))+", field):
            raise malformed()
        pieces = re.findall(r"([a-z]+|[0-9]+).?", field)
        names = [piece for piece in pieces if piece.isalpha()]
        if not _MONTHS.keys() >= set(names):
            raise malformed()
        for name in names:
            self._moment.give(month=_MONTHS[name])
        for piece in filter(str.isdigit, pieces):
            self._moment.take_number(piece, month_is_named=bool(names))
        others = self._moment.parts.keys() - {*self._moment.date_parts, "ordinal", "zone"}
        if others or not self._moment.has_date:
            raise malformed()

    def _take_word(self, word: str) -> None:
        moment = self._moment
        if self._is_abbreviation(word):
            moment.give(zone=0)
            if not moment.has_date:  # one of summer time would spoil a date that follows
                self._doubt = Undecided("an abbreviation before the date is not modelled")
        elif word in _PARTS_OF_WORDS:
            moment.give(**_PARTS_OF_WORDS[word])
        elif word in _MONTHS:
            self._take_month(_MONTHS[word])
        elif word in _LABELS:
            if self._label or (word == "t" and not moment.has_date):
                raise malformed()
            self._label = word
        elif word in _NOT_MOMENTS:
            raise malformed(f"{excerpt(word)} is no moment that recovery could reach")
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
        raise Refused(reason, "give a numeric offset, such as +00")
