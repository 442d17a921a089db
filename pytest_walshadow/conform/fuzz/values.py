"""Random values for a setting: mostly near the edge between valid and not."""

from collections.abc import Callable, Sequence
from itertools import chain
from random import Random

from pytest_walshadow.guc import Catalog, Setting, units
from pytest_walshadow.strategies import vocabulary

_BLANKS = (*[""] * 6, " ", "  ", *vocabulary.BLANKS)
_ODD_NUMBERS = (
    *chain(*vocabulary.NUMBERS.values(), *vocabulary.NEAR_NUMBERS.values()),
    *vocabulary.MORE_NEAR_NUMBERS,
)
_ANY_UNITS = (*chain(*vocabulary.UNITS.values(), *vocabulary.WRONG_UNITS.values()), *"eE")
_OTHER_WORDS = (*chain(*vocabulary.BOOLEANS), *vocabulary.KEYWORDS)
_ENUM_WORDS = ("debug", "info", "archive", "hot_standby", "lz4", "zstd")
_TEXT = (*"abAB019_-/:é€😀", *vocabulary.MARKS, *vocabulary.NOT_UTF8)


def pick(random: Random, words: str) -> str:
    return random.choice(words.split())


def recase(random: Random, text: str) -> str:
    style = random.randrange(6)
    if style > 1 or not text.isascii():
        return text
    return text.upper() if style else "".join(random.choice((c.lower(), c.upper())) for c in text)


def _text(random: Random) -> str:
    length = random.choice((0, 1, 2, 3, 5, 8, 13, random.randint(55, 70)))
    return "".join(random.choices(_TEXT, k=length))


def value_for(random: Random, setting: Setting, catalog: Catalog) -> str:
    key = setting.name.lower()
    if setting.type in ("integer", "real"):
        return _quantity(random, setting)
    if setting.type != "string":
        own = list(setting.spellings) or vocabulary.BOOLEANS.likely
        word = random.choice(random.choice((*[own] * 6, _OTHER_WORDS, _ENUM_WORDS)))
        return recase(random, word[: random.choice((None, None, None, -1, 1, 2))])
    if members := vocabulary.LIST_MEMBERS.get(key):
        text = _list(random, (*members.likely * 2, *members.doubtful))
        return random.choice(vocabulary.LIST_FAULTS).format(text) if random.random() < 0.1 else text
    if key == "log_min_messages":
        return _levels(random, catalog)
    if key == "client_encoding":
        letters = recase(random, random.choice(list(catalog.encodings)))
        return "".join(
            letter + random.choice(("", "", "", "", "-", "_", " ")) for letter in letters
        )
    listed = vocabulary.SETTING_VALUES.get(key)
    if listed and (key not in _GRAMMARS or random.random() < 0.2):
        return recase(random, random.choice(random.choice(listed)))
    return _GRAMMARS.get(key, _text)(random)


def _quantity(random: Random, setting: Setting) -> str:
    """Aim at a point in or beside the range, then spell it in some unit and notation."""
    assert setting.min is not None
    assert setting.max is not None
    low, high = setting.min, min(setting.max, 2.0**40)
    inside = low + (high - low) ** random.random()
    target = random.choice((low, high, 0, inside, inside, inside, round(inside), round(inside)))
    target += random.choice((0, 0, 0, 0, 1, -1, 0.5, -0.5, 0.49999, 0.0001))
    unit = ""
    if setting.unit and random.random() < 0.7:
        unit, factor = random.choice(list(units.factors(setting.unit).items()))
        target /= factor
    if random.random() < 0.04:
        unit = random.choice(_ANY_UNITS)
    number = _number(random, target)
    if random.random() < 0.7:
        return number + unit
    before, between, after = random.choices(_BLANKS, k=3)
    return f"{before}{number}{between}{unit}{after}"


def _number(random: Random, target: float) -> str:
    if random.random() < 0.06:
        return random.choice(_ODD_NUMBERS)
    size, whole, digits = abs(float(target)), abs(round(target)), random.randrange(8)
    spellings = (
        *(str(whole), str(whole), str(whole), f"{whole}.", f"0{whole}", f"0{whole:o}"),
        *(f"0x{whole:x}", f"0X{whole:X}", f"0b{whole:b}", f"{whole}e0", size.hex()),
        *(repr(size), f"{size:.{digits}f}", f"{size:.{digits}f}".lstrip("0"), f"{size:.{digits}e}"),
    )
    return ("-" if target < 0 else random.choice(("", "", "", "", "+"))) + random.choice(spellings)


def _list(random: Random, words: Sequence[str]) -> str:
    return _join(random, random.choices(words, k=random.choice((0, 1, 1, 2, 2, 3, 4))))


def _join(random: Random, words: Sequence[str]) -> str:
    def item(word: str) -> str:
        quote = random.choice(("", "", "", "", '"'))
        before, after = random.choices(_BLANKS, k=2)
        return f"{before}{quote}{recase(random, word)}{quote}{after}"

    return ",".join(map(item, words))


