"""Values for a given setting, from its type, range, unit and check hook."""

from collections.abc import Callable, Iterable
from functools import cache
from operator import or_
from typing import NamedTuple

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.strategies import spellings, vocabulary
from pytest_walshadow.strategies.classes import Labelled
from pytest_walshadow.strategies.common import (
    IS_FLAWED,
    Texts,
    any_case,
    cached,
    joined,
    known,
    majors,
    mostly,
    old_names,
    starts,
    strings_of,
    unusual,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies.names import CUSTOM_NAMES
from pytest_walshadow.strategies.texts import (
    GAPS,
    PADDINGS,
    number_spellings,
    text_values,
    unit_spellings,
)
from pytest_walshadow.strategies.vocabulary import with_unit


class Grammar(NamedTuple):
    likely: Texts
    """What a server usually accepts."""
    doubtful: Texts
    """The edges of the grammar, on either side."""


_BOOLEANS = Grammar(
    any_case(st.sampled_from(vocabulary.BOOLEANS.likely)),
    st.sampled_from([*vocabulary.BOOLEANS.doubtful, "onn", "truee", "yess", "1 "]),
)
RELATED_ASSIGNMENTS = st.one_of(
    [
        st.lists(
            st.sampled_from([(name, value) for name in group for value in group[name].split()]),
            min_size=1,
            max_size=3,
        )
        for group in vocabulary.RELATED_SETTINGS
    ]
)


def setting_values(
    name: str, *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[str]:
    """Values for the setting `name`, which may be old, custom or in any case.

    They follow its type, range and unit, and the grammar of its check hook, in every spelling.
    Near misses lie just outside those. Examples shrink towards a plain value, often the default.
    """
    setting = guc.catalog(majors(version)[0]).find(name) if isinstance(name, str) else None
    if setting is None and isinstance(name, str) and "." in name and guc.is_valid_name(name):
        return text_values(allow_nul=allow_invalid)
    if setting is None or setting.name.lower() not in known(version):
        where = "every major" if version is None else f"PostgreSQL {version}"
        raise InvalidArgument(f"name={name!r} is not a setting of {where}, nor a custom name")
    likely, doubtful = grammar_of(name, version)
    if allow_invalid:
        return varied(weighted((3, likely), (2, unusual(doubtful))))

    def is_valid(value: str) -> bool:
        return starts(guc.render({name: value}), version)

    plain = (setting.default, *setting.values, "off", "C", "UTC", "UTF8", "", "0", "1MB")
    fallback = next((value for value in plain if value is not None and is_valid(value)), None)
    if fallback is None:
        raise InvalidArgument(f"no value of {name} is valid on every host; use allow_invalid=True")
    return varied(weighted((2, likely), (1, st.just(fallback))).filter(is_valid))


@cached
def assignments(
    *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[tuple[str, str]]:
    """Pairs of a name and a value for it, over every built-in setting and custom names.

    Examples shrink towards a built-in name with its plainest value.
    """
    settings = known(version)
    kinds = [
        [name for name, setting in settings.items() if setting.unit],
        [name for name in settings if name in _grammars()],
        list(settings),
    ]
    built_in = st.one_of(*map(st.sampled_from, kinds))
    names = weighted((6, built_in), (1, CUSTOM_NAMES))
    pairs = with_value(names, version, may_doubt=allow_invalid)
    if allow_invalid:
        return varied(pairs)
    return varied(pairs.filter(lambda pair: starts(guc.render(dict([pair])), version)))


@st.composite
def with_value(
    draw: st.DrawFn, names: Texts, version: int | None, *, may_doubt: bool = False
) -> tuple[str, str]:
    name = draw(names)
    likely, doubtful = grammar_of(name, version)
    return name, draw(doubtful if may_doubt and draw(IS_FLAWED) else likely)


def grammar_of(name: str, version: int | None) -> Grammar:
    if "." in name:
        return Grammar(text_values(), text_values())
    return _built_in_grammar(old_names(version).get(name.lower(), name.lower()), version)


@cached
def _built_in_grammar(name: str, version: int | None) -> Grammar:
    setting = known(version)[name]
    own = _grammars().get(name)
    if setting.type == "string":
        if own:
            return own._replace(doubtful=weighted((4, own.doubtful), (1, text_values())))
        return Grammar(text_values(), text_values())
    if setting.type == "enum":
        return _enum_grammar(setting)
    if setting.type == "bool":
        return _BOOLEANS
    general = _number_grammar(setting)
    return own._replace(doubtful=own.doubtful | general.doubtful) if own else general


def _enum_grammar(setting: guc.Setting) -> Grammar:
    everywhere = [
        spelling for spelling, member in setting.spellings.items() if member not in setting.needs
    ]
    members = st.sampled_from(sorted({*setting.spellings, *setting.needs}))
    spoilt = st.builds(
        str.format, _either("{:.1}", "{:.3}", " {}", "{} ", "{}x", "{0},{0}"), members
    )
    return Grammar(any_case(st.sampled_from(everywhere)), spoilt | members | _BOOLEANS.likely)


# Amounts within a setting's range, in every spelling and unit

_WHOLE_FORMS = mostly(*vocabulary.WHOLE_FORMS)
_REAL_FORMS = mostly(repr, "{:g}".format, "{:e}".format, float.hex, "{:+}".format, "0{}".format)
_SIGNIFICANT_DIGITS = st.sampled_from([2, 1, 4])
_MODEST = 4096


def _number_grammar(setting: guc.Setting) -> Grammar:
    def listed(values: Iterable[Labelled]) -> Texts:
        """Listing them takes a millisecond, and most settings of a run get no doubtful value."""
        texts = cache(lambda _: st.sampled_from(list(dict.fromkeys(text for _, text in values))))
        return st.none().flatmap(texts)

    doubtful = weighted(
        (2, number_spellings()),
        (3, listed(spellings.limits(setting))),
        (3, listed(spellings.values_of(setting, in_full=True))),
        (3 if setting.unit else 1, unit_spellings(family=spellings.family_of(setting))),
    )
    return Grammar(_integers(setting) if setting.type == "integer" else _reals(setting), doubtful)


def _range_and_default(setting: guc.Setting) -> tuple[float, float, float]:
    low, high = setting.min or 0, setting.max or 0
    return low, high, min(max(float(setting.default or low), low), high)


def _integers(setting: guc.Setting) -> Texts:
    low, high, default = map(int, _range_and_default(setting))
    amounts = st.one_of(
        st.sampled_from([default, low, high]),
        st.integers(max(low, default // 2), min(high, max(default, 0) * 2 + _MODEST)),
        st.integers(low, high),
    )
    bare = st.builds(lambda n, form, pad: pad.format(form(n)), amounts, _WHOLE_FORMS, PADDINGS)
    return weighted((1, bare), (2, quantities(setting, amounts))) if setting.unit else bare


def _reals(setting: guc.Setting) -> Texts:
    low, high, default = map(float, _range_and_default(setting))
    span = min(high - low, 1000)
    amounts = st.one_of(
        st.sampled_from([default, low, low + span]),
        st.integers(0, 1000).map(lambda step: low + span * step / 1000),
        st.integers(1, 9).map(lambda digits: low + span / 3 / 10**digits),
    )
    bare = st.tuples(amounts, _REAL_FORMS).map(lambda p: p[1](p[0]) if p[0] >= 0 else repr(p[0]))
    return bare | quantities(setting, amounts) if setting.unit else bare


def quantities(setting: guc.Setting, amounts: st.SearchStrategy[float]) -> Texts:
    """Amounts in a setting's base unit, spelled roughly in any unit of its family."""
    sizes, size = spellings.units_of(setting), spellings.size_of(setting)
    low, high, _ = _range_and_default(setting)

    def spell(amount: float, unit: str, digits: int, form: Callable[[int], str], gap: str) -> str:
        per_unit = sizes[unit] / size
        number = float(f"{amount / per_unit:.{digits}g}")
        # The server rounds to the next smaller unit, which may carry a rough amount out of range.
        slack = per_unit / (2048 if "B" in sizes else 48)
        if number <= 0 or not max(low, 0) + slack <= number * per_unit <= high - slack:
            unit = spellings.own_unit(setting)
            number = float(amount * size / sizes[unit])
        return with_unit(form(int(number)) if number.is_integer() else repr(number), gap, unit)

    units = st.sampled_from(list(sizes))
    return st.builds(spell, amounts, units, _SIGNIFICANT_DIGITS, _WHOLE_FORMS, GAPS)


# Settings with a check hook

_COMMAS = mostly(", ", ",", " , ", ",\t")


def _either(*texts: str) -> Texts:
    return st.sampled_from(texts)


def _lists_of(items: Texts, min_size: int = 0) -> Texts:
    return st.builds(str.join, _COMMAS, st.lists(items, min_size=min_size, max_size=3))


def _whole(values: vocabulary.Values) -> Grammar:
    return Grammar(st.sampled_from(values.likely), st.sampled_from(values.doubtful))


def _list(members: vocabulary.Values) -> Grammar:
    items, others = _whole(members)
    spoilt = st.builds(str.format, st.sampled_from(vocabulary.LIST_FAULTS), items)
    quoted = _lists_of(any_case(items).map('"{}"'.format), 1)
    doubtful = st.one_of(spoilt, quoted, others, _lists_of(items | others, 2))
    return Grammar(_lists_of(any_case(items)), doubtful)


def _date_styles() -> Grammar:
    style, order = words("iso sql german postgres"), words("mdy dmy ymd us euro noneuropean")
    likely = any_case(style | order | joined(style, _COMMAS, order) | joined(order, _COMMAS, style))
    return Grammar(likely, st.one_of(*_list(vocabulary.LIST_MEMBERS["datestyle"])))


def _standby_names() -> Grammar:
    names = _lists_of(_either("a", "s1", "*", '"a b"', "1", "a$", '"a""b"', "é"), 1)
    counted = joined(_either("1", "ANY 2", "first 1", "9"), _either(" (", "("), names, st.just(")"))
    tokens = ["a", " ", ",", "(", ")", "1", "0", "any", "FIRST", "*", '"', "-", "$", "4294967297"]
    return Grammar(names | counted, strings_of(tokens, max_size=7))


def _timestamps() -> Grammar:
    dates = words("2024-01-02 2024-02-29 2023-02-29 2024-13-01 01/02/2024 13/02/2024 20240102")
    times = _either(" 03:04:05", "T03:04:05", " 03:04", " 24:00:00", " 25:00", " 23:59:60.5", "")
    zones = _either("", "+00", "+00:00", " UTC", "Z", " PST", "-0530", "+16", " Europe/Paris")
    special = words("now NOW epoch infinity -infinity today junk")
    likely = joined(st.just("2024-01-02 03:04:05"), _either("+00", "", ".5+02:00", " UTC"))
    return Grammar(likely, joined(dates, times, zones) | special)


def _log_levels() -> Grammar:
    levels = any_case(words("warning error debug1 debug info log panic"))
    kinds = words("backend autovacuum walsender archiver Startup junk")
    return Grammar(levels, _lists_of(levels | joined(kinds, st.just(":"), levels)))


@cached
def _grammars() -> dict[str, Grammar]:
    """By lower-case name. Where a major has the setting as a Boolean or an enum, that type wins."""
    own = {name: _whole(values) for name, values in vocabulary.SETTING_VALUES.items()}
    own |= {name: _list(members) for name, members in vocabulary.LIST_MEMBERS.items()}
    likely, doubtful = own["timezone"]
    zones = Grammar(any_case(likely), any_case(doubtful | st.sampled_from(vocabulary.ZONE_NAMES)))
    paths = Grammar(words("log a/b"), strings_of(["a", "/", ".", "..", "//", " "], max_size=6))
    encodings = own["client_encoding"]
    return own | {
        "client_encoding": encodings._replace(likely=any_case(encodings.likely)),
        "datestyle": _date_styles(),
        "external_pid_file": paths,
        "log_directory": paths,
        "log_min_messages": _log_levels(),
        "log_timezone": zones,
        "recovery_target_time": _timestamps(),
        "synchronous_standby_names": _standby_names(),
        "temp_tablespaces": Grammar(*map(or_, own["temp_tablespaces"], own["search_path"])),
        "timezone": zones,
    }