def _levels(random: Random, catalog: Catalog) -> str:
    levels = list(catalog.settings["log_min_error_statement"].spellings)
    types = random.choices(catalog.process_types, k=random.randrange(4))
    words = [f"{kind}:{random.choice(levels)}" for kind in types]
    words += random.choices(levels, k=random.choice((0, 1, 1, 1, 1, 1, 2)))
    return _join(random, random.sample(words, len(words)))


def _standbys(random: Random) -> str:
    names = _list(random, ["a", "b_1", "*", "1", "a$", "é", "any", "a-b", "s2", ""])
    count = pick(random, "0 1 1 2 2 10 2147483647 2147483648 4294967297 99999999999999999999")
    method = recase(random, random.choice(("", "any ", "first ")))
    return random.choice((names, f"{method}{count}{random.choice(_BLANKS)}({names})"))


def _offset(random: Random) -> str:
    parts = [pick(random, "0 1 5 05 12 15 16 167 168")]
    parts += [pick(random, "00 00 30 5 59 60") for _ in range(random.choice((0, 0, 0, 1, 1, 2)))]
    return random.choice(("", "+", "-")) + ":".join(parts)


def _zone(random: Random) -> str:
    def name() -> str:
        return random.choice(("abc", "EST", "UTC", "", "<+05>", "<>", "a b", "é", "a/b"))

    def date() -> str:
        day = pick(random, "M3.2.0 M11.1.0 M12.5.6 M13.1.0 M1.6.0 J1 J0 J365 0 365 366")
        return day + random.choice(("", "", f"/{_offset(random)}"))

    summer = name() + random.choice(("", _offset(random)))
    amount = f"{random.randint(-200, 200)}{pick(random, '.5 .25 .1')[: random.choice((0, 0, 3))]}"
    span = pick(random, "hours hour h min minutes s seconds day days mon junk")
    return random.choice(
        (
            recase(random, random.choice(vocabulary.ZONE_NAMES)),
            _number(random, random.uniform(-170, 170)),
            name() + _offset(random),
            name() + _offset(random) + summer,
            f"{name()}{_offset(random)}{summer},{date()},{date()}",
            f"{recase(random, 'interval')}{random.choice(_BLANKS)}'{amount} {span}'",
            f"interval '{_offset(random)}'",
        )
    )


def _timestamp(random: Random) -> str:
    def field(most: int) -> str:
        return f"{random.choice((0, most - 1, most, *random.sample(range(most), 6))):0{width}}"

    width = random.choice((1, 2, 2, 2))
    year, month, day = pick(random, "2024 2023 2000 1900 0001 0000 9999"), field(13), field(32)
    word, mark = pick(random, "jan February Sep dec"), pick(random, "- - - / .")
    dates = (f"{year}{mark}{month}{mark}{day}",) * 4 + (
        *(f"{month}{mark}{day}{mark}{year}", f"{year}{month}{day}"),
        *(f"{word} {day}, {year}", f"{day} {word} {year}", pick(random, "now Today epoch junk")),
    )
    seconds = random.choice(("", f":{field(61)}", f":{field(61)}.{random.randrange(1000)}"))
    named = random.choice((*vocabulary.ZONE_NAMES, "bc", "dst", "t"))
    half = random.choice(("", "", "", "", " pm", "AM"))
    zone = random.choice(("", _offset(random), "+0530", named))
    clock = f"{random.choice(' T')}{field(25)}:{field(60)}{seconds}{half}"
    return random.choice(dates) + random.choice(
        ("", *[clock + random.choice(("", " ")) + zone] * 4)
    )


def _identifier_number(random: Random) -> str:
    target = random.choice((0, 1, 2, 3, 2**32 - 1, 2**32, 2**32 + 3, 2**64 - 1, 2**64))
    number = random.choice(("{}", "{}", "{:#x}", "0{:o}", "-{}", "+{}", " {}", "{} ", "{:#b}"))
    return random.choice((number.format(target),) * 4 + ("", pick(random, "latest current LATEST")))


def _position(random: Random) -> str:
    halves = ("".join(random.choices("019aF", k=random.randint(0, 9))) for _ in range(2))
    return "/".join(halves)


def _path(random: Random) -> str:
    return "/".join(random.choices(("a", "b", ".", "..", "", "é", "..."), k=random.randint(1, 6)))


_GRAMMARS: dict[str, Callable[[Random], str]] = {
    "external_pid_file": _path,
    "log_directory": _path,
    "log_timezone": _zone,
    "recovery_target_lsn": _position,
    "recovery_target_time": _timestamp,
    "recovery_target_timeline": _identifier_number,
    "recovery_target_xid": _identifier_number,
    "synchronous_standby_names": _standbys,
    "timezone": _zone,
}
